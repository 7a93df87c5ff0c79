"""Which result stands, among the *rivals*: the values of one patient, time and sensor.

1. A value that is flagged as an error voids every rival that equals it.
2. A withdrawal removes the result that it names, by identity or else by value. One that names
   neither removes all that was issued before it. A result that is issued later stands.
3. A newer version of a result replaces the older, even at another time or patient.
4. Of the rest, a correction beats a final result, and a final result a preliminary one.
5. Of several corrections the latest stands. If nothing says which that is, none does.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from .. import limits
from ..facts import UNDATED, Observation, Revision
from ..ingest_report import Reason
from .values import UNCLEAR_VALUE, Measurement

Versioned = TypeVar("Versioned", Measurement, Observation)
Patient = TypeVar("Patient", bound=Hashable)
# As plain numbers, which are several times as quick to look up and compare.
_FLAGGED = int(Revision.FLAGGED)
_WITHDRAWAL = int(Revision.WITHDRAWAL)


def reasons_left_out(rivals: Sequence[Measurement], is_static: bool) -> list[Reason | None]:
    """For each of the rivals, why it does not stand; or None if it does."""
    originals = first_arrivals(rivals)
    remaining, idle_withdrawals = _without_withdrawn(_without_flagged(originals))
    winners = _prevailing(_without_older_versions(remaining))

    verdict = None
    values = {_comparable(winner.value) for winner in winners}
    if len(values) > 1 and winners[0].revision == Revision.CORRECTION:
        verdict = Reason.RIVAL_CORRECTIONS
    elif is_static and sum(value is not None and math.isfinite(value) for value in values) > 1:
        verdict = Reason.CONTRADICTED

    winning = set(map(resend_key, winners))
    idle = set(map(resend_key, idle_withdrawals))
    reasons: list[Reason | None] = []
    seen = set()
    for rival in rivals:
        if resend_key(rival) in idle:
            reasons.append(Reason.NOTHING_TO_WITHDRAW)
        elif resend_key(rival) not in winning or math.isnan(rival.value):
            reasons.append(Reason.REVISED)
        else:
            reasons.append(Reason.REPEAT if rival.value in seen else verdict)
            seen.add(rival.value)
    return reasons


def standing(measurements: Sequence[Measurement], series_count: int) -> list[Measurement]:
    """Those of one stay that stand, in order of time, sensor and value.

    Inputs from number `series_count` on are static. Rival corrections stand as doubtful values,
    so that the risk gets a caution.
    """
    if len({(each.time, each.sensor) for each in measurements}) == len(measurements):
        return sorted([each for each in measurements if stands_alone(each.value, each.revision)])
    kept: list[Measurement] = []
    for rivals in _grouped(measurements):
        if len(rivals) == 1:
            kept += standing(rivals, series_count)
            continue
        reasons = reasons_left_out(rivals, rivals[0].sensor >= series_count)
        for rival, reason in zip(rivals, reasons, strict=True):
            if reason is None:
                kept.append(rival)
            elif reason is Reason.RIVAL_CORRECTIONS:
                kept.append(rival._replace(value=UNCLEAR_VALUE))
    return sorted(kept, key=lambda reading: (reading.time, reading.sensor, reading.value))


def stands_alone(value: Any, revision: Any) -> Any:
    """Whether a measurement without rivals stands. It takes numbers, or arrays of them."""
    is_result = (revision > _FLAGGED) & (revision < _WITHDRAWAL)
    return is_result & (value == value)


def why_overruled(
    new: Iterable[Measurement], everything: Iterable[Measurement], series_count: int
) -> dict[int, Reason]:
    """By sensor, why `new` values or withdrawals change nothing. `everything` includes them."""
    wanted = set(map(resend_key, new))
    found: dict[int, Reason] = {}
    for rivals in _grouped(everything):
        reasons = reasons_left_out(rivals, rivals[0].sensor >= series_count)
        for rival, reason in zip(rivals, reasons, strict=True):
            if reason is None or reason is Reason.REPEAT or resend_key(rival) not in wanted:
                continue
            if reason is not Reason.REVISED:
                found[rival.sensor] = reason
            elif stands_alone(rival.value, rival.revision):
                found[rival.sensor] = Reason.OVERRULED
    return found


def retractions(
    versions: Iterable[tuple[Patient, Observation]],
) -> list[tuple[Patient, Observation]]:
    """For the versions of one result: a withdrawal at each patient, time and name that it has left.

    With these among the rivals, rule 3 needs to look no further than one patient, time and sensor.
    """
    in_order = _oldest_first(versions)
    unrevised_places = {
        _place(*entry) for entry in in_order if entry[1].revision <= Revision.ORIGINAL
    }
    found = []
    for (patient, old), (new_patient, new) in itertools.pairwise(in_order):
        if _place(patient, old) == _place(new_patient, new) or not _supersedes(new, old):
            continue
        # Under an identity that may recur, only a revision moves a result, and only a sole one.
        if new.version.id_may_recur and (
            new.revision <= Revision.ORIGINAL or len(unrevised_places) > 1
        ):
            continue
        delay = max(new.time + new.delay - old.time, 0)
        retraction = old._replace(
            value="", revision=Revision.RETRACTION, delay=delay, version=new.version
        )
        found.append((patient, retraction))
    return found


def _oldest_first(
    versions: Iterable[tuple[Patient, Observation]],
) -> list[tuple[Patient, Observation]]:
    """Each version once, however often it was sent."""
    first_sent: dict[Hashable, tuple[Patient, Observation]] = {}
    for patient, observation in sorted(versions, key=lambda entry: entry[1].version.arrival):
        content = observation._replace(version=UNDATED)
        key = patient, content, observation.version.sent_at
        first_sent.setdefault(key, (patient, observation))

    def compare(first: tuple[Patient, Observation], second: tuple[Patient, Observation]) -> int:
        return _supersedes(first[1], second[1]) - _supersedes(second[1], first[1])

    return sorted(first_sent.values(), key=functools.cmp_to_key(compare))


def _place(patient: Hashable, observation: Observation) -> Hashable:
    return patient, observation.time, observation.name


def resend_key(measurement: Measurement) -> Hashable:
    """What a measurement shares with itself when it is sent again: all but its arrival."""
    version = measurement.version
    return (
        measurement.time,
        measurement.sensor,
        _comparable(measurement.value),
        measurement.revision,
        measurement.delay,
        version.result_id,
        version.dated,
        version.sent_at,
    )


def first_arrivals(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Each measurement once, as it first arrived, in order of arrival."""
    first: dict[Hashable, Measurement] = {}
    for measurement in sorted(measurements, key=lambda each: each.version.arrival):
        first.setdefault(resend_key(measurement), measurement)
    return list(first.values())


def _grouped(measurements: Iterable[Measurement]) -> Iterable[list[Measurement]]:
    groups = defaultdict(list)
    for measurement in measurements:
        groups[measurement.time, measurement.sensor].append(measurement)
    return groups.values()


def _without_flagged(rivals: list[Measurement]) -> list[Measurement]:
    flagged = {_comparable(rival.value) for rival in rivals if rival.revision == Revision.FLAGGED}
    return [
        rival
        for rival in rivals
        if rival.revision >= Revision.WITHDRAWAL
        or (rival.revision != Revision.FLAGGED and rival.value not in flagged)
    ]


def _without_withdrawn(rivals: list[Measurement]) -> tuple[list[Measurement], list[Measurement]]:
    """The results that remain, and the withdrawals that name none."""
    results = [rival for rival in rivals if rival.revision < Revision.WITHDRAWAL]
    withdrawals = [rival for rival in rivals if rival.revision >= Revision.WITHDRAWAL]
    limits.require_at_most(
        len(withdrawals),
        limits.WITHDRAWALS,
        "The number of withdrawals of one value",
        "check the sender",
    )
    removed: set[int] = set()
    idle = []
    for withdrawal in withdrawals:
        withdrawn = _withdrawn_by(withdrawal, results)
        removed.update(map(id, withdrawn))
        if not withdrawn:
            idle.append(withdrawal)
    return [result for result in results if id(result) not in removed], idle


def _withdrawn_by(withdrawal: Measurement, results: list[Measurement]) -> list[Measurement]:
    result_id = withdrawal.version.result_id
    if result_id and (versions := [r for r in results if r.version.result_id == result_id]):
        if withdrawal.revision == Revision.RETRACTION:  # It spares the version that caused it.
            versions = [each for each in versions if each.version != withdrawal.version]
        return versions and _issued_before(
            _no_earlier_than_its_result(withdrawal, versions), versions
        )

    if equals := [result for result in results if result.value == withdrawal.value]:
        withdrawal = _no_earlier_than_its_result(withdrawal, equals)
        named = _issued_before(withdrawal, equals)
        # What the withdrawn result had replaced does not come back.
        replaced = [
            result
            for best in _prevailing(named)[:1]
            for result in _issued_before(withdrawal, results)
            if _outranks(best, result)
        ]
        return named + replaced

    if result_id or math.isfinite(withdrawal.value) or not results:
        return []
    if withdrawal.version.dated:
        withdrawal = _no_earlier_than_its_result(withdrawal, results)
    return _issued_before(withdrawal, results)


def _no_earlier_than_its_result(withdrawal: Measurement, results: list[Measurement]) -> Measurement:
    """A withdrawal that overtook its result on the way counts as arriving with it."""
    arrival = max(withdrawal.version.arrival, min(result.version.arrival for result in results))
    return withdrawal._replace(version=msgspec.structs.replace(withdrawal.version, arrival=arrival))


def _issued_before(withdrawal: Measurement, results: list[Measurement]) -> list[Measurement]:
    return [result for result in results if not _issued_later(result, withdrawal)]


def _without_older_versions(results: list[Measurement]) -> list[Measurement]:
    by_identity = defaultdict(list)
    for result in results:
        by_identity[result.version.result_id].append(result)
    kept = by_identity.pop("", [])
    for versions in by_identity.values():
        kept += _unbeaten(versions, _supersedes)
    return kept


def _prevailing(results: list[Measurement]) -> list[Measurement]:
    return _unbeaten(results, _outranks)


def _unbeaten(
    results: list[Measurement], beats: Callable[[Measurement, Measurement], bool]
) -> list[Measurement]:
    """Those that share the first place."""
    leaders = results[:1]
    for result in results[1:]:
        if beats(result, leaders[0]):
            leaders = [result]
        elif not beats(leaders[0], result):
            leaders.append(result)
    return leaders


def _outranks(first: Measurement, second: Measurement) -> bool:
    if first.revision == second.revision == Revision.CORRECTION:
        return _issued_later(first, second)
    return first.revision > second.revision


def _supersedes(first: Versioned, second: Versioned) -> bool:
    """Whether the first is a newer version of one result than the second."""
    # A resend may get a new time stamp, which must not let a final result undo its correction.
    is_only_stamped = first.version.id_may_recur and not (
        first.version.dated and second.version.dated
    )
    if is_only_stamped and first.revision != second.revision:
        return first.revision > second.revision
    if lead := _stated_lead(first, second):
        return lead > 0
    return (first.revision, first.version.arrival) > (second.revision, second.version.arrival)


def _issued_later(first: Measurement, second: Measurement) -> bool:
    """By what the source states; a value without a time of its own is dated by its arrival."""
    if lead := _stated_lead(first, second):
        return lead > 0
    if first.version.dated and second.version.dated:
        return False
    return first.version.arrival > second.version.arrival


def _stated_lead(first: Versioned, second: Versioned) -> int:
    """How much later the source says the first was issued; 0 if it does not say."""
    lead = 0
    if first.version.dated and second.version.dated:
        lead = (first.time + first.delay) - (second.time + second.delay)
    if not lead and first.version.sent_at and second.version.sent_at:
        lead = first.version.sent_at - second.version.sent_at
    return lead


def _comparable(value: float) -> float | None:
    """NaN differs from itself, so it cannot be a key."""
    return value if value == value else None
