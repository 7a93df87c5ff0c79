"""Everything that was read, and the cohort that it makes for a model's sensors."""

from dataclasses import dataclass

import numpy as np

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..ingest_report import IngestReport, listing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.stay_table import StayTable
from ..rules.sensor_mapping import SensorMapper
from ..rules.values import valid_measurements
from ..schema.sensors import Schema
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements, resolve

OUTSIDE = "as outside their stay"


@dataclass(frozen=True)
class Records:
    rows: Observations
    owner: np.ndarray
    """Each row's stay in `stays`, or −1."""
    clock: Clock
    stays: StayTable
    labels: LabelTable | None
    mapper: SensorMapper

    @property
    def dated(self) -> bool:
        return self.clock is not Clock.ELAPSED or self.stays.clock not in (None, Clock.ELAPSED)

    def names(self) -> set[str]:
        tables = [self.rows] if self.stays.static is None else [self.rows, self.stays.static]
        return {name for table in tables for name in table.name.categories}

    def require_labels(self) -> LabelTable:
        if self.labels is None:
            raise SlanError("There are no labels; give --labels, a table of patient and outcome.")
        return self.labels

    def cohort(
        self, schema: Schema, report: IngestReport, *, check_spelling: bool = True
    ) -> Cohort:
        """The stays that have any row, with their valid measurements."""
        self.mapper.require_one_meaning(schema)
        if check_spelling:
            self.mapper.require_known_targets(schema)
        rows = valid_measurements(
            self.rows, self.owner, schema, report, check_spelling=check_spelling
        )
        report.leave_out("that belong to no stay", rows.stay < 0, rows.sensor, schema.names)
        rows = rows[rows.stay >= 0]

        table, clock, start = self.stays, self.clock, self._starts(rows, schema)
        stays, untimed = table.stays(start), rows.time == NEVER
        if clock is Clock.ELAPSED and table.clock not in (None, clock):
            clock = table.clock or clock  # The rows count from a start that has a date.
        elif start.any():
            rows = rows.replace(time=rows.time - start[rows.stay])
        if untimed.any():
            rows = rows.replace(time=np.where(untimed, 0, rows.time))
        outside = (rows.time < 0) | (rows.time >= stays.length[rows.stay])
        report.leave_out(OUTSIDE, outside, rows.sensor, schema.names)
        rows = rows[~outside]
        if not (~np.isnan(rows.value) & (rows.sensor < len(schema.series))).any():
            raise SlanError(
                f"{listing(self.rows.file.categories, 3)}: no measurement that the model can use. "
                + " ".join([*report.lines()[1:], f"It takes: {listing(schema.names, 60)}."])
                + " Local names and codes go under [names] in a --site file."
            )

        kept = np.bincount(self.owner + 1, minlength=len(stays) + 1)[1:] > 0
        if not kept.all():
            report.note(f"{np.count_nonzero(~kept):,} stays of {table.source} have no rows.")
        if table.static is not None:
            static = table.static[kept[table.static.time]]
            owner, at_start = static.time.astype(np.int32), static.replace(time=static.time * 0)
            facts = valid_measurements(
                at_start, owner, schema, report, check_spelling=check_spelling
            )
            rows = Measurements.concatenate([rows, facts])
        if not kept.all():
            rows = rows.replace(stay=(np.cumsum(kept, dtype=np.int32) - 1)[rows.stay])
        return Cohort(schema, clock, stays[kept], rows)

    def _starts(self, rows: Measurements, schema: Schema) -> np.ndarray:
        """As the table has them; else zero for elapsed times; else the earliest valid reading."""
        start = self.stays.start
        if self.clock is Clock.ELAPSED or (start != NEVER).all():
            return np.where(start == NEVER, 0, start)
        valid, owned = resolve(rows[rows.time != NEVER], schema), self.owner >= 0
        start, fallback = start.copy(), start.copy()
        np.minimum.at(start, valid.stay, valid.time)
        np.minimum.at(fallback, self.owner[owned], self.rows.time[owned])
        return np.where(
            start != NEVER, start, np.where(fallback != NEVER, fallback, fallback.min())
        )
