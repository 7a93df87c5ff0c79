"""Labels, and the moments at which it is fair to ask a model for them.

A record that ends at death gives the outcome away by its last readings. So a model is trained
and judged at fixed hours, among the stays that are still at risk then.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from ..arrays import Columns, ranges, run_starts, sort_order
from ..clock import HOUR, NEVER, milliseconds
from ..errors import SlanError
from ..ingest_report import listing
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments
from ..timeline.measurements import Revision

Kind = Literal["binary", "multi-class", "multi-label"]
_LONGEST_HOURLY = 168
"""The longest time scale on which every single hour is an example."""
_SHORTEST_SPAN = 48
_NEEDS_EVENTS = (
    "needs the time of each event; add event_time to the labels, or name your column as that "
    "under [columns] in the --site file."
)


@dataclass(frozen=True)
class Labels(Columns):
    """Times are int64 milliseconds since the stay's hour 0, and `NEVER` where none is given."""

    stay: np.ndarray
    time: np.ndarray
    """When a label that changes applies."""
    event: np.ndarray
    followed: np.ndarray
    """Until when the data set itself guarantees that the stay went on."""
    value: np.ndarray
    """[labels, outputs] 0 or 1, with one 1 in each row if the outputs are classes."""
    split: np.ndarray
    row: np.ndarray
    """The label's row in its table."""

    @property
    def timed(self) -> bool:
        return bool((self.time != NEVER).any())


@dataclass(frozen=True)
class Examples(Moments):
    """Moments with their right answers, sorted by stay and time."""

    value: np.ndarray
    """[examples, outputs]"""
    row: np.ndarray

    def extent(self) -> dict[str, float]:
        """How many stays a figure on these is from, and the hour if they share one."""
        hour = {} if np.ptp(self.time) else {"hour": float(self.time[0] / HOUR)}
        return {"stays": len(np.unique(self.stay))} | hour


class Task(msgspec.Struct, frozen=True):
    """What a risk is the probability of. Times are hours."""

    outcome: str
    window: float
    """The model is trained from hour 0 to this hour."""
    horizon: float | None = None
    """The event counts only if it comes within this time."""
    gap: float = 0.0
    """Moments this close before the event are neither trained on nor judged."""
    kind: Kind = "binary"
    parts: tuple[str, ...] = ()
    """The classes, or the several labels, of an outcome that is not binary."""
    span: float | None = None
    """Where the window covers whole stays: the time over which a patient's course matters."""

    @property
    def time_scale(self) -> float:
        """The hours from which the length of a step and the unit of Δ follow."""
        return self.span or self.window

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of a risk."""
        return self.parts or (self.outcome,)

    @property
    def exclusive(self) -> bool:
        """Whether exactly one output is true, so that the risks add up to 1."""
        return self.kind == "multi-class"

    def lead(self, risks: np.ndarray) -> np.ndarray:
        """The output that stands for each of risks [n, outputs]: the likeliest class, or 0."""
        return risks.argmax(1) if self.exclusive else np.zeros(len(risks), int)

    def lead_of(self, risks: list[float]) -> int:
        return int(self.lead(np.array([risks]))[0]) if len(risks) > 1 else 0

    @property
    def hours(self) -> list[float]:
        """The hours at which results are reported."""
        early = [_two_digits(self.time_scale / part, round) for part in (8, 4, 2)]
        return [*early, *sorted({self.time_scale, self.window})]

    @property
    def every_hour(self) -> list[float]:
        """Evenly spaced over the window: a 48th of the time scale apart, or else hourly."""
        spacing = self.time_scale / np.clip(self.time_scale, 48, _LONGEST_HOURLY)
        return np.linspace(0, self.window, round(self.window / spacing) + 1)[1:].tolist()

    @property
    def judged_hours(self) -> list[float]:
        """The hours at which a model is calibrated and judged."""
        return self.every_hour if self.horizon else self.hours

    def is_rolling(self, labels: Labels) -> bool:
        """Whether the right answer changes during a stay, so that all its hours count alike."""
        return labels.timed or bool(self.horizon)

    def describe(self) -> str:
        within = f" within {self.horizon:g} h" if self.horizon else ""
        gap = f", at least {self.gap:g} h ahead" if self.gap else ""
        parts = f" ({'one' if self.exclusive else 'each'} of {listing(self.parts)})" * bool(
            self.parts
        )
        when = "at any hour up to" if self.horizon else "from the first"
        return f"{self.outcome}{parts}{within}{gap}, {when} {self.window:g} h"

    def examples(
        self,
        cohort: Cohort,
        labels: Labels,
        hours: Sequence[float],
        excluded: Counter[str] | None = None,
    ) -> Examples:
        """Each stay at each of the hours while it is at risk; or each label at its own time."""
        if labels.timed or not len(labels):
            end = cohort.stays.length[labels.stay]
        else:
            end = follow_up(cohort, labels)[0]
            times = np.array([milliseconds(hour) for hour in hours])
            # One hour past a stay's time at risk is enough to name why the rest are excluded.
            count = np.searchsorted(times[:-1], np.minimum(end, labels.event)) + 1
            each, end = np.repeat(np.arange(len(labels)), count), np.repeat(end, count)
            labels = labels[each].replace(time=times[ranges(count * 0, count)])
        positive = labels.value[:, 0] == 1  # A horizon and a gap are for binary outcomes only.
        if self.horizon and (labels.event[positive] == NEVER).any():
            raise SlanError(f"A horizon {_NEEDS_EVENTS}")
        if self.gap and (np.minimum(labels.event, end)[positive] == NEVER).any():
            raise SlanError(f"A gap {_NEEDS_EVENTS}")
        event = np.where(positive & (labels.event == NEVER), end, labels.event)

        keep = np.ones(len(labels), bool)
        for reason, ruled_out in {
            "past the window": labels.time > milliseconds(self.window),
            "the event had happened": labels.time >= labels.event,
            "the record had ended": labels.time >= end,
            "the event was closer than the gap": positive
            & (labels.time + milliseconds(self.gap) >= event),
            "nothing had been measured": labels.time < _first_known(cohort)[labels.stay],
        }.items():
            if excluded is not None and (count := int((keep & ruled_out).sum())):
                excluded[reason] += count
            keep &= ~ruled_out
        value = labels.value
        if self.horizon:
            value = value * (event <= labels.time + milliseconds(self.horizon))[:, None]
        examples = Examples(labels.stay, labels.time, value, labels.row)[keep]
        return examples[sort_order(examples.stay, examples.time)]


def default_window(cohort: Cohort, labels: Labels, horizon: float | None = None) -> float:
    """The hour at which the extract was cut or, failing that, one that half of the stays reach.

    With a horizon, every hour at risk counts, so the longest stay sets it.
    """
    if labels.timed:
        return float(labels.time.max() / HOUR)
    end, cut = follow_up(cohort, labels)
    at_risk = np.quantile(np.minimum(end, labels.event), 1 if horizon else 0.5)
    hours = cut or _two_digits((at_risk - 1) / HOUR, math.floor)
    if hours <= 0:
        raise SlanError(
            "Most stays have readings at one time only; a model needs series over time."
        )
    return hours


def default_span(window: float, horizon: float | None) -> float | None:
    """`Task.span`. One long stay must not make the steps of a short horizon coarse."""
    span = max(_SHORTEST_SPAN, horizon or window)
    return span if span < window else None


def follow_up(cohort: Cohort, labels: Labels) -> tuple[np.ndarray, float | None]:
    """Until when each label's stay is known to go on; and the extract's cut in hours, if any.

    A stay with no `end` is known to go on until its last reading. But where most records stop at
    about one hour, the extract was cut there, which says nothing about those patients.
    """
    if (labels.followed != NEVER).all():
        return labels.followed + 1, float(labels.followed.max(initial=0) / HOUR)
    rows = cohort.measurements
    rows = rows[np.isin(rows.stay, labels.stay)]
    last = np.zeros(len(cohort.stays), np.int64)
    np.maximum.at(last, rows.stay, rows.time)
    given = cohort.stays.length[labels.stay] != NEVER
    end = np.where(given, cohort.stays.length[labels.stay], last[labels.stay])

    order = sort_order(rows.stay, rows.time)
    pauses = np.diff(rows.time[order], prepend=0)[~run_starts(rows.stay[order])]
    usual_pause = np.quantile(pauses[pauses > 0], 0.99) if pauses.any() else 0
    slack = np.where(given, 0, int(min(usual_pause, end.max() / 10)))
    at_cut = end + slack >= end.max()
    if at_cut.mean() <= 0.5:
        return end, None
    cut = _two_digits(end.max() / HOUR, math.ceil)
    return np.where(at_cut, np.maximum(milliseconds(cut), end.max() + slack) + 1, end), cut


def _first_known(cohort: Cohort) -> np.ndarray:
    rows = cohort.measurements
    measured = (
        (rows.sensor < len(cohort.schema.series))
        & np.isfinite(rows.value)
        & (rows.revision != Revision.FLAGGED)
    )
    first = np.full(len(cohort.stays), NEVER)
    np.minimum.at(first, rows.stay, np.where(measured, rows.time + rows.delay, NEVER))
    return first


def _two_digits(hours: float, rounding: Callable[[float], int]) -> float:
    """Rounded to whole hours, or to two significant digits below ten."""
    if hours <= 0:
        return 0.0
    scale = 10 ** max(0, 1 - math.floor(math.log10(hours)))
    return rounding(round(hours * scale, 9)) / scale
