"""The result of scoring some stays, from either engine, and its views as DataFrames."""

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
from .ingest_report import IngestReport, Reason, listing
from .model_file.session import Session
from .scoring.alerts import LEVELS, STATUSES
from .scoring.assessments import Assessments, assess_every_step, blank_assessment
from .scoring.attribution import Attributions, attribute
from .scoring.evidence import Evidence
from .timeline.cohort import Cohort, Stays

_WORTH_A_WARNING = (
    Reason.UNKNOWN_NAME,
    Reason.UNKNOWN_WORD,
    Reason.IMPOSSIBLE,
    Reason.OTHER_UNIT,
    Reason.UNCLEAR,
    Reason.RIVAL_CORRECTIONS,
    Reason.NOTHING_TO_WITHDRAW,
)


class Scores:
    """Some stays' assessments. Each stay has at least one, which may be without a risk."""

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
        self.session = session
        self.card = session.manifest.card
        self.schema = session.schema
        self.clock = clock
        self.stays = stays
        self.report = report
        self._evidence = evidence
        empty = np.flatnonzero(np.bincount(risks.stay, minlength=len(stays)) == 0)
        if len(empty):
            nothing = [blank_assessment(session)] * len(empty)
            blanks = Assessments.of(empty.tolist(), nothing, session.outputs)
            risks = Assessments.concatenate([risks, blanks])
            risks = risks[risks.stay.argsort(kind="stable")]
        self.risks = risks
        self.latest = np.flatnonzero(np.roll(run_starts(risks.stay), -1))
        """[stays] the row of each stay's latest assessment."""
        self.lead = self.card.task.lead(risks.risk)
        if unusable := np.flatnonzero(np.isnan(risks.risk[self.latest, 0])).tolist():
            report.note(
                f"No usable measurement, and so no risk, for: {listing(map(self.name, unusable))}."
            )

    @classmethod
    def of(cls, session: Session, cohort: Cohort, report: IngestReport) -> Scores:
        """Score a cohort with the batch engine."""
        evidence = functools.partial(Evidence.of_cohort, cohort, session.resolution)
        risks = assess_every_step(session, cohort, report)
        return cls(session, cohort.clock, cohort.stays, risks, report, evidence)

    def warned(self) -> Scores:
        """These scores, after a warning about any values that were unexpectedly left out."""
        if any(self.report.left_out.get(reason) for reason in _WORTH_A_WARNING):
            warnings.warn("\n".join(self.report.lines()), LeftOutWarning, stacklevel=3)
        return self

    @property
    def complete(self) -> bool:
        """Whether every stay has a risk."""
        return not np.isnan(self.risks.risk[self.latest]).any()

    def name(self, stay: int) -> str:
        """The stay's patient and, if it has one, its name, for people."""
        patient = self.stays.patient[stay]
        name = self.stays.name[stay]
        return f"{patient} (stay {name})" if name and name != patient else patient

    def rows_of(self, stay: int) -> slice:
        """The stay's rows of `risks`."""
        return slice(self.latest[stay - 1] + 1 if stay else 0, self.latest[stay] + 1)

    def risk_history(self, stay: int) -> np.ndarray:
        """The risk at each of a stay's steps, of the output that leads at its latest."""
        return self.risks.risk[self.rows_of(stay), self.lead[self.latest[stay]]]

    def table(self, *, last: bool = False) -> pd.DataFrame:
        """The columns of `slan score`: for each step, or with `last` for each stay's latest."""
        shown = self.latest if last else slice(None)
        risks = self.risks[shown]
        lead = self.lead[shown]
        leading = np.arange(len(lead)), lead
        parts = self.card.task.parts
        risk = risks.risk[leading]
        columns = {
            "time": _time_column(self.stays.start[risks.stay] + risks.time, self.clock),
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
        """The stays' steps and readings."""
        return self._evidence()

    @functools.cached_property
    def effects(self) -> Attributions:
        """What each input adds to each stay's latest risk."""
        return attribute(self.session, self.evidence, self.risks.risk[self.latest])

    def strongest(self, stay: int, by: str = "effect") -> list[dict[str, Any]]:
        """The drivers that are worth showing `by` one of their effects, ready for JSON."""
        found = self.effects.of_stay(stay).strongest(by, raising=5, lowering=3)
        return [self._described(found[row : row + 1]) for row in range(len(found))]

    def _described(self, driver: Attributions) -> dict[str, Any]:
        sensor = self.schema.inputs[driver.sensor[0]]
        value = driver.value[0]
        worst = driver.worst[0]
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
        found = self.effects
        inputs = self.schema.inputs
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


def _time_column(times: np.ndarray, clock: Clock) -> pd.Index:
    """Times as the user gave them: hours, or datetimes."""
    if clock is Clock.ELAPSED:
        return pd.Index(times / HOUR)
    return pd.DatetimeIndex(times.astype("datetime64[ms]"), tz=clock.zone)


def _texts(column: np.ndarray) -> Any:
    """Nearly all are empty, which makes this several times as quick as converting each."""
    filled = column != ""
    return pd.array(["", *column[filled]], "str")[filled.cumsum() * filled]
