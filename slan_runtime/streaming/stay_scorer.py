"""One stay's steps and model states, kept up to date as its steps change in any order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator

import msgspec
import numpy as np

from .. import limits
from ..clock import HOUR
from ..model_file.session import Session, State
from ..scoring import alerts
from ..scoring.assessments import Assessment, blank_assessment
from .stay_history import StayHistory, StepValue
from .step_accumulator import StepAccumulator

STEPS_PER_LASTING_CHECKPOINT = 32


class Checkpoint(msgspec.Struct, array_like=True):
    """A stay after some of its steps, from which scoring can go on. A time of −1 means never."""

    risks: list[float]
    spreads: list[float]
    static: np.ndarray
    state: State
    number: int = -1
    """Of the last step taken. Step k covers the k-th hour, or whatever the resolution is."""
    steps_taken: int = 0
    last_input: int = -1
    """The time of the latest reading that the model was given."""
    last_series: int = -1
    """The time of the latest such reading that was not a static feature."""
    last_reading: int = -1
    """The time of the latest reading that stands, doubtful or not."""
    last_available: int = -1
    """When the last of the delayed measurements became available."""
    level: int = alerts.Level.NONE
    """Of the risk's own alert, without the rule on critical vital signs."""
    series_seen: frozenset[int] = frozenset()
    history: StayHistory = StayHistory()

    @classmethod
    def new(cls, session: Session) -> Checkpoint:
        """Before a stay's first step."""
        blank = blank_assessment(session)
        static = np.full((1, len(session.schema.static)), np.nan, np.float32)
        return cls(blank.risks, blank.spreads, static, session.new_state(1))

    @property
    def known_at(self) -> int:
        """The time by which all of this had become known."""
        return max(self.last_reading, self.last_available, 0)

    @property
    def last_vital_sign(self) -> int:
        """The time of the latest vital sign or, if there has been none, of any series."""
        times = (max(run.safe, run.last) for run in self.history.vitals.values())
        return max(times, default=self.last_series)

    @property
    def is_lasting(self) -> bool:
        """Whether it is kept for late results, and not only until a few more steps are taken."""
        return self.steps_taken % STEPS_PER_LASTING_CHECKPOINT == 0

    def assessment(self, session: Session, time: int) -> Assessment:
        """What is shown for the stay at a time from this step up to the next."""
        card = session.manifest.card
        sensors_seen = len(self.series_seen)
        level, rule = alerts.with_rule(card, self.level, self.history.crisis(session.schema))
        status = alerts.status(card, time, sensors_seen)
        caution = self.history.caution(session.schema)
        return Assessment(
            time, self.risks, self.spreads, sensors_seen, status, level, rule, caution
        )


class StayScorer:
    """Holds the steps that follow the checkpoint `base`, and runs those that have changed."""

    def __init__(self, session: Session, base: Checkpoint) -> None:
        self._session = session
        self._unmeasured = np.full((1, session.sensors), math.nan, np.float32)
        self._no_scatter = np.zeros_like(self._unmeasured)
        self._numbers: list[int] = []
        self.steps: dict[int, StepAccumulator] = {}
        self.checkpoints = [base]
        """The lasting ones, and the last two, which serve the next step and the open one."""

    def put(self, number: int, step: StepAccumulator) -> None:
        """Add a step, or replace one that has changed."""
        if number not in self.steps:
            count = self.checkpoints[0].steps_taken + len(self._numbers) + 1
            limits.require_at_most(
                count, limits.STEPS_PER_STAY, "A stay's number of steps", "discharge it"
            )
            bisect.insort(self._numbers, number)
        self.steps[number] = step
        while self.checkpoints[-1].number >= number:
            self.checkpoints.pop()

    def run_changed_steps(self) -> Iterator[Checkpoint]:
        """Run the steps from the first that has changed, and give the checkpoint after each."""
        checkpoints = self.checkpoints
        done = checkpoints[-1].steps_taken - checkpoints[0].steps_taken
        for number in self._numbers[done:]:
            checkpoints.append(self._advance(checkpoints[-1], number))
            if len(checkpoints) > 3 and not checkpoints[-3].is_lasting:
                del checkpoints[-3]
            yield checkpoints[-1]

    def _advance(self, before: Checkpoint, number: int) -> Checkpoint:
        step = self.steps[number]
        history, values = before.history.after(step, self._session.schema)
        after = msgspec.structs.replace(
            before,
            number=number,
            steps_taken=before.steps_taken + 1,
            last_reading=max(before.last_reading, step.latest),
            last_available=max(before.last_available, step.last_available),
            history=history,
        )
        if values:
            self._run_model(after, values)
        return after

    def _run_model(self, checkpoint: Checkpoint, step_values: list[StepValue]) -> None:
        """Take one step of the model, and put its results into the checkpoint."""
        session = self._session
        values = self._unmeasured.copy()
        scatter = self._no_scatter.copy()
        for time, sensor, value, sensor_scatter in step_values:
            if sensor >= session.sensors:
                checkpoint.static = checkpoint.static.copy()
                checkpoint.static[0, sensor - session.sensors] = value
                continue
            values[0, sensor] = value
            scatter[0, sensor] = sensor_scatter
            checkpoint.last_series = max(checkpoint.last_series, time)
            if sensor not in checkpoint.series_seen:
                checkpoint.series_seen |= {sensor}

        now = max(step_values).time
        hours = 0 if checkpoint.last_input < 0 else (now - checkpoint.last_input) / HOUR
        mask = values == values
        dt = np.array([hours], np.float32)
        results, checkpoint.state = session.step(
            values, mask, dt, checkpoint.static, scatter, checkpoint.state
        )
        risk, _, *spread = results
        checkpoint.last_input = now
        checkpoint.risks = risk.tolist()[0]
        checkpoint.spreads = spread[0].tolist()[0] if spread else [0.0] * session.outputs

        card = session.manifest.card
        sensors_seen = len(checkpoint.series_seen)
        alerting = alerts.meaningful(card.fewest_sensors, checkpoint.risks[0], sensors_seen)
        checkpoint.level = alerts.next_level(card.calibration.alerts, alerting, checkpoint.level)
