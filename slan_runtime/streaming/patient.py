"""One patient, scored as readings arrive."""

import datetime as dt
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from ..clock import HOUR, Clock
from ..errors import SlanError
from ..facts import Observation, Revision, Value, Version
from ..ingest_report import LeftOut, Reason, listing
from ..model_file.session import Session
from ..parsing.numbers import as_value
from ..parsing.times import TimeStyle, parse_time
from ..parsing.vocabulary import REVISIONS
from ..rules.revisions import resend_key, why_overruled
from ..rules.sensor_mapping import split_pair
from ..rules.values import Measurement, find_converter, measure
from ..schema.sensors import name_key
from ..scoring.alerts import LEVELS, STATUSES
from ..timeline.steps import step_number
from .stay_scorer import Checkpoint, StayScorer
from .step_accumulator import StepAccumulator

Time = float | dt.timedelta | dt.datetime | str
_PLAIN_TIMES = TimeStyle()


class Result(NamedTuple):
    """The patient's current risk, which is that of the latest step."""

    time: float | dt.datetime
    hours: float
    risk: float
    """Of the first output, or the likeliest class. NaN with no valid value."""
    status: str
    alert: str
    spread: float
    """Between an ensemble's highest and lowest member; zero for a single model."""
    risks: dict[str, float]
    """Of every output, by name."""
    left_out: dict[str, str]
    """The values of this call that were not used, each with the reason."""
    rule: str
    """The critical vital signs, if the alert is high by the rule on those. Else empty."""
    cautions: str
    """Names the inputs whose latest readings were left out as doubtful. Else empty."""


class Patient:
    """One stay, with its readings and its state. Use it from one thread at a time."""

    def __init__(self, session: Session, admitted: Time, static: Mapping[str, Any]) -> None:
        self._session = session
        self._schema = session.schema
        self._task = session.manifest.card.task
        self._hour_zero, self._clock = _parse_time(admitted)
        self._scorer = StayScorer(session, Checkpoint.new(session))
        self._calls = 0
        self._measurements: dict[int, dict[Hashable, Measurement]] = {}
        """By step, and then by `resend_key`."""
        for name, reason, _ in self._take(0, static, Revision.ORIGINAL, None):
            if reason is not Reason.MISSING:
                raise SlanError(f"{name} = {static[name]!r} is not possible; correct or omit it.")

    def update(
        self,
        time: Time,
        values: Mapping[str, Any],
        *,
        status: str = "final",
        available: Time | None = None,
    ) -> Result:
        """Add the readings taken at `time`, which may be in the past, and return the current risk.

        A `status` of "corrected" or "withdrawn" revises earlier readings of that time. Revisions
        count in order of `available`, or else of the calls. A call that raises changes nothing.

        >>> import slan_runtime
        >>> patient = slan_runtime.load("physionet2012").admit(0, Age=71)
        >>> high = patient.update(1.5, {"Lactate": 9.1, "NIBP": "96/54"})
        >>> low = patient.update(1.5, {"Lactate": 1.9}, status="corrected")
        >>> low.risk < high.risk
        True
        >>> patient.update(2, {"pH": 735}).left_out
        {'pH': 'as impossible'}
        """
        revision = REVISIONS.get(status if status in REVISIONS else name_key(status))
        if revision is None:
            raise SlanError(f"{status!r} is not a status; use final, corrected or withdrawn.")
        available_at = None if available is None else self._since_hour_zero(available)
        left_out = self._take(self._since_hour_zero(time), values, revision, available_at)
        for _ in self._scorer.run_changed_steps():
            pass

        checkpoint = self._scorer.checkpoints[-1]
        now = checkpoint.assessment(self._session, checkpoint.known_at)
        lead = self._task.lead_of(now.risks)
        return Result(
            self._clock.moment(self._hour_zero + now.time),
            now.time / HOUR,
            now.risks[lead],
            STATUSES[now.status],
            LEVELS[now.level],
            now.spreads[lead],
            dict(zip(self._task.outputs, now.risks, strict=True)),
            {each.name: each.explanation() for each in left_out},
            now.rule,
            now.cautions,
        )

    def _take(
        self, time: int, values: Mapping[str, Any], revision: Revision, available: int | None
    ) -> list[LeftOut]:
        """Take in one call's values, and return those that were left out."""
        self._calls += 1
        version = Version(dated=available is not None, arrival=self._calls)
        delay = 0 if available is None else max(available - time, 0)
        measurements = []
        names = {}
        left_out = []
        for name, cell in values.items():
            for part, value in self._parts(name, cell):
                observation = Observation(time, "", part, value, "", revision, delay, version)
                measurement, problem = measure(self._schema, observation)
                if problem:
                    left_out.append(problem._replace(name=name))
                elif time < 0:
                    left_out.append(LeftOut(name, Reason.OUTSIDE_STAY))
                if measurement and time >= 0:
                    measurements.append(measurement)
                    names[measurement.sensor] = name
        for sensor, reason in self._add(measurements).items() if measurements else ():
            left_out.append(LeftOut(names[sensor], reason))
        return left_out

    def _add(self, new: list[Measurement]) -> dict[int, Reason]:
        """Put measurements of one time into their step. Returns why any of them have no effect."""
        number = step_number(new[0].time, self._session.resolution)
        step = self._scorer.steps.get(number) or StepAccumulator()
        earlier = self._measurements.setdefault(number, {})
        if step.can_extend(new) and new[0].revision < Revision.WITHDRAWAL:
            self._scorer.put(number, step)
            step.extend(new, self._schema)
            earlier.update({resend_key(measurement): measurement for measurement in new})
            return {}

        together = {resend_key(measurement): measurement for measurement in new} | earlier
        everything = list(together.values())
        if len(together) > len(earlier):
            self._scorer.put(number, StepAccumulator.of(everything, self._schema))
            self._measurements[number] = together
        rivals = [measurement for measurement in everything if measurement.time == new[0].time]
        return why_overruled(new, rivals, len(self._schema.series))

    def _parts(self, name: str, cell: Any) -> Iterator[tuple[str, Value]]:
        """The name and the value; or several, for a pair of pressures."""
        if find_converter(self._schema, name, ""):
            yield name, as_value(cell)
        elif pair := split_pair(name, cell):
            for part, text in pair:
                yield from self._parts(part, text)
        else:
            raise SlanError(
                f"{name!r} is no input of this model. It takes: {listing(self._schema.names, 60)}."
            )

    def _since_hour_zero(self, time: Time) -> int:
        moment, clock = _parse_time(time)
        self._clock.shared_with(clock, "This patient's times")
        return moment - self._hour_zero


def _parse_time(time: Time) -> tuple[int, Clock]:
    moment, clock = parse_time(time, _PLAIN_TIMES)
    if clock is None:
        raise SlanError("The time is missing; give hours or a datetime.")
    return moment, clock
