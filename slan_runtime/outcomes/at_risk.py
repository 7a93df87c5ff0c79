"""The moments at which it is fair to ask a model for a label.

A record that ends at death gives the outcome away by its last readings. So a model is trained
and evaluated at fixed hours, among the stays that are still at risk then.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import ranges, run_starts, sort_order
from ..clock import HOUR, NEVER, milliseconds
from ..errors import SlanError
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements, Revision
from .labels import Examples, Labels

_NEEDS_EVENTS = (
    "needs the time of each event; add event_time to the labels, or name your column as that "
    "under [columns] in the --site file."
)


class FollowUp(NamedTuple):
    """How long the labelled stays are known to go on."""

    end: np.ndarray
    """[labels] milliseconds since hour 0."""
    cut: float | None
    """The hour at which the extract was cut, if it was."""


def examples_at_risk(
    cohort: Cohort,
    labels: Labels,
    hours: Sequence[float],
    *,
    window: float,
    horizon: float | None,
    gap: float,
    excluded: Counter[str] | None,
) -> Examples:
    """Implement `Task.examples`, for a task with this window, horizon and gap."""
    if labels.timed or not len(labels):
        end = cohort.stays.length[labels.stay]
    else:
        labels, end = _at_each_hour(labels, follow_up(cohort, labels).end, hours)
    positive = labels.value[:, 0] == 1  # A horizon and a gap are for a single event only.
    if horizon and (labels.event[positive] == NEVER).any():
        raise SlanError(f"A horizon {_NEEDS_EVENTS}")
    if gap and (np.minimum(labels.event, end)[positive] == NEVER).any():
        raise SlanError(f"A gap {_NEEDS_EVENTS}")
    event = np.where(positive & (labels.event == NEVER), end, labels.event)

    time = labels.time
    exclusions = {
        "past the window": time > milliseconds(window),
        "the event had happened": time >= labels.event,
        "the record had ended": time >= end,
        "the event was closer than the gap": positive & (time + milliseconds(gap) >= event),
        "nothing had been measured": time < _first_result_time(cohort)[labels.stay],
    }
    keep = np.ones(len(labels), bool)
    for reason, ruled_out in exclusions.items():
        count = np.count_nonzero(keep & ruled_out)
        if count and excluded is not None:
            excluded[reason] += int(count)
        keep &= ~ruled_out

    value = labels.value
    if horizon:
        within_horizon = event <= time + milliseconds(horizon)
        value = np.where(within_horizon[:, None], value, 0)
    examples = Examples(labels.stay, time, value, labels.row)[keep]
    return examples[sort_order(examples.stay, examples.time)]


def _at_each_hour(
    labels: Labels, end: np.ndarray, hours: Sequence[float]
) -> tuple[Labels, np.ndarray]:
    """Repeat each label, and the end of its stay, for each of the hours."""
    times = np.array([milliseconds(hour) for hour in hours])
    # One hour past a stay's time at risk is enough to name why the rest are excluded.
    count = np.searchsorted(times[:-1], np.minimum(end, labels.event)) + 1
    source = np.repeat(np.arange(len(labels)), count)
    return labels[source].replace(time=times[ranges(np.zeros_like(count), count)]), end[source]


def follow_up(cohort: Cohort, labels: Labels) -> FollowUp:
    """Find until when each label's stay is known to go on.

    A stay with no `end` is known to go on until its last reading. But where most records stop at
    about one hour, the extract was cut there, which says nothing about those patients.
    """
    if (labels.followed != NEVER).all():
        return FollowUp(labels.followed + 1, float(labels.followed.max(initial=0) / HOUR))
    rows = cohort.measurements[np.isin(cohort.measurements.stay, labels.stay)]
    last_reading = np.zeros(len(cohort.stays), np.int64)
    np.maximum.at(last_reading, rows.stay, rows.time)
    length = cohort.stays.length[labels.stay]
    has_end = length != NEVER
    end = np.where(has_end, length, last_reading[labels.stay])

    slack = np.where(has_end, 0, int(min(_long_pause(rows), end.max() / 10)))
    at_cut = end + slack >= end.max()
    if at_cut.mean() <= 0.5:
        return FollowUp(end, None)
    cut = round_hours(end.max() / HOUR, math.ceil)
    through_cut = np.maximum(milliseconds(cut), end.max() + slack) + 1
    return FollowUp(np.where(at_cut, through_cut, end), cut)


def _long_pause(rows: Measurements) -> float:
    """The 99th percentile of the time from one reading of a stay to its next."""
    order = sort_order(rows.stay, rows.time)
    pauses = np.diff(rows.time[order], prepend=0)[~run_starts(rows.stay[order])]
    return float(np.quantile(pauses[pauses > 0], 0.99)) if pauses.any() else 0


def _first_result_time(cohort: Cohort) -> np.ndarray:
    """When each stay's first valid result became available, or `NEVER`.

    That result may have been withdrawn since, so an example can still lack a risk. Only
    `Bedside.has_risk` tells which have one.
    """
    rows = cohort.measurements
    measured = (
        (rows.sensor < len(cohort.schema.series))
        & np.isfinite(rows.value)
        & (rows.revision != Revision.FLAGGED)
    )
    first = np.full(len(cohort.stays), NEVER)
    np.minimum.at(first, rows.stay, np.where(measured, rows.time + rows.delay, NEVER))
    return first


def round_hours(hours: float, rounding: Callable[[float], int]) -> float:
    """Round to whole hours, or to two significant digits below ten."""
    if hours <= 0:
        return 0.0
    scale = 10 ** max(0, 1 - math.floor(math.log10(hours)))
    return rounding(round(hours * scale, 9)) / scale
