"""The one table that every input format ends in, and which of its rows stand."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, run_starts, sort_order
from ..ingest_report import IngestReport
from ..schema.sensors import Schema

# A doubtful reading has one of these two values, so it is ranked among revisions like any other.
OTHER_UNIT = math.inf
"""It is impossible as it stands, but would fit another unit."""
UNCLEAR_VALUE = -math.inf
"""Its unit is unknown, or its text is not one clear number."""
DOUBTS = {
    OTHER_UNIT: "as impossible unless in another unit",
    UNCLEAR_VALUE: "as their number or unit is unclear",
}


class Revision(enum.IntEnum):
    """For one stay, time and sensor, a higher revision beats a lower in any order of arrival."""

    FLAGGED = -2
    """Marked as an error. It voids any row with its value, and leaves a re-entered value alone."""
    PRELIMINARY = -1
    ORIGINAL = 0
    CORRECTION = 1
    WITHDRAWAL = 2


@dataclass(frozen=True)
class Measurements(Columns):
    stay: np.ndarray
    """int32 index of the stay."""
    time: np.ndarray
    """int64 milliseconds since the stay's hour 0."""
    sensor: np.ndarray
    """int32 index into `Schema.inputs`."""
    value: np.ndarray
    """float32 in the sensor's unit, or a doubt. NaN in a revision that gives no other value."""
    revision: np.ndarray
    """int8 `Revision`."""
    delay: np.ndarray
    """int64 milliseconds from `time` until the row became available."""


def resolve(rows: Measurements, schema: Schema, report: IngestReport | None = None) -> Measurements:
    """The valid readings that stand, each once, sorted by stay, time, sensor and value."""
    rows = standing(rows, schema, report)
    return rows[np.isfinite(rows.value)]


def standing(
    rows: Measurements, schema: Schema, report: IngestReport | None = None
) -> Measurements:
    """As `resolve`, with the doubtful readings still in."""
    order = sort_order(rows.stay, rows.time, rows.sensor)
    starts = run_starts(rows.stay[order], rows.time[order], rows.sensor[order])
    keep = ~np.isnan(rows.value[order]) & (rows.revision[order] != Revision.FLAGGED)

    # Only the few rows that share their stay, time and sensor need ranking.
    shared = np.flatnonzero(~(starts & np.append(starts[1:], True)))
    resent = contradictory = np.zeros(len(shared), bool)
    if len(shared):
        group = np.cumsum(starts[shared]) - 1
        ranking, wins, resent = _rank(rows[order[shared]], group)
        order[shared] = order[shared][ranking]
        valid_static = (
            wins
            & (rows.sensor[order[shared]] >= len(schema.series))
            & np.isfinite(rows.value[order[shared]])
        )
        contradictory = valid_static & (np.bincount(group, valid_static)[group] > 1)
        keep[shared] = wins & ~contradictory
    if report:
        revised, sensor = ~keep, rows.sensor[order]
        revised[shared[resent | contradictory]] = False
        report.leave_out("as corrected, withdrawn or flagged", revised, sensor, schema.names)
        report.leave_out("as repeats of another row", resent, sensor[shared], schema.names)
        report.leave_out("as contradicting each other", contradictory, sensor[shared], schema.names)
    rows = rows[order[keep]]
    if report:
        for doubt, reason in DOUBTS.items():
            report.leave_out(reason, rows.value == doubt, rows.sensor, schema.names)
        report.used += int(np.isfinite(rows.value).sum())
    return rows


def _rank(rivals: Measurements, group: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rivals' order in their groups; and, in that order, which win and which are repeats."""
    revision = rivals.revision
    if (flagged := revision == Revision.FLAGGED).any():
        identity = group << 32 | rivals.value.view(np.uint32)
        voided = np.isin(identity, identity[flagged]) & ~np.isnan(rivals.value)
        revision = np.where(voided, Revision.FLAGGED, revision)
    recency = np.where(revision == Revision.CORRECTION, rivals.delay, 0)
    ranking = np.lexsort((rivals.delay, rivals.value, -recency, -revision, group))
    revision, recency, value = revision[ranking], recency[ranking], rivals.value[ranking]
    best = np.searchsorted(group, group)
    leads = (
        (revision == revision[best]) & (recency == recency[best]) & (revision != Revision.FLAGGED)
    )
    resent = leads & ~run_starts(group, value)
    return ranking, leads & ~resent & ~np.isnan(value), resent
