"""The Medical Event Data Standard, version 0.4."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ..clock import HOUR, Clock
from ..errors import SlanError
from ..parsing.vocabulary import RECORDED
from ..readers.files import read_files
from ..readers.tables import column_parsing
from ..readers.tables.delimited import read_sheets
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations, identifiers
from ..readers.tables.sheets import Sheet
from .adapter import Adapter

_BIRTH = "MEDS_BIRTH"
_SPLITS = Path("metadata", "subject_splits.parquet")
_YEAR = 365.25 * 24 * HOUR


class Meds(Adapter):
    """Reads MEDS events. MEDS has no stays, so the site file may name events that bound them."""

    _subjects: tuple[pd.DataFrame, ...] = ()
    _stays: tuple[pd.DataFrame, ...] = ()
    _splits: Sheet | None = None

    @staticmethod
    def fills(folder: Path) -> bool:
        """Recognise a MEDS root by its metadata folder and its Parquet shards."""
        return (folder / "metadata").is_dir() and any(folder.glob("data/**/*.parquet"))

    def read(self, folder: Path) -> Iterator[Sheet]:
        """Yield the timed events of each shard."""
        if (folder / _SPLITS).exists():
            self._splits = next(self._sheets(folder / _SPLITS))
        for shard in self._sheets(folder / "data"):
            if not {"subject_id", "time", "code"} <= set(shard.frame):
                raise SlanError(f"{shard.name}: MEDS data needs subject_id, time and code.")
            yield self._events(shard)

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Recognise a single shard by its columns."""
        has_columns = {"subject_id", "time", "code", "numeric_value"} <= set(sheet.frame)
        return has_columns and sheet.name.endswith(".parquet")

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Yield the timed events of each shard."""
        return map(self._events, sheets)

    def stays(self, given: Sheet | None) -> Sheet:
        """Return the stays, with each subject's static features and age at the start."""
        sheet = self.table(pd.concat(self._stays), "The MEDS stays") if given is None else given
        if not len(sheet):
            raise SlanError("No event starts a stay; correct [stays] in the --site file.")
        facts = pd.concat(self._subjects).reindex(np.asarray(identifiers(sheet)[0]))
        birth = facts.pop(_BIRTH)
        start, clock = column_parsing.times(sheet, "start")
        if clock not in (None, Clock.ELAPSED) and birth.notna().any():
            born = (birth - pd.Timestamp(0)) / pd.Timedelta(milliseconds=1)
            facts["Age"] = (start - born) // _YEAR
        new = facts[facts.columns.difference(sheet.frame.columns)].set_axis(sheet.frame.index)
        return sheet.holding(pd.concat([sheet.frame, new], axis=1))

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Read the user's labels, and add the data set's splits if they state none."""
        if given is not None:
            given = given.holding(given.frame.dropna(axis=1, how="all"))
            if self._splits is not None and "split" not in given.roles:
                splits = self._splits.frame["split"].set_axis(identifiers(self._splits)[0])
                split = splits.reindex(np.asarray(identifiers(given)[0])).to_numpy()
                given = given.holding(given.frame.assign(split=split))
        return super().labels(given, rows)

    def _sheets(self, path: Path) -> Iterator[Sheet]:
        return read_sheets(read_files([path]), self.site, self.report)

    def _events(self, shard: Sheet) -> Sheet:
        """Return a shard's timed events, and keep its static features, births and stays."""
        given = shard.frame.reindex(columns=["time", "code", "numeric_value", "text_value", "unit"])
        frame = given.assign(patient=identifiers(shard)[0])
        if frame["time"].dtype.kind != "M":
            raise SlanError(f"{shard.name}: in MEDS data, the column time holds timestamps.")
        text = frame["text_value"].astype("category")
        has_no_value = frame["numeric_value"].isna() & text.isna()
        is_birth = (frame["code"] == _BIRTH).to_numpy()
        is_timeless = frame["time"].isna().to_numpy()
        births = frame[is_birth].groupby("patient", observed=True)["time"].min().rename(_BIRTH)
        features = _static_features(frame[is_timeless & ~is_birth])
        self._subjects += (pd.concat([features, births], axis=1),)

        text = text.cat.set_categories([*{*text.cat.categories, RECORDED}])
        frame = frame.assign(text_value=text.mask(has_no_value, RECORDED))
        timed = shard.holding(frame)[~is_timeless & ~is_birth]
        self._stays += (self._find_stays(timed.frame),)
        return timed

    def _find_stays(self, events: pd.DataFrame) -> pd.DataFrame:
        """Pair the events that start and end stays. Without such events, a subject has one stay.

        What follows the first // of a starting code, such as the unit, is a static feature.
        """
        bounds = self.site.stays
        if not bounds:
            first = events.groupby("patient", observed=True)["time"].min()
            return first.rename("start").reset_index().astype({"patient": "str"})

        def events_with(code: str) -> pd.DataFrame:
            chosen = events[events["code"].str.startswith(f"{code}//") | (events["code"] == code)]
            return chosen.astype({"patient": "str", "code": "str"}).sort_values("time")

        starts = events_with(bounds.start).drop_duplicates(["patient", "time"])
        detail = {bounds.start: starts["code"].str.slice(len(f"{bounds.start}//"))}
        stays = pd.merge_asof(
            starts[["patient"]].assign(start=starts["time"], **detail),
            events_with(bounds.end)[["patient", "time"]].rename(columns={"time": "end"}),
            left_on="start",
            right_on="end",
            by="patient",
            direction="forward",
            allow_exact_matches=False,
        )
        following = stays.groupby("patient")["start"].shift(-1)
        return stays.assign(end=stays["end"].mask(stays["end"] > following, following))


def _static_features(timeless: pd.DataFrame) -> pd.DataFrame:
    """Pivot events without a time into a column per name: GENDER//F is the GENDER F.

    A subject who has two different values for a name gets neither.
    """
    rows = set()
    events = timeless[["patient", "code", "numeric_value", "text_value"]]
    for patient, code, number, text in events.itertuples(index=False):
        name = code
        value = number if pd.notna(number) else text
        if pd.isna(value):
            name, _, value = code.partition("//")
        rows.add((patient, name, RECORDED if value == "" else str(value)))
    facts = pd.DataFrame(sorted(rows), columns=["patient", "name", "value"])
    unambiguous = facts.drop_duplicates(["patient", "name"], keep=False)
    return unambiguous.pivot(index="patient", columns="name", values="value")
