"""The table of measurements that the batch engine works on, and which of its rows stand."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, object_column, run_starts, sort_order
from ..facts import Revision
from ..ingest_report import IngestReport, Reason
from ..rules import revisions
from ..rules.values import DOUBTS, UNCLEAR_VALUE, Measurement
from ..schema.sensors import Schema

_FATES = [
    None,
    Reason.REVISED,
    Reason.REPEAT,
    Reason.CONTRADICTED,
    Reason.RIVAL_CORRECTIONS,
    Reason.NOTHING_TO_WITHDRAW,
]
"""Why a row does not stand. An array holds each as its position here."""
_CODE = {fate: code for code, fate in enumerate(_FATES)}


@dataclass(frozen=True)
class Measurements(Columns):
    """A row for each `Measurement` of many stays."""

    stay: np.ndarray
    """int32 index of the stay."""
    time: np.ndarray
    """int64 milliseconds since the stay's hour 0."""
    sensor: np.ndarray
    """int32"""
    value: np.ndarray
    """float32"""
    revision: np.ndarray
    """int8"""
    delay: np.ndarray
    """int64"""
    version: np.ndarray
    """Objects."""

    @classmethod
    def of(cls, measurements: Sequence[Measurement], stay: int = 0) -> Measurements:
        """One stay's measurements as a table."""
        return cls(
            np.full(len(measurements), stay, np.int32),
            np.array([each.time for each in measurements], np.int64),
            np.array([each.sensor for each in measurements], np.int32),
            np.array([each.value for each in measurements], np.float32),
            np.array([each.revision for each in measurements], np.int8),
            np.array([each.delay for each in measurements], np.int64),
            object_column([each.version for each in measurements]),
        )

    def as_list(self) -> list[Measurement]:
        """The rows one by one, without their stay."""
        columns = self.time, self.sensor, self.value, self.revision, self.delay, self.version
        return list(map(Measurement, *(column.tolist() for column in columns)))


def valid_readings(
    rows: Measurements, schema: Schema, report: IngestReport | None = None
) -> Measurements:
    """The rows that stand and are not in doubt, sorted by stay, time, sensor and value."""
    rows = standing(rows, schema, report)
    return rows[np.isfinite(rows.value)]


def standing(
    rows: Measurements, schema: Schema, report: IngestReport | None = None
) -> Measurements:
    """The rows that stand under `rules.revisions`, sorted by stay, time, sensor and value."""
    order = sort_order(rows.stay, rows.time, rows.sensor)
    starts = run_starts(rows.stay[order], rows.time[order], rows.sensor[order])
    fate = np.zeros(len(rows), np.int8)
    fate[~revisions.stands_alone(rows.value, rows.revision)[order]] = _CODE[Reason.REVISED]

    contested = np.flatnonzero(~(starts & np.append(starts[1:], True)))
    if len(contested):
        group = np.cumsum(starts[contested]) - 1
        by_value = np.lexsort((rows.delay[order[contested]], rows.value[order[contested]], group))
        order[contested] = order[contested][by_value]
        fate[contested] = _fates_of_rivals(rows[order[contested]], group, schema)
    if report:
        _report_fates(rows, order, fate, schema, report)

    unresolved = fate == _CODE[Reason.RIVAL_CORRECTIONS]
    kept = (fate == 0) | unresolved
    rows = rows[order[kept]]
    if unresolved.any():
        rows = rows.replace(value=np.where(unresolved[kept], UNCLEAR_VALUE, rows.value))
    return rows


def _fates_of_rivals(rivals: Measurements, group: np.ndarray, schema: Schema) -> np.ndarray:
    """For rows that are sorted by value within their `group` of one stay, time and sensor."""
    # A fast path: nearly all rivals are plain results, of which the rule only drops repeats.
    fate = np.where(run_starts(group, rivals.value), 0, _CODE[Reason.REPEAT])
    is_static = rivals.sensor >= len(schema.series)
    differs = run_starts(rivals.value) & ~run_starts(group)
    needs_rule = (rivals.revision != Revision.ORIGINAL) | (is_static & differs)
    needs_rule |= np.array([bool(version.result_id) for version in rivals.version.tolist()])

    ruled = np.flatnonzero(np.isin(group, group[needs_rule]))
    measurements = rivals[ruled].as_list()
    bounds = [*np.flatnonzero(run_starts(group[ruled])).tolist(), len(ruled)]
    reasons = []
    for first, stop in itertools.pairwise(bounds):
        reasons += revisions.reasons_left_out(measurements[first:stop], is_static[ruled[first]])
    fate[ruled] = [_CODE[reason] for reason in reasons]
    return fate


def _report_fates(
    rows: Measurements, order: np.ndarray, fate: np.ndarray, schema: Schema, report: IngestReport
) -> None:
    stands = fate == 0
    lost = rows[order[~stands]]
    was_sent = lost.revision != Revision.RETRACTION
    for code, reason in enumerate(_FATES):
        if reason:
            report.leave_out(reason, (fate[~stands] == code) & was_sent, lost.sensor, schema.names)
    doubtful = rows[order[stands & np.isinf(rows.value)[order]]]
    for doubt, reason in DOUBTS.items():
        report.leave_out(reason, doubtful.value == doubt, doubtful.sensor, schema.names)
    report.used += int(np.count_nonzero(stands)) - len(doubtful)
