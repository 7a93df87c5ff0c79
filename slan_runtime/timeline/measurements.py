"""The one table that every input format ends in, and which of its rows stand."""

import enum
from dataclasses import dataclass

import numpy as np

from ..schema.sensors import Schema
from .account import Account
from .arrays import Columns, run_starts, sort_order


class Revision(enum.IntEnum):
    """For one stay, time and sensor, a higher revision beats a lower in any order of arrival."""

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
    """float32 in the sensor's unit. NaN in a revision that voids a reading and gives no other."""
    revision: np.ndarray
    """int8 `Revision`."""
    delay: np.ndarray
    """int64 milliseconds from `time` until the row became available."""


def resolve(rows: Measurements, schema: Schema, account: Account | None = None) -> Measurements:
    """The readings that stand, each once, sorted by stay, time, sensor and value."""
    order = sort_order(rows.stay, rows.time, rows.sensor)
    starts = run_starts(rows.stay[order], rows.time[order], rows.sensor[order])
    alone = starts & np.append(starts[1:], True)

    # Only the few rows that share their stay, time and sensor need ranking.
    shared = np.flatnonzero(~alone)
    group, rivals = np.cumsum(starts[shared]) - 1, rows[order[shared]]
    recency = np.where(rivals.revision == Revision.CORRECTION, rivals.delay, 0)
    ranking = np.lexsort((rivals.delay, rivals.value, -recency, -rivals.revision, group))
    order[shared] = order[shared][ranking]
    rivals, recency = rivals[ranking], recency[ranking]
    best = np.flatnonzero(starts[shared])[group]
    beaten = (rivals.revision != rivals.revision[best]) | (recency != recency[best])
    resent = ~beaten & ~run_starts(group, rivals.value)
    standing = ~beaten & ~resent & ~np.isnan(rivals.value)
    disputed = np.bincount(group, standing)[group] > 1
    contradictory = standing & disputed & (rivals.sensor >= len(schema.series))

    keep = ~np.isnan(rows.value[order])
    keep[shared] = standing & ~contradictory
    if account:
        names = [sensor.name for sensor in schema.inputs]
        revised = ~keep
        revised[shared[resent | contradictory]] = False
        account.leave_out("as corrected or withdrawn", revised, rows.sensor[order], names)
        account.leave_out("as repeats of another row", resent, rivals.sensor, names)
        account.leave_out("as contradicting each other", contradictory, rivals.sensor, names)
    return rows[order[keep]]
