"""Alerts as a ward would live with them: over whole stays, past the model's window too."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ..arrays import run_starts
from ..clock import HOUR, NEVER, milliseconds
from ..model import Model
from ..outcomes.task import Examples, Labels, Task, follow_up
from ..scoring.assessments import assess, history
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments
from . import drift, metrics
from .news2 import THRESHOLDS, News2
from .results import Result


@dataclass(frozen=True)
class Events:
    """Every hour at risk of some stays, and when each stay had the first output's outcome."""

    task: Task
    hours: Examples
    time: np.ndarray
    """[stays] of the event, or `NEVER`. The end of the record stands in for one not given."""
    are_timed: bool
    """Whether the labels give the time of every event."""

    @classmethod
    def of(cls, task: Task, cohort: Cohort, labels: Labels) -> Events:
        end, cut = (labels.time, None) if labels.timed else follow_up(cohort, labels)
        longest = max(cut or np.ceil(end.max() / HOUR), task.window)
        whole = replace(task, window=longest, span=task.time_scale)
        positive = labels.value[:, 0] == 1
        time = np.full(len(cohort.stays), NEVER)
        given = np.where(labels.event == NEVER, end, labels.event)
        np.minimum.at(time, labels.stay[positive], given[positive])
        are_timed = bool((labels.event[positive] != NEVER).all())
        return cls(task, whole.examples(cohort, labels, whole.every_hour), time, are_timed)

    @property
    def notice(self) -> float:
        """An alert catches an event if it stands within this many hours before it."""
        return self.task.horizon or self.task.gap + self.task.hours[1]

    def within(self, hours: float) -> np.ndarray:
        """Marks the hours that an event follows within so long."""
        ahead = self.time[self.hours.stay] - self.hours.time
        return (ahead >= 0) & (ahead <= milliseconds(hours))

    def judge(self, alerted: np.ndarray, rows: Moments, alerted_rows: np.ndarray) -> Result:
        """From whether an alert stood at each hour, and in each of the rows that scoring gives."""
        stay, timely = self.hours.stay, self.within(self.notice)
        hits = np.flatnonzero(timely & alerted)
        hits = hits[run_starts(stay[hits])]
        onsets = np.flatnonzero(run_starts(stay, alerted))
        since = self.hours.time[onsets[np.searchsorted(onsets, hits, "right") - 1]]
        lead = (self.time[stay[hits]] - since) / HOUR
        uneventful = self.time[stay] == NEVER
        count = int((run_starts(rows.stay, alerted_rows) & alerted_rows).sum())
        return {
            "events": len(np.unique(stay[timely])),
            "caught": len(hits),
            "lead_hours": np.quantile(lead, [0.25, 0.5, 0.75]).tolist() if len(lead) else None,
            "hours_under_alert": float(alerted[uneventful].mean()) if uneventful.any() else None,
            "alerts": count,
            "per_100_patient_days": 100 * count / drift.days_covered(self.hours),
        }


def by_event(model: Model, cohort: Cohort, labels: Labels, news2: News2 | None) -> Result:
    """Each alert level or above, and NEWS2 beside them."""
    events = Events.of(model.card.task, cohort, labels)
    hours = events.hours
    risks, _ = assess(model.session, hours, cohort.at(hours, model.resolution))
    rows = history(model.session, dataclasses.replace(cohort, measurements=cohort.known_by(hours)))
    scores = {"model": np.nan_to_num(risks.risk[:, 0])}
    judged = [
        {"name": alert.name} | events.judge(risks.level >= level, rows, rows.level >= level)
        for level, alert in enumerate(model.card.calibration.alerts, 1)
    ]
    if news2:
        scores["NEWS2"], in_rows = news2.at(hours), news2.at(rows)
        judged += [
            {"name": f"NEWS2 of {least} or more"}
            | events.judge(scores["NEWS2"] >= least, rows, in_rows >= least)
            for least in THRESHOLDS
        ]
    ahead = events.task.horizon or events.task.hours[2]
    soon = events.within(ahead)
    can_rank = events.are_timed and metrics.has_both_classes(soon)
    return {
        "notice_hours": events.notice,
        "before": "the event" if events.are_timed or labels.timed else "the record's end",
        "alerts": judged,
        "ahead_hours": ahead,
        "ahead_events": len(np.unique(hours.stay[soon])),
        "auroc_ahead": {
            name: metrics.ranking(soon, score)["auroc"]
            for name, score in scores.items()
            if can_rank
        },
    }
