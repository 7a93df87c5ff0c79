"""Risks at the steps of some stays, and views of them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..errors import LeftOutWarning
from ..readers.values import IMPOSSIBLE, UNKNOWN, UNREADABLE
from ..timeline.account import Account, listing
from ..timeline.arrays import Columns, run_starts
from ..timeline.clock import HOUR, Clock
from ..timeline.cohort import Cohort, Stays
from ..timeline.measurements import IN_DOUBT, Measurements, resolve, unclear_units
from .batches import run_steps
from .card import STATUSES, UNIT_UNCLEAR
from .drivers import Drivers, find_drivers
from .session import Session

_SURPRISES = UNKNOWN, UNREADABLE, IMPOSSIBLE, IN_DOUBT


@dataclass(frozen=True)
class Risks(Columns):
    """A row per step, sorted by stay and time."""

    stay: np.ndarray
    time: np.ndarray
    risk: np.ndarray
    """[steps, outputs], as is `spread`."""
    spread: np.ndarray
    sensors_seen: np.ndarray


class Scores:
    """Each stay has at least one row. With no valid reading, or an unclear unit, it has no risk."""

    newest: np.ndarray | None = None
    """[stays, inputs] the latest readings, where the measurements come merged into steps."""

    def __init__(
        self,
        session: Session,
        clock: Clock,
        stays: Stays,
        risks: Risks,
        unclear: list[tuple[int, int]],
        account: Account,
        measurements: Callable[[], Measurements],
    ) -> None:
        """`measurements` fetches all that the stays have, which only an explanation needs."""
        self.session, self.card, self.schema = session, session.manifest.card, session.schema
        self.clock = clock
        self.stays = stays
        self.account = account
        self._measurements = measurements
        empty = np.flatnonzero(np.bincount(risks.stay, minlength=len(stays)) == 0)
        if len(empty):
            nothing = np.full((len(empty), session.outputs), np.nan)
            risks = Risks.concatenate([risks, Risks(empty, empty * 0, nothing, nothing, empty * 0)])
            risks = risks[risks.stay.argsort(kind="stable")]
        withheld = np.isin(risks.stay, [stay for stay, _ in unclear])
        risks.risk[withheld] = risks.spread[withheld] = np.nan
        self.risks, self.latest = risks, np.flatnonzero(np.roll(run_starts(risks.stay), -1))
        self.lead = self.card.task.lead(risks.risk)
        self.status = np.where(
            withheld, UNIT_UNCLEAR, self.card.status(risks.time, risks.sensors_seen)
        )

        self.unclear = unclear
        if unclear:
            cases = listing(
                f"{self.schema.names[sensor]} of {self.name(stay)}" for stay, sensor in unclear
            )
            account.note(
                "No risk where a sensor's values are impossible but would fit another unit: "
                f"{cases}. State the unit in the data, or under [units] in the --site file."
            )
        if unusable := sorted({*empty.tolist()} - {stay for stay, _ in unclear}):
            account.note(
                f"No usable measurement, and so no risk, for: {listing(map(self.name, unusable))}."
            )

    @classmethod
    def of(cls, session: Session, cohort: Cohort, account: Account) -> Scores:
        steps = cohort.steps(session.resolution, account)
        remedy = "give --stays to divide it, or use a model with longer steps"
        limits.require_at_most(
            steps.lengths.max(), limits.STEPS_PER_STAY, "A stay's number of steps", remedy
        )
        results = run_steps(session, steps)
        risk = results["risk"]
        spread = results["spread"] if "spread" in results else np.zeros_like(risk)
        risks = Risks(steps.stay_of_step, steps.time, risk, spread, steps.sensors_seen)
        unclear = unclear_units(cohort.measurements, cohort.schema)
        return cls(
            session,
            cohort.clock,
            cohort.stays,
            risks,
            unclear,
            account,
            lambda: cohort.measurements,
        )

    def warned(self) -> Scores:
        """For a Python caller, who sees no notes. Gaps, repeats and revisions are no news."""
        if any(self.account.left_out.get(reason) for reason in _SURPRISES):
            warnings.warn("\n".join(self.account.lines()), LeftOutWarning, stacklevel=3)
        return self

    @property
    def complete(self) -> bool:
        """Whether every stay has a risk."""
        return not np.isnan(self.risks.risk[self.latest]).any()

    def name(self, stay: int) -> str:
        patient, name = self.stays.patient[stay], self.stays.name[stay]
        return f"{patient} (stay {name})" if name and name != patient else patient

    def rows_of(self, stay: int) -> slice:
        return slice(self.latest[stay - 1] + 1 if stay else 0, self.latest[stay] + 1)

    def course(self, stay: int) -> np.ndarray:
        """The risk at each of a stay's steps, of the output that leads at its latest."""
        return self.risks.risk[self.rows_of(stay), self.lead[self.latest[stay]]]

    def table(self, *, last: bool = False) -> pd.DataFrame:
        shown = self.latest if last else slice(None)
        risks, status, lead = self.risks[shown], self.status[shown], self.lead[shown]
        leading, parts = (np.arange(len(lead)), lead), self.card.task.parts
        risk = risks.risk[leading]
        columns = {
            "time": self.clock.column(self.stays.start[risks.stay] + risks.time),
            "hours": risks.time / HOUR,
            "risk": risk,
            "status": pd.array(STATUSES, "str")[status],
            "alert": pd.array(self.card.levels, "str")[self.card.level(risk, status)],
        }
        if "spread" in self.session.results:
            columns["spread"] = risks.spread[leading]
        if parts:
            outcome = np.where(np.isnan(risk), len(parts), lead)
            columns["outcome"] = pd.array([*parts, ""], "str")[outcome]
            columns |= {f"risk_{name}": risks.risk[:, n] for n, name in enumerate(parts)}
        return self._frame(risks.stay, columns)

    @functools.cached_property
    def readings(self) -> Measurements:
        return resolve(self._measurements(), self.schema)

    @functools.cached_property
    def effects(self) -> Drivers:
        found = find_drivers(self.session, self.readings, self.risks.risk[self.latest])
        return (
            found
            if self.newest is None
            else found.replace(value=self.newest[found.stay, found.sensor])
        )

    def strongest(self, stay: int) -> list[dict[str, Any]]:
        """The drivers that are worth showing, ready for JSON."""
        found = self.effects.strongest(stay, raising=5, lowering=3)
        sensors = [self.schema.inputs[index] for index in found.sensor]
        return [
            {
                "sensor": sensor.name,
                "effect": round(float(effect), 6),
                "value": float(f"{value:.7g}"),
                "shown": sensor.show(value),
                "hours": round(float(time / HOUR), 7),
            }
            for sensor, effect, value, time in zip(
                sensors, found.effect, found.value, found.time, strict=True
            )
        ]

    def drivers(self) -> pd.DataFrame:
        """By stay, from what raises the latest risk most to what lowers it most."""
        found = self.effects
        columns = {
            "sensor": pd.array(self.schema.names, "str")[found.sensor],
            "effect": found.effect,
            "value": found.value,
            "unit": pd.array([sensor.unit for sensor in self.schema.inputs], "str")[found.sensor],
            "hours": found.time / HOUR,
        }
        return self._frame(found.stay, columns)

    def _frame(self, stay: np.ndarray, columns: dict[str, Any]) -> pd.DataFrame:
        names = {"patient": pd.array(self.stays.patient, "str")[stay]}
        if (self.stays.name != "").any():
            names["stay"] = pd.array(self.stays.name, "str")[stay]
        frame = pd.DataFrame(names | columns)
        if self.card.provenance.simulated:
            frame["simulated"] = True
        frame.attrs["account"] = self.account.lines()
        return frame
