"""The tables of the eICU Collaborative Research Database, as whole stays with their outcomes."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import SlanError
from ..ingest_report import Reason, listing
from ..parsing.numbers import number, word
from ..parsing.vocabulary import MISSING
from ..readers.tables import column_parsing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet, constant
from ..schema.sensors import name_key
from .adapter import Adapter
from .published_tables import ColumnTypes, PublishedTable, find_tables, in_batches

_STAY_ID = "patientunitstayid"
_OTHER_ITEMS = "of items that are not read"
_OTHER_STAYS = "of stays that are left out or not in the patient table"

# Ids and minutes are read as floats too, since some copies write whole numbers as 3.0.
_NUMBER = pa.float64()
_TEXT = pa.string()
_CATEGORY = pa.dictionary(pa.int32(), pa.string())
_PATIENT_COLUMNS = {
    _STAY_ID: _NUMBER,
    "patienthealthsystemstayid": _NUMBER,
    "uniquepid": _TEXT,
    "age": _TEXT,
    "gender": _TEXT,
    "unittype": _TEXT,
    "admissionheight": _NUMBER,
    "admissionweight": _NUMBER,
    "unitdischargeoffset": _NUMBER,
    "unitdischargestatus": _TEXT,
    "hospitaldischargeoffset": _NUMBER,
    "hospitaldischargestatus": _TEXT,
}


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where a table keeps its measurements. A wide table has `columns`, a long one `sensors`."""

    time: str
    """The column of minutes from the admission to the unit until the measurement."""
    available: str = ""
    """The column of minutes until the value was entered, if there is one."""
    columns: dict[str, str] = {}
    """The sensor in each column."""
    label: tuple[str, ...] = ()
    """The columns that say what a row measures. Joined with "|", they are the row's label."""
    value: tuple[str, ...] = ()
    """The columns that may hold a row's value. The first with a number counts."""
    sensors: dict[str, tuple[str, ...]] = {}
    """The labels of each sensor."""
    excluded: tuple[str, ...] = ()
    """Labels that are not read, even if they match a sensor's."""
    negated: tuple[str, ...] = ()
    """Labels whose values have the opposite sign to their sensor's."""
    implied: tuple[str, ...] = ()
    """Yes-or-no sensors for which any value above zero means yes."""

    def column_types(self) -> ColumnTypes:
        """Return the columns to read from the table, with the type of each."""
        numbers = filter(None, (_STAY_ID, self.time, self.available, *self.columns))
        return dict.fromkeys(numbers, _NUMBER) | dict.fromkeys(self.label + self.value, _CATEGORY)


class Definitions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of eicu.toml."""

    number_suffix: str
    died: dict[str, float]
    ages: dict[str, float]
    genders: dict[str, str]
    unit_types: dict[str, str]
    units: dict[str, tuple[str, ...]]
    """The sensors that come in each unit."""
    tables: dict[str, Layout]


_DEFINITIONS = msgspec.toml.decode(
    (files(__package__) / "eicu.toml").read_bytes(), type=Definitions
)
_UNIT_OF = {sensor: unit for unit, sensors in _DEFINITIONS.units.items() for sensor in sensors}
_SENSORS = list(_UNIT_OF)
_NO_SENSOR = -1


class Eicu(Adapter):
    """Reads a folder of eICU tables. eicu.toml says where each sensor is charted."""

    TASKS: ClassVar = {"mortality": "death", "icu-mortality": "death"}
    CREDIT = "eICU Collaborative Research Database (Pollard et al.)"
    LIMITS = (
        "It comes from hospitals in the United States in 2014 and 2015; evaluate and calibrate "
        "the model on your own patients before use.",
        "Its monitors give a value every five minutes, which no one has checked for artefacts.",
    )
    _tables: Mapping[str, PublishedTable] = {}
    _patients: pd.DataFrame
    """The rows of the patient table that are used, indexed by line."""

    @staticmethod
    def fills(folder: Path) -> bool:
        """Recognise the tables by name and, since lab.csv is a common one, by the stay column."""
        tables = find_tables(folder, "eICU")
        measured = [name for name in map(str.lower, _DEFINITIONS.tables) if name in tables]
        if not measured:
            return False
        return any(_has_stay_id(tables[name]) for name in ("patient", *measured) if name in tables)

    def read(self, folder: Path) -> Iterator[Sheet]:
        """Read each table a block at a time, keeping only known sensors' values within a stay."""
        if self._tables:
            raise SlanError(f"{folder} is a second folder of eICU tables; give one at a time.")
        self._tables = find_tables(folder, "eICU")
        if "patient" not in self._tables:
            raise SlanError(f"{folder} has eICU tables but no patient.csv; put it beside them.")
        self._patients = self._read_patients(self._tables["patient"])
        absent = [name for name in _DEFINITIONS.tables if name.lower() not in self._tables]
        if absent:
            self.report.note(f"{folder} is read without the eICU tables {listing(absent)}.")
        for name, layout in _DEFINITIONS.tables.items():
            if table := self._tables.get(name.lower()):
                for readings in in_batches(self._readings(table, layout)):
                    yield self._measurements(readings, table)

    def stays(self, given: Sheet | None) -> Sheet:
        """Each stay's end, and what was known of the patient at admission."""
        if given is not None:
            return given
        patients = self._patients
        exact_age = pd.to_numeric(patients["age"], errors="coerce")
        return self._sheet_of_stays(
            {
                "end (min)": patients["unitdischargeoffset"],
                "Age": exact_age.fillna(_translated(patients["age"], _DEFINITIONS.ages)),
                "Gender": _translated(patients["gender"], _DEFINITIONS.genders),
                "ICUType": _translated(patients["unittype"], _DEFINITIONS.unit_types),
                "Height (cm)": patients["admissionheight"],
                "Weight (kg)": patients["admissionweight"],
            }
        )

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Whether and when each stay's patient died, with the risk that APACHE IVa gave."""
        if given is not None:
            return super().labels(given, rows)
        patients = self._patients
        if self.task == "icu-mortality":
            died = patients["died_in_unit"]
            prediction = "predictedicumortality"
        else:
            died = patients["died_in_hospital"]
            prediction = "predictedhospitalmortality"
        last_minute = patients["unitdischargeoffset"].where(
            patients["died_in_unit"] == 1, patients["hospitaldischargeoffset"]
        )
        columns = {"death": died, "event time (min)": last_minute.where(died == 1)}
        if results := self._tables.get("apachepatientresult"):
            columns["APACHE IVa"] = patients[_STAY_ID].map(_apache_risks(results, prediction))
        return self.published_labels(self._sheet_of_stays(columns))

    def _read_patients(self, table: PublishedTable) -> pd.DataFrame:
        """The stays that have a length, with the columns died_in_unit and died_in_hospital."""
        patients = table.whole(_PATIENT_COLUMNS).drop_duplicates()
        _require_filled(table, patients[_STAY_ID])
        _require_filled(table, patients["uniquepid"].str.strip().replace("", None))
        repeated = patients[_STAY_ID].duplicated()
        if repeated.any():
            raise SlanError(
                f"{table.path}, line {repeated.idxmax()}: an earlier row has the same {_STAY_ID}; "
                "keep one."
            )

        in_unit = _died(table, patients["unitdischargestatus"])
        in_hospital = _died(table, patients["hospitaldischargestatus"])
        # A few who died in a unit are listed as leaving the hospital alive, in all of their stays.
        admission = patients["patienthealthsystemstayid"]
        in_any_unit = (in_unit == 1) | admission.isin(admission[in_unit == 1].dropna())
        patients["died_in_unit"] = in_unit
        patients["died_in_hospital"] = in_hospital.mask(in_any_unit, 1)

        has_length = patients["unitdischargeoffset"] > 0
        if not has_length.any():
            raise SlanError(f"{table.path} has no stay that ends after it starts; copy it again.")
        if not has_length.all():
            self.report.note(
                f"{(~has_length).sum():,} stays of {table.path} are left out, as their "
                "unitdischargeoffset is not above 0."
            )
        return patients[has_length]

    def _readings(self, table: PublishedTable, layout: Layout) -> Iterator[pd.DataFrame]:
        """Yield each block's wanted values, indexed by line, and account for all the others.

        `stay` is a position in `_patients`, `sensor` one in `_SENSORS`, and times are minutes.
        """
        stay_ids = pd.Index(self._patients[_STAY_ID])
        ends = self._patients["unitdischargeoffset"].to_numpy()
        find_values = _wide_values if layout.columns else _long_values
        for first_line, batch in table.blocks(layout.column_types()):
            block = batch.to_pandas().set_axis(pd.RangeIndex(first_line, first_line + len(batch)))
            row, sensor, value = find_values(block, layout)
            values_in_row = np.bincount(row, minlength=len(block))
            self._leave_out(_OTHER_ITEMS, table, values_in_row == 0)
            _require_filled(table, block[layout.time][values_in_row > 0])

            stay = stay_ids.get_indexer(pd.Index(block[_STAY_ID]))[row]
            time = block[layout.time].to_numpy()[row]
            known = stay >= 0
            self._leave_out(_OTHER_STAYS, table, ~known)
            outside = known & ((time < 0) | (time >= ends[stay]))
            self.report.read += int(outside.sum())
            self.report.leave_out(Reason.OUTSIDE_STAY, outside, sensor, _SENSORS)

            readings = {"stay": stay, "time": time, "sensor": sensor, "value": value}
            if layout.available:
                readings["available"] = block[layout.available].to_numpy()[row]
            yield pd.DataFrame(readings, index=first_line + row)[known & ~outside]

    def _leave_out(self, reason: str, table: PublishedTable, marked: np.ndarray) -> None:
        if count := int(marked.sum()):
            self.report.read += count
            self.report.left_out[reason][table.path.name] += count

    def _measurements(self, readings: pd.DataFrame, table: PublishedTable) -> Sheet:
        """Turn `_readings` into an ordinary long table."""
        stay, positions = pd.factorize(readings["stay"])
        patients = self._patients.iloc[positions]
        sensor, numbers = pd.factorize(readings["sensor"])
        names = [_SENSORS[index] for index in numbers]
        columns = {
            "patient": column_parsing.categorical(stay, patients["uniquepid"].tolist()),
            "stay": column_parsing.categorical(
                stay, [word(id_) for id_ in patients[_STAY_ID].tolist()]
            ),
            "elapsed (min)": readings["time"].array,
            "sensor": column_parsing.categorical(sensor, names),
            "value": readings["value"].array,
            "unit": column_parsing.categorical(sensor, [_UNIT_OF[name] for name in names]),
        }
        if "available" in readings:
            columns["available (min)"] = readings["available"].array
        return self._sheet(pd.DataFrame(columns), table, readings.index)

    def _sheet_of_stays(self, columns: Mapping[str, pd.Series]) -> Sheet:
        """A row for each stay, with its patient, its id and these columns."""
        patients = self._patients
        frame = pd.DataFrame({"patient": patients["uniquepid"], "stay": patients[_STAY_ID]})
        frame = frame.assign(**columns).reset_index(drop=True)
        return self._sheet(frame, self._tables["patient"], patients.index)

    def _sheet(self, frame: pd.DataFrame, table: PublishedTable, lines: pd.Index) -> Sheet:
        file = constant(str(table.path), len(frame))
        return Sheet(frame, file, lines.to_numpy(np.int32), self.site)


class _Values(NamedTuple):
    """The values in a block of a table. The arrays are equally long."""

    row: np.ndarray
    sensor: np.ndarray
    """A position in `_SENSORS`."""
    value: np.ndarray


def _wide_values(block: pd.DataFrame, layout: Layout) -> _Values:
    """The row, sensor and value of each filled cell in a table with a column per sensor."""
    grid = block[list(layout.columns)].to_numpy()
    row, column = np.nonzero(~np.isnan(grid))
    sensors = np.array([_SENSORS.index(name) for name in layout.columns.values()])
    return _Values(row, sensors[column], grid[row, column])


def _long_values(block: pd.DataFrame, layout: Layout) -> _Values:
    """The row, sensor and value of each row whose label is a sensor's. A remark's value is NaN."""
    codes, parts = column_parsing.combinations(
        *(pd.Categorical(block[name]) for name in layout.label)
    )
    labels = ["|".join(map(str.strip, label)) for label in parts]
    sensor = np.array([_sensor_of(label, layout) for label in labels])[codes]
    row = np.flatnonzero(sensor != _NO_SENSOR)
    sensor = sensor[row]

    value = np.full(len(row), np.nan)
    for column in layout.value:
        gaps = np.isnan(value)
        value[gaps] = _numbers(block[column].iloc[row[gaps]])
    negated = np.array([_matches(label, layout.negated) for label in labels])[codes[row]]
    value[negated] *= -1
    implied = np.isin(sensor, [_SENSORS.index(name) for name in layout.implied])
    value[implied] = np.where(value[implied] > 0, 1, np.nan)
    return _Values(row, sensor, value)


def _sensor_of(label: str, layout: Layout) -> int:
    """The position in `_SENSORS` of the sensor that has this label, or `_NO_SENSOR`."""
    if not _matches(label, layout.excluded):
        for name, patterns in layout.sensors.items():
            if _matches(label, patterns):
                return _SENSORS.index(name)
    return _NO_SENSOR


@functools.lru_cache(maxsize=1 << 16)
def _matches(label: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(label.lower(), pattern.lower()) for pattern in patterns)


def _numbers(texts: pd.Series) -> np.ndarray:
    """The number in each cell, or NaN. Each distinct cell is parsed once."""
    codes, distinct = pd.factorize(texts)
    bare = [re.sub(_DEFINITIONS.number_suffix, "", text.strip()) for text in distinct]
    return np.array([number(text)[0] for text in bare], float)[codes]


def _translated(words: pd.Series, meanings: Mapping[str, object]) -> pd.Series:
    """The meaning of each word, whatever its case and spacing, or NaN if it has none."""
    return words.map(name_key).map({name_key(key): meaning for key, meaning in meanings.items()})


def _died(table: PublishedTable, status: pd.Series) -> pd.Series:
    """1, 0 or NaN for each discharge status. A strange word is refused, as it may hide a death."""
    died = _translated(status, _DEFINITIONS.died).astype(float)
    strange = status[died.isna() & ~status.map(name_key).isin(MISSING)]
    if len(strange):
        raise SlanError(
            f"{table.path}, line {strange.index[0]}: {strange.iloc[0]!r} is no {status.name}; "
            f"leave it empty or use one of: {listing(_DEFINITIONS.died)}."
        )
    return died


def _apache_risks(table: PublishedTable, column: str) -> pd.Series:
    """APACHE IVa's predictions by stay id. The table also has version IV, and −1 for unknown."""
    results = table.whole({_STAY_ID: _NUMBER, "apacheversion": _TEXT, column: _NUMBER})
    known = results[(results["apacheversion"].map(name_key) == "iva") & (results[column] >= 0)]
    return known.groupby(_STAY_ID)[column].first()


def _has_stay_id(table: PublishedTable) -> bool:
    with contextlib.suppress(SlanError):  # A damaged table is reported when it is read.
        return _STAY_ID in table.header()
    return False


def _require_filled(table: PublishedTable, column: pd.Series) -> None:
    """Refuse an empty cell in a column that is indexed by line."""
    if column.hasnans:
        raise SlanError(
            f"{table.path}, line {column.isna().idxmax()}: the row has no {column.name}; "
            "fill it in or delete the row."
        )
