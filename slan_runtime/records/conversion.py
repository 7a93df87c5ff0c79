"""The rule of `rules.values`, applied to whole columns of observations."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..clock import NEVER
from ..errors import SlanError
from ..facts import Revision
from ..ingest_report import IngestReport, Reason
from ..parallel import MANY_ROWS, parallel_map
from ..readers.tables.observations import Observations
from ..rules.sensor_mapping import refuse_near_miss
from ..rules.values import DOUBTS, OTHER_UNIT, Converter, find_converter, takes_effect
from ..schema.sensors import Schema
from ..timeline.measurements import Measurements

LARGEST_LOSS = 0.25
"""The share of a sensor's values in a cohort beyond which training and evaluation stop."""
_FEWEST_LOST = 10
_PROBLEMS = [None, Reason.MISSING, Reason.UNKNOWN_WORD, Reason.IMPOSSIBLE]
"""Why a value is NaN. An array holds each as its position here."""
_CODE = {problem: code for code, problem in enumerate(_PROBLEMS)}


class _Summary(NamedTuple):
    """What converting the rows of one name and unit showed."""

    conversion: str = ""
    changed: int = 0
    unclear: tuple[tuple[int, str], ...] = ()
    """The first row with each kind of unclear value, and the remedy."""


def convert(
    rows: Observations,
    stay: np.ndarray,
    schema: Schema,
    report: IngestReport,
    *,
    check_spelling: bool,
) -> Measurements:
    """The rows that take effect, each in its `stay`, with its time still on the source's clock."""
    columns = _ConvertedColumns(rows, schema, check_spelling)
    summaries = parallel_map(
        columns.fill_in, groups(rows.name, rows.unit), threaded=len(rows) > MANY_ROWS
    )
    for summary in summaries:
        report.converted += Counter({summary.conversion: summary.changed})

    known = columns.sensor >= 0
    is_impossible = columns.problem == _CODE[Reason.IMPOSSIBLE]
    effective = known & takes_effect(columns.value, rows.revision, is_impossible)
    _report_losses(rows, columns, effective, schema, report)
    for row, remedy in sorted(found for summary in summaries for found in summary.unclear):
        report.note(f"{rows.where(row)}: {remedy}")
    measurements = Measurements(
        stay, rows.time, columns.sensor, columns.value, rows.revision, rows.delay, rows.version
    )
    return measurements[effective]


class _ConvertedColumns:
    """Each row's input, value and problem. Threads fill in different rows at once."""

    def __init__(self, rows: Observations, schema: Schema, check_spelling: bool) -> None:
        self._rows = rows
        self._schema = schema
        self._check_spelling = check_spelling
        self.sensor = np.full(len(rows), -1, np.int32)
        self.value = np.full(len(rows), np.nan, np.float32)
        self.problem = np.zeros(len(rows), np.int8)

    def fill_in(self, group: np.ndarray) -> _Summary:
        """Convert these rows, which share one name and unit."""
        converter = self._converter(group)
        if converter is None:
            return _Summary()
        given = self._rows.number[group]
        with np.errstate(all="ignore"):
            values = converter.numbers(given)
        self.sensor[group] = converter.index
        self.value[group] = values
        self.problem[group[np.isnan(values)]] = _CODE[Reason.IMPOSSIBLE]

        unclear = []
        if converter.unit_problem and np.isinf(values).any():
            unclear.append((group[np.isinf(values).argmax()], converter.unit_problem))
        unclear += self._fill_in_texts(group[np.isnan(given)], converter)
        return _Summary(
            f"{converter.sensor.name} from {converter.stated_unit or 'the only unit that fits'}",
            int(np.count_nonzero(np.isfinite(values) & (values != given))),
            tuple(unclear),
        )

    def _fill_in_texts(self, rows: np.ndarray, converter: Converter) -> list[tuple[int, str]]:
        unclear = []
        for alike in groups(self._rows.text[rows]) if len(rows) else ():
            first = rows[alike[0]]
            converted = converter.text(self._rows.text[first])
            self.value[rows[alike]] = converted.value
            self.problem[rows[alike]] = _CODE.get(converted.problem, 0)
            if converted.detail:
                unclear.append((first, converted.detail))
        return unclear

    def _converter(self, group: np.ndarray) -> Converter | None:
        rows = self._rows
        first = group[0]
        converter = find_converter(self._schema, rows.name[first], rows.unit[first])
        if converter is None and self._check_spelling:
            try:
                refuse_near_miss(self._schema, rows.name[first])
            except SlanError as error:
                raise SlanError(f"{rows.where(first)}: {error}") from None
        if converter and not converter.sensor.static:
            untimed = group[rows.time[group] == NEVER]
            if len(untimed):
                raise SlanError(
                    f"{rows.where(untimed[0])}: the row has no time; fill it in or delete the row."
                )
        return converter


def _report_losses(
    rows: Observations,
    columns: _ConvertedColumns,
    effective: np.ndarray,
    schema: Schema,
    report: IngestReport,
) -> None:
    was_sent = rows.revision != Revision.RETRACTION
    report.read += int(np.count_nonzero(was_sent))
    unknown = (columns.sensor < 0) & was_sent
    report.leave_out(Reason.UNKNOWN_NAME, unknown, rows.name.codes, rows.name.categories.tolist())
    for code, problem in enumerate(_PROBLEMS):
        if problem:
            lost = (columns.problem == code) & ~effective
            report.leave_out(problem, lost, columns.sensor, schema.names)
            if problem is not Reason.MISSING:
                report.add_examples(problem, lost, rows.describe)

    in_other_unit = columns.value == OTHER_UNIT
    if in_other_unit.any():
        report.add_examples(Reason.OTHER_UNIT, in_other_unit, rows.describe)
        name = schema.names[columns.sensor[in_other_unit.argmax()]]
        report.note(
            f"If {name} is in another unit, state it in the data, or under [units] in the --site "
            "file."
        )


def refuse_heavy_losses(readings: Measurements, schema: Schema, report: IngestReport) -> None:
    """Refuse a cohort in which a sensor loses many values, since it is then being misread."""
    used_counts = np.bincount(readings.sensor, minlength=len(schema.inputs))
    for sensor, used in zip(schema.inputs, used_counts, strict=True):
        lost = sum(
            report.left_out.get(reason, Counter())[sensor.name]
            for reason in (Reason.UNKNOWN_WORD, Reason.IMPOSSIBLE, *DOUBTS.values())
        )
        only_marks_presence = len(set(sensor.categories.values())) == 1
        if lost < _FEWEST_LOST or lost <= LARGEST_LOSS * (lost + used) or only_marks_presence:
            continue
        takes = f"{sensor.valid_values()} {sensor.unit}".strip()
        problem = (
            f"{sensor.name} loses {lost:,} of its {lost + used:,} values as impossible or "
            f"unreadable; it takes {takes}. In the --site file, state its unit under [units] or "
            "its words under [categories], or add it to ignore."
        )
        notes = [note for note in report.notes if f": {sensor.name} " in note]
        raise SlanError(" ".join([problem, *notes]))


def groups(*keys: pd.Categorical) -> list[np.ndarray]:
    """The row numbers of each combination of the keys that occurs."""
    combinations = math.prod(len(key.categories) for key in keys)
    code = keys[0].codes.astype(np.min_scalar_type(combinations))  # NumPy sorts small types faster
    for key in keys[1:]:
        code = code * len(key.categories) + key.codes.astype(code.dtype)
    order = code.argsort(kind="stable")
    return np.split(order, np.flatnonzero(run_starts(code[order])))[1:]
