"""What a live ward refuses in a message, and what it takes but cannot use."""

from collections.abc import Iterator, Sequence

import msgspec

from ..clock import MINUTE, NEVER, Clock
from ..errors import SlanError
from ..facts import Demographic, Facts, Identifier, Move, Movement
from ..ingest_report import LeftOut, Reason
from ..rules.stays import as_observation
from ..rules.values import Measurement, measure
from ..schema.sensors import Schema
from ..store.stays import StoredStay

CLOCK_SLACK = 5 * MINUTE
"""By how much a sender's clock may run ahead."""


class FromTheFuture(SlanError):
    """A message's time is ahead of the server's clock."""


def check_and_measure(
    facts: Facts, schema: Schema, now: int
) -> tuple[list[Measurement | None], list[LeftOut]]:
    """Each observation's measurement, and what is wrong with any value.

    An input or a movement from the future refuses the message. Any other value from there is
    dropped from `facts`, since one odd result must not cost a monitor's message its vital signs.
    """
    left_out: list[LeftOut] = []
    for _, movement in facts.movements:
        _refuse_future(movement.time, now)
    for _, feature in facts.demographics:
        if feature.time != NEVER:
            _, problem = measure(schema, as_observation(feature, feature.time))
            left_out += filter(None, [problem])

    measurements = []
    kept = []
    for identifier, observation in facts.observations:
        measurement, problem = measure(schema, observation)
        if problem:
            left_out.append(problem)
        if not problem or problem.reason is not Reason.UNKNOWN_NAME:
            _refuse_future(observation.time, now)
        if observation.time <= now + CLOCK_SLACK:
            kept.append((identifier, observation))
            measurements.append(measurement)
    facts.observations = kept
    return measurements, left_out


def ignored_movements_and_features(
    facts: Facts, identifiers: set[Identifier], stays: Sequence[StoredStay]
) -> Iterator[LeftOut]:
    """One patient's new movements and static features that have left no mark on the stays."""
    movements = [movement for who, movement in facts.movements if who in identifiers]
    for movement in movements:
        if movement.kind is Move.DISCHARGE and not movement.part:
            if all(stay.until != movement.time for stay in stays):
                yield LeftOut("discharge", Reason.ENDS_NO_STAY)
        elif movement.kind is Move.ADMIT and _admits_no_one(movement, len(movements), stays):
            yield LeftOut(f"admission to {movement.ward or 'no named ward'}", Reason.ADMITS_NO_ONE)
    for who, feature in facts.demographics:
        stay = _stay_at(feature.time, stays) if who in identifiers else None
        if stay and not _has_feature(stay, feature):
            yield LeftOut(feature.name, Reason.OVERRULED)


def _admits_no_one(admission: Movement, movements: int, stays: Sequence[StoredStay]) -> bool:
    stay = _stay_at(admission.time, stays)
    if stay:
        return bool(admission.visit and stay.name not in ("", admission.visit))
    # An Encounter may reach one of the site's wards by a later movement.
    return movements == 1 or not stays


def _stay_at(time: int, stays: Sequence[StoredStay]) -> StoredStay | None:
    return next((stay for stay in stays if stay.admitted and stay.holds(time, "")), None)


def _has_feature(stay: StoredStay, feature: Demographic) -> bool:
    features = msgspec.msgpack.decode(stay.features, type=list[Demographic])
    return Demographic(feature.name, feature.value, feature.unit) in features


def _refuse_future(time: int, now: int) -> None:
    if time > now + CLOCK_SLACK:
        raise FromTheFuture(
            f"The time {Clock.UTC.moment(time)} is in the future, so nothing of this message was "
            "kept; check the sender's clock and time zone."
        )
