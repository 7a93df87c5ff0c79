"""A cohort's scores, and views of them."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from ..schema.sensors import Schema
from ..timeline.account import Account
from ..timeline.clock import HOUR, Clock
from ..timeline.cohort import Stays
from ..timeline.steps import Steps
from .batches import run_steps
from .card import STATUSES
from .drivers import Drivers, find_drivers
from .session import Session


class Scores:
    def __init__(
        self,
        session: Session,
        schema: Schema,
        clock: Clock,
        stays: Stays,
        steps: Steps,
        account: Account,
    ) -> None:
        self.session, self.card, self.schema = session, session.manifest.card, schema
        self.clock, self.stays, self.steps, self.account = clock, stays, steps, account
        self.results = {name: result[:, 0] for name, result in run_steps(session, steps).items()}
        self.status = self.card.status(steps.time, steps.sensors_seen)
        self.scored = np.flatnonzero(steps.lengths)
        """The stays that have a step. One whose every reading was withdrawn has none."""
        self.latest = steps.stay_bounds[self.scored + 1] - 1

    def table(self, *, last: bool = False) -> pd.DataFrame:
        shown = self.latest if last else slice(None)
        stay, time = self.steps.stay_of_step[shown], self.steps.time[shown]
        risk, status = self.results["risk"][shown], self.status[shown]
        columns = {
            "time": self.clock.column(self.stays.start[stay] + time),
            "hours": time / HOUR,
            "risk": risk,
            "status": pd.array(STATUSES, "str")[status],
            "alert": pd.array(self.card.levels, "str")[self.card.level(risk, status)],
        }
        if "spread" in self.results:
            columns["spread"] = self.results["spread"][shown]
        return self._frame(stay, columns)

    @functools.cached_property
    def effects(self) -> Drivers:
        return find_drivers(
            self.session, self.steps, self.scored, self.results["risk"][self.latest]
        )

    def drivers(self) -> pd.DataFrame:
        """By stay, from the input that raises the latest risk most to the one that lowers
        it most.
        """
        found, inputs = self.effects, self.schema.inputs
        columns = {
            "sensor": pd.array([sensor.name for sensor in inputs], "str")[found.sensor],
            "effect": found.effect,
            "value": found.value,
            "unit": pd.array([sensor.unit for sensor in inputs], "str")[found.sensor],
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
