"""One call to a store: its tables and messages as facts, checked and converted."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import object_column
from ..clock import Clock, common_clock
from ..facts import Demographic, Facts, Identifier, Version
from ..ingest_report import IngestReport, Reason
from ..readers.tables.observations import Observations
from ..readers.tables.stay_table import StayTable, with_patients
from ..rules.sensor_mapping import SensorMapper
from ..rules.site import Site
from ..rules.site_checks import require_known_targets
from ..rules.values import Measurement
from ..schema.sensors import Schema
from ..timeline.measurements import Measurements, valid_readings
from .conversion import convert
from .reader import Reader, Table, Tables


@dataclass(frozen=True)
class Call:
    """Its length is the number of its observations."""

    facts: Facts
    measurements: list[Measurement | None]
    """For each of the observations, if it takes effect."""
    has_messages: bool
    _table: Measurements
    """The same measurements, with the position of each one's observation as its `stay`."""
    _patient: np.ndarray
    """A number for each observation's patient."""

    def __len__(self) -> int:
        return len(self.measurements)

    def part(self, first: int, stop: int) -> Call:
        """These observations. The first part has all the other facts too."""
        others = self.facts if first == 0 else Facts(self.facts.clock)
        facts = dataclasses.replace(others, observations=self.facts.observations[first:stop])
        return dataclasses.replace(self, facts=facts, measurements=self.measurements[first:stop])

    def sample(self) -> Call:
        """With one observation of each patient and visit, which shows if a store refuses it."""
        chosen = {(who, each.visit): (who, each) for who, each in self.facts.observations}
        facts = dataclasses.replace(self.facts, observations=list(chosen.values()))
        return dataclasses.replace(self, facts=facts, measurements=[None] * len(chosen))

    def account_for(self, strays: list[int], schema: Schema, report: IngestReport) -> None:
        """Report what was used, given the positions of the observations that are in no stay."""
        rows = self._table
        outside = np.isin(rows.stay, strays) | (
            (rows.time < 0) & (self.facts.clock is Clock.ELAPSED)
        )
        report.leave_out(Reason.OUTSIDE_STAY, outside, rows.sensor, schema.names)
        valid_readings(rows.replace(stay=self._patient[rows.stay])[~outside], schema, report)


def read_call(
    data: Tables,
    schema: Schema,
    report: IngestReport,
    site: Site,
    *,
    stays: Table | None,
    patient: str | None,
    needs_patient: bool,
    line_by_line: bool,
    patient_of_stay: Callable[[str], str | None],
) -> Call:
    """Read the input of `Ward.run`. `patient_of_stay` knows the stays of earlier tables."""
    reader = Reader(schema, report, site, whole_input=False)
    parts, clock = reader.tables(data, skip=[stays], patient=patient, needs_patient=needs_patient)
    facts = reader.messages.facts
    has_messages = reader.messages.any_read
    table = reader.stays(stays)
    has_rows = any(map(len, parts))
    if not has_rows and not has_messages and not table:
        raise reader.nothing_in(data)
    reader.mapper.require_one_meaning(schema)
    require_known_targets(site, schema)

    listed = dict(zip(table.name, table.patient, strict=True)) if table and table.named else {}
    parts = [
        with_patients(p, lambda stay: listed.get(stay) or patient_of_stay(stay)) for p in parts
    ]
    if line_by_line:
        parts = list(map(_line_by_line, parts))
    from_messages = [reader.messages.observations()] if facts.observations or not parts else []
    rows = Observations.concatenate([*from_messages, *parts])
    converted = convert(rows, np.arange(len(rows)), schema, report, check_spelling=True)
    for part in parts:
        identifiers = object_column(list(map(Identifier, part.patient.categories)))
        facts.observations += zip(identifiers[part.patient.codes], part.as_list(), strict=True)
    if has_rows:
        facts.clock = clock
    if table:
        _add_stay_table(facts, table, reader.mapper, schema)

    measurements: list[Measurement | None] = [None] * len(rows)
    for position, measurement in zip(converted.stay.tolist(), converted.as_list(), strict=True):
        measurements[position] = measurement
    return Call(facts, measurements, has_messages, converted, rows.patient.codes)


def _line_by_line(rows: Observations) -> Observations:
    versions = zip(rows.version.tolist(), rows.line.tolist(), strict=True)
    first = int(rows.line.min(initial=0))
    numbered = [Version(dated=version.dated, arrival=line - first) for version, line in versions]
    return rows.replace(version=object_column(numbered))


def _add_stay_table(facts: Facts, table: StayTable, mapper: SensorMapper, schema: Schema) -> None:
    """Its stays take the place of the call's own movements, as they do for a whole file."""
    facts.clock = common_clock(f"The measurements and {table.source}", facts.clock, table.clock)
    patients = list(map(Identifier, table.patient))
    movements = table.movements()
    facts.movements = list(zip(patients, movements, strict=True))
    if table.static is None:
        return
    convert(table.static, table.static.time, schema, IngestReport(), check_spelling=True)
    for feature in table.static.as_list():
        stay = movements[feature.time]
        name = mapper.standard_name(feature.name)
        fact = Demographic(name, feature.value, feature.unit, stay.time, stay.visit)
        facts.demographics.append((patients[feature.time], fact))
