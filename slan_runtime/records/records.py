"""Everything that was read, and the cohort that it makes for a model's sensors."""

import functools
from dataclasses import dataclass, field

import numpy as np

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..facts import Demographic
from ..ingest_report import IngestReport, Reason, listing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.stay_table import StayTable
from ..rules.sensor_mapping import SensorMapper
from ..rules.site_checks import require_known_targets
from ..rules.stays import hour_zero, is_within
from ..schema.sensors import Schema
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements, valid_readings
from .conversion import convert
from .message_files import static_rows


@dataclass(frozen=True)
class Records:
    """One input's observations with their stays and labels, not yet matched to any model."""

    rows: Observations
    stay_of_row: np.ndarray
    """Each row's stay in `stays`, or −1."""
    clock: Clock
    stays: StayTable
    labels: LabelTable | None
    mapper: SensorMapper
    demographics: list[list[Demographic]] = field(default_factory=list)
    """For each stay, the static features that messages give; or empty."""

    @property
    def dated(self) -> bool:
        """Whether the rows or the stays have dates."""
        return self.clock is not Clock.ELAPSED or self.stays.clock not in (None, Clock.ELAPSED)

    @functools.cached_property
    def static(self) -> Observations | None:
        """All static features, to show which there are. Their `time` is their stay's number."""
        if not any(self.demographics):
            return self.stays.static
        return self._static_at(self._or_first_row(self.stays.start))

    def names(self) -> set[str]:
        """Every name under which a value came."""
        tables = [self.rows] if self.static is None else [self.rows, self.static]
        return {name for table in tables for name in table.name.categories}

    def require_labels(self) -> LabelTable:
        """The labels, without which the input is refused."""
        if self.labels is None:
            raise SlanError("There are no labels; give --labels, a table of patient and outcome.")
        return self.labels

    def cohort(
        self, schema: Schema, report: IngestReport, *, check_spelling: bool = True
    ) -> Cohort:
        """The stays that have any row, with their measurements of the schema's inputs."""
        self.mapper.require_one_meaning(schema)
        if check_spelling:
            require_known_targets(self.mapper.site, schema)
        rows = convert(self.rows, self.stay_of_row, schema, report, check_spelling=check_spelling)
        report.leave_out(Reason.NO_STAY, rows.stay < 0, rows.sensor, schema.names)
        rows = rows[rows.stay >= 0]

        start = self._hour_zero(rows, schema)
        stays = self.stays.stays(start)
        rows = self._since_hour_zero(rows, start)
        inside = is_within(rows.time, 0, stays.length[rows.stay])
        report.leave_out(Reason.OUTSIDE_STAY, ~inside, rows.sensor, schema.names)
        rows = rows[inside]
        self._require_any_series(rows, schema, report)

        has_rows = np.bincount(self.stay_of_row + 1, minlength=len(stays) + 1)[1:] > 0
        static = self._static_at(start)
        if static is not None:
            static = static[has_rows[static.time]]
            stay_of_row = static.time.astype(np.int32)
            at_start = static.replace(time=np.zeros_like(static.time))
            features = convert(at_start, stay_of_row, schema, report, check_spelling=check_spelling)
            rows = Measurements.concatenate([rows, features])
        if not has_rows.all():
            report.note(f"{np.sum(~has_rows):,} stays of {self.stays.source} have no rows.")
            rows = rows.replace(stay=(np.cumsum(has_rows, dtype=np.int32) - 1)[rows.stay])
        clock = self.stays.clock if self._counts_from_dated_starts else self.clock
        return Cohort(schema, clock or self.clock, stays[has_rows], rows)

    @property
    def _counts_from_dated_starts(self) -> bool:
        """Whether the rows have elapsed times, while the stays' starts have dates."""
        return self.clock is Clock.ELAPSED and self.dated

    def _hour_zero(self, rows: Measurements, schema: Schema) -> np.ndarray:
        """Of each stay. One without a valid reading shows the time of its first row."""
        first_valid = np.full(len(self.stays.start), NEVER)
        if self.clock is not Clock.ELAPSED and not self.stays.has_starts:
            valid = valid_readings(rows[rows.time != NEVER], schema)
            np.minimum.at(first_valid, valid.stay, valid.time)
        return self._or_first_row(hour_zero(self.stays.start, self.clock, first_valid))

    def _or_first_row(self, start: np.ndarray) -> np.ndarray:
        """Each stay's `start`; or where that is not known, the time of its first row or of any."""
        if (start != NEVER).all():
            return start
        first = np.full(len(self.stays.start), NEVER)
        owned = self.stay_of_row >= 0
        np.minimum.at(first, self.stay_of_row[owned], self.rows.time[owned])
        return np.where(start != NEVER, start, np.where(first == NEVER, first.min(), first))

    def _since_hour_zero(self, rows: Measurements, start: np.ndarray) -> Measurements:
        untimed = rows.time == NEVER
        if start.any() and not self._counts_from_dated_starts:
            rows = rows.replace(time=rows.time - start[rows.stay])
        return rows.replace(time=np.where(untimed, 0, rows.time)) if untimed.any() else rows

    def _static_at(self, start: np.ndarray) -> Observations | None:
        parts = [] if self.stays.static is None else [self.stays.static]
        if any(self.demographics):
            parts.append(static_rows(self.stays, self.demographics, start))
        return Observations.concatenate(parts) if parts else None

    def _require_any_series(self, rows: Measurements, schema: Schema, report: IngestReport) -> None:
        if not (~np.isnan(rows.value) & (rows.sensor < len(schema.series))).any():
            sentences = [
                f"{listing(self.rows.file.categories, 3)}: no measurement that the model can use.",
                *report.remarks(),
                f"It takes: {listing(schema.names, 60)}.",
                "Local names and codes go under [names] in a --site file.",
            ]
            raise SlanError(" ".join(sentences))
