"""MIMIC-III's own tables as the benchmarks' 17 variables over the first 48 hours."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from ..clock import HOUR
from ..errors import SlanError
from ..readers.tables import column_parsing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet, constant
from . import mimic3_variables as variables
from .adapter import Adapter
from .published_tables import ColumnTypes, PublishedTable, find_tables, in_batches

_NEEDED_TABLES = ("ICUSTAYS", "ADMISSIONS", "PATIENTS", "CHARTEVENTS")
_DATE_COLUMNS = ("intime", "outtime", "dob", "deathtime", "charttime", "storetime")
_INTEGER_COLUMNS = (
    "subject_id",
    "hadm_id",
    "icustay_id",
    "itemid",
    "error",
    "hospital_expire_flag",
)
_EVENT_COLUMNS = {
    "CHARTEVENTS": ("hadm_id", "itemid", "charttime", "value", "storetime", "error"),
    "LABEVENTS": ("hadm_id", "itemid", "charttime", "value"),
}
_UNUSED = "of other items, stays or hours than the task's"


class Mimic3(Adapter):
    """Reads a folder of MIMIC-III tables, and selects the stays as the benchmarks do."""

    CREDIT = variables.CREDIT
    LIMITS = variables.LIMITS

    @property
    def TASKS(self) -> dict[str, str]:  # type: ignore[override]
        """Each task's label columns. It is a property so that mimic3.toml loads only when used."""
        return {"mortality": "death", "icd9-groups": ",".join(variables.definitions().groups)}

    @staticmethod
    def fills(folder: Path) -> bool:
        """Recognise the database by the names of its tables."""
        return _tables(folder).keys() >= set(_NEEDED_TABLES)

    def read(self, folder: Path) -> Iterator[Sheet]:
        """Read the events a block at a time, keeping only those that the task uses."""
        self._files = _tables(folder)
        self._cohort = self._choose_stays(folder)
        for name, columns in _EVENT_COLUMNS.items():
            if table := self._files.get(name):
                for events in in_batches(self._blocks(table, columns)):
                    yield self._measurements(events, str(table.path))

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Label each stay with death in hospital, or with its groups of diagnoses."""
        if given is not None:
            return super().labels(given, rows)
        stays = self._cohort
        frame = pd.DataFrame({"patient": stays["subject_id"], "stay": stays["icustay_id"]})
        frame["event_time"] = _hours(stays["deathtime"] - stays["intime"])
        if self.task == "mortality":
            frame["death"] = stays["hospital_expire_flag"]
        elif "DIAGNOSES_ICD" not in self._files:
            raise SlanError("The task icd9-groups needs DIAGNOSES_ICD beside the other tables.")
        else:
            codes = _read_columns(self._files["DIAGNOSES_ICD"], "hadm_id", "icd9_code").dropna()
            for name, (first, last) in variables.definitions().groups.items():
                in_group = codes["icd9_code"].str[:3].between(first, last)
                frame[name] = in_group.groupby(codes["hadm_id"]).any().astype(float)
        source = self._files["ADMISSIONS"].path
        table = self.published_labels(self.table(frame.reset_index(drop=True), source))
        return replace(table, followed=variables.WINDOW, outliers=variables.OUTLIERS)

    def _choose_stays(self, folder: Path) -> pd.DataFrame:
        """Select the ICU stays that the benchmarks use, indexed by hospital admission."""
        files = self._files
        places = ("first_careunit", "last_careunit", "first_wardid", "last_wardid")
        ids = ("subject_id", "hadm_id", "icustay_id")
        stays = (
            _read_columns(files["ICUSTAYS"], *ids, "intime", "outtime", *places)
            .merge(_read_columns(files["PATIENTS"], "subject_id", "dob"))
            .merge(
                _read_columns(files["ADMISSIONS"], "hadm_id", "deathtime", "hospital_expire_flag")
            )
        )
        chosen = stays[
            ~stays["hadm_id"].duplicated(keep=False)
            & (stays["first_careunit"] == stays["last_careunit"])
            & (stays["first_wardid"] == stays["last_wardid"])
            & (stays["dob"] + pd.DateOffset(years=18) <= stays["intime"])
            & (_hours(stays["outtime"] - stays["intime"]) >= variables.WINDOW / HOUR)
        ]
        self.report.note(
            f"{folder} is read as the MIMIC-III benchmark: 17 variables over the first 48 h of the "
            f"{len(chosen):,} of {len(stays):,} ICU stays that are an adult's only one of the "
            "admission, in one unit, and last that long. For other items, name the files."
        )
        return chosen.set_index("hadm_id")

    def _blocks(self, table: PublishedTable, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Each block's wanted rows, with their hours since admission, indexed by line."""
        items = pa.array(_items().index)
        for line, block in table.blocks(_types(columns)):
            wanted = pa.compute.indices_nonzero(pa.compute.is_in(block["itemid"], items))
            frame = block.take(wanted).to_pandas().set_axis(line + wanted.to_numpy())
            start = self._cohort["intime"].reindex(frame["hadm_id"]).to_numpy()
            for column in frame.columns.intersection(_DATE_COLUMNS):
                frame[column] = _hours(frame[column] - start)
            frame = frame[frame["charttime"].between(0, variables.WINDOW / HOUR)]
            self.report.read += len(block) - len(frame)
            self.report.left_out[_UNUSED][table.path.name] += len(block) - len(frame)
            yield frame

    def _measurements(self, events: pd.DataFrame, name: str) -> Sheet:
        """Turn events from `_blocks` into an ordinary long table."""
        stays = self._cohort.loc[events["hadm_id"]]
        items = _items().loc[events["itemid"]]
        sensor = items["sensor"].astype("category").array
        cells = events["value"].fillna("").astype("category").array
        codes, pairs = column_parsing.combinations(sensor, cells)
        values = [variables.plain_value(*pair) for pair in pairs]
        frame = {
            "patient": stays["subject_id"].array,
            "stay": stays["icustay_id"].array,
            "elapsed (h)": events["charttime"].array,
            "sensor": sensor,
            "value": column_parsing.categorical(codes, values),
            "unit": items["unit"].astype("category").array,
        }
        if "storetime" in events:
            frame |= {"available (h)": events["storetime"].array, "error": events["error"].array}
        line = events.index.to_numpy(np.int32)
        return Sheet(pd.DataFrame(frame), constant(name, len(events)), line, self.site)


def _hours(span: pd.Series) -> pd.Series:
    return span.dt.total_seconds() / 3600


def _tables(folder: Path) -> dict[str, PublishedTable]:
    return {name.upper(): table for name, table in find_tables(folder, "MIMIC-III").items()}


def _items() -> pd.DataFrame:
    """The sensor and unit of each ITEMID."""
    rows = {
        item: (sensor, unit)
        for sensor, variable in variables.definitions().variables.items()
        for unit, items in variable.items.items()
        for item in items
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["sensor", "unit"])


def _read_columns(table: PublishedTable, *columns: str) -> pd.DataFrame:
    return table.whole(_types(columns))


def _types(columns: Sequence[str]) -> ColumnTypes:
    kinds = dict.fromkeys(_DATE_COLUMNS, pa.timestamp("s")) | dict.fromkeys(
        _INTEGER_COLUMNS, pa.int64()
    )
    return {column: kinds.get(column, pa.string()) for column in columns}
