"""Risks at the steps of some stays, and views of them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .arrays import run_starts
from .clock import HOUR, Clock
from .errors import LeftOutWarning
from .ingest_report import IngestReport, listing
from .model_file.session import Session
from .rules.values import IMPOSSIBLE, UNKNOWN, UNREADABLE
from .scoring.alerts import LEVELS, STATUSES
from .scoring.assessments import Assessments, history
from .scoring.attribution import Attributions, attribute
from .scoring.evidence import Evidence
from .streaming.stay_scorer import Checkpoint
from .timeline.cohort import Cohort, Stays
from .timeline.measurements import DOUBTS

_SURPRISES = UNKNOWN, UNREADABLE, IMPOSSIBLE, *DOUBTS.values()


class Scores:
    """Each stay has at least one row. Until it has had a valid reading, it has no risk."""

    def __init__(
        self,
        session: Session,
        clock: Clock,
        stays: Stays,
        risks: Assessments,
        report: IngestReport,
        evidence: Callable[[], Evidence],
    ) -> None:
        """`risks` are sorted by stay and time. Only an explanation needs the `evidence`."""
        self.session, self.card, self.schema = session, session.manifest.card, session.schema
        self.clock = clock
        self.stays = stays
        self.report = report
        self._evidence = evidence
        empty = np.flatnonzero(np.bincount(risks.stay, minlength=len(stays)) == 0)
        if len(empty):
            nothing = Checkpoint.new(session).verdict(session, 0)
            blanks = Assessments.of([(stay, nothing) for stay in empty.tolist()], session.outputs)
            risks = Assessments.concatenate([risks, blanks])
            risks = risks[risks.stay.argsort(kind="stable")]
        self.risks = risks
        self.latest = np.flatnonzero(np.roll(run_starts(risks.stay), -1))
        self.lead = self.card.task.lead(risks.risk)
        if unusable := np.flatnonzero(np.isnan(risks.risk[self.latest, 0])).tolist():
            report.note(
                f"No usable measurement, and so no risk, for: {listing(map(self.name, unusable))}."
            )

    @classmethod
    def of(cls, session: Session, cohort: Cohort, report: IngestReport) -> Scores:
        evidence = functools.partial(Evidence.of_cohort, cohort, session.resolution)
        risks = history(session, cohort, report)
        return cls(session, cohort.clock, cohort.stays, risks, report, evidence)

    def warned(self) -> Scores:
        """For a Python caller, who sees no notes. Gaps, repeats and revisions are no news."""
        if any(self.report.left_out.get(reason) for reason in _SURPRISES):
            warnings.warn("\n".join(self.report.lines()), LeftOutWarning, stacklevel=3)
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
        risks, lead = self.risks[shown], self.lead[shown]
        leading, parts = (np.arange(len(lead)), lead), self.card.task.parts
        risk = risks.risk[leading]
        columns = {
            "time": self.clock.column(self.stays.start[risks.stay] + risks.time),
            "hours": risks.time / HOUR,
            "risk": risk,
            "status": pd.array(STATUSES, "str")[risks.status],
            "alert": pd.array(LEVELS, "str")[risks.level],
        }
        if "spread" in self.session.results:
            columns["spread"] = risks.spread[leading]
        if parts:
            outcome = np.where(np.isnan(risk), len(parts), lead)
            columns["outcome"] = pd.array([*parts, ""], "str")[outcome]
            columns |= {f"risk_{name}": risks.risk[:, n] for n, name in enumerate(parts)}
        frame = self._frame(risks.stay, columns)
        frame["rule"] = _texts(risks.rule)
        frame["cautions"] = _texts(risks.cautions)
        return frame

    @functools.cached_property
    def evidence(self) -> Evidence:
        return self._evidence()

    @functools.cached_property
    def effects(self) -> Attributions:
        return attribute(self.session, self.evidence, self.risks.risk[self.latest])

    def strongest(self, stay: int, by: str = "effect") -> list[dict[str, Any]]:
        """The drivers that are worth showing `by` one of their effects, ready for JSON."""
        found = self.effects.of_stay(stay).strongest(by, raising=5, lowering=3)
        return [self._described(found[row : row + 1]) for row in range(len(found))]

    def _described(self, driver: Attributions) -> dict[str, Any]:
        sensor = self.schema.inputs[driver.sensor[0]]
        value, worst = driver.value[0], driver.worst[0]
        was_abnormal = not np.isnan(worst)
        return {
            "sensor": sensor.name,
            "effect": round(float(driver.effect[0]), 6),
            "value": float(f"{value:.7g}"),
            "shown": sensor.show(value),
            "hours": round(float(driver.time[0] / HOUR), 7),
            "measuring": round(float(driver.measuring[0]), 6),
            "change": round(float(driver.change[0]), 6),
            "worst": float(f"{worst:.4g}") if was_abnormal else None,
            "worst_shown": sensor.show(worst) if was_abnormal else "",
            "worst_hours": round(float(driver.worst_time[0] / HOUR), 7) if was_abnormal else None,
            "normal": sensor.show_normal(),
        }

    def drivers(self) -> pd.DataFrame:
        """By stay, from what raises the latest risk most to what lowers it most."""
        found, inputs = self.effects, self.schema.inputs
        columns = {
            "sensor": pd.array(self.schema.names, "str")[found.sensor],
            "effect": found.effect,
            "value": found.value,
            "unit": pd.array([sensor.unit for sensor in inputs], "str")[found.sensor],
            "hours": found.time / HOUR,
            "measuring": found.measuring,
            "change": found.change,
            "worst": found.worst,
            "worst_hours": found.worst_time / HOUR,
            "normal": pd.array([sensor.show_normal() for sensor in inputs], "str")[found.sensor],
        }
        return self._frame(found.stay, columns)

    def _frame(self, stay: np.ndarray, columns: dict[str, Any]) -> pd.DataFrame:
        names = {"patient": pd.array(self.stays.patient, "str")[stay]}
        if (self.stays.name != "").any():
            names["stay"] = pd.array(self.stays.name, "str")[stay]
        frame = pd.DataFrame(names | columns)
        if self.card.provenance.simulated:
            frame["simulated"] = True
        frame.attrs["account"] = self.report.lines()
        return frame


def _texts(column: np.ndarray) -> Any:
    """Nearly all are empty, which makes this several times as quick as converting each."""
    filled = column != ""
    return pd.array(["", *column[filled]], "str")[filled.cumsum() * filled]
