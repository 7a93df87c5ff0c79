"""Alerts as a ward would live with them: over whole stays, past the model's window too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ..arrays import run_starts
from ..clock import HOUR, NEVER, milliseconds
from ..model import Model
from ..outcomes.at_risk import FollowUp, follow_up
from ..outcomes.labels import Examples, Labels
from ..outcomes.measures import has_both_classes
from ..outcomes.task import Task
from ..scoring.assessments import assess, assess_every_step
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
    """[stays] the time of the event, or `NEVER`. The record's end stands in for one not given."""
    are_timed: bool
    """Whether the labels give the time of every event."""

    @classmethod
    def of(cls, task: Task, cohort: Cohort, labels: Labels) -> Events:
        """Follow the labelled stays to their ends."""
        end, cut = FollowUp(labels.time, None) if labels.timed else follow_up(cohort, labels)
        longest = max(cut or np.ceil(end.max() / HOUR), task.window)
        whole_stays = replace(task, window=longest, span=task.time_scale)
        hours = whole_stays.examples(cohort, labels, whole_stays.every_hour)

        positive = labels.value[:, 0] == 1
        event = np.where(labels.event == NEVER, end, labels.event)
        time = np.full(len(cohort.stays), NEVER)
        np.minimum.at(time, labels.stay[positive], event[positive])
        return cls(task, hours, time, are_timed=bool((labels.event[positive] != NEVER).all()))

    @property
    def notice(self) -> float:
        """An alert catches an event if it stands within this many hours before it."""
        return self.task.horizon or self.task.gap + self.task.share_of_time_scale(1 / 4)

    def within(self, hours: float) -> np.ndarray:
        """Mark the hours that an event follows within so long."""
        ahead = self.time[self.hours.stay] - self.hours.time
        return (ahead >= 0) & (ahead <= milliseconds(hours))

    def alert_figures(self, alerted: np.ndarray, rows: Moments, alerted_rows: np.ndarray) -> Result:
        """Count the events that an alert caught, how early, and how often it was raised.

        `alerted` tells whether it stood at each hour, and `alerted_rows` whether it stood in each
        of the `rows` that scoring gives.
        """
        stay = self.hours.stay
        timely = self.within(self.notice)
        hits = np.flatnonzero(timely & alerted)
        first_hits = hits[run_starts(stay[hits])]
        changes = np.flatnonzero(run_starts(stay, alerted))
        onsets = changes[np.searchsorted(changes, first_hits, "right") - 1]
        lead = (self.time[stay[onsets]] - self.hours.time[onsets]) / HOUR
        uneventful = self.time[stay] == NEVER
        raised = int((run_starts(rows.stay, alerted_rows) & alerted_rows).sum())
        return {
            "events": len(np.unique(stay[timely])),
            "caught": len(first_hits),
            "lead_hours": np.quantile(lead, [0.25, 0.5, 0.75]).tolist() if len(lead) else None,
            "hours_under_alert": float(alerted[uneventful].mean()) if uneventful.any() else None,
            "alerts": raised,
            "per_100_patient_days": 100 * raised / drift.days_covered(self.hours),
        }


def by_event(model: Model, cohort: Cohort, labels: Labels, news2: News2 | None) -> Result:
    """Evaluate each alert level or above by event, with NEWS2 beside them."""
    task = model.card.task
    events = Events.of(task, cohort, labels)
    hours = events.hours
    shown, _ = assess(model.session, hours, cohort.at(hours, model.resolution))
    rows = assess_every_step(model.session, cohort.up_to(hours))
    scores = {"model": np.nan_to_num(shown.risk[:, 0])}
    alerts = []
    for level, alert in enumerate(model.card.calibration.alerts, 1):
        figures = events.alert_figures(shown.level >= level, rows, rows.level >= level)
        alerts.append({"name": alert.name} | figures)
    if news2:
        scores["NEWS2"] = news2.at(hours)
        news2_in_rows = news2.at(rows)
        for least in THRESHOLDS:
            figures = events.alert_figures(scores["NEWS2"] >= least, rows, news2_in_rows >= least)
            alerts.append({"name": f"NEWS2 of {least} or more"} | figures)

    ahead = task.horizon or task.share_of_time_scale(1 / 2)
    soon = events.within(ahead)
    auroc = {}
    if events.are_timed and has_both_classes(soon):
        auroc = {name: metrics.ranking(soon, score)["auroc"] for name, score in scores.items()}
    return {
        "notice_hours": events.notice,
        "before": "the event" if events.are_timed or labels.timed else "the record's end",
        "alerts": alerts,
        "ahead_hours": ahead,
        "ahead_events": len(np.unique(hours.stay[soon])),
        "auroc_ahead": auroc,
    }
