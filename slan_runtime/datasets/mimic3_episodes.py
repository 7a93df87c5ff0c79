"""The episode folders that the mimic3-benchmarks scripts write (Harutyunyan et al.)."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

import pandas as pd

from ..errors import SlanError
from ..readers.files import read_files
from ..readers.tables import column_parsing
from ..readers.tables.delimited import read_sheets
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet
from . import mimic3_variables as variables
from .adapter import Adapter

_SERIES = "*episode*_timeseries.csv"
_EPISODE = re.compile(r"(?:(\d+)[_/\\])?(episode\d+)")
_SPLITS = {"train": "train", "val": "validation", "test": "test"}


class Episodes(Adapter):
    """Reads a task's folder with its list files, or the folder of all subjects.

    In the folder of all subjects, the label is death in hospital.
    """

    _folder: Path | None = None

    @staticmethod
    def fills(folder: Path) -> bool:
        """Recognise a folder that has episodes' time series at most two levels down."""
        return any(any(folder.glob("*/" * depth + _SERIES)) for depth in range(3))

    def read(self, folder: Path) -> Iterator[Sheet]:
        """Yield the measurements of every time series under the folder."""
        self._folder = folder
        return self.measurements(self._sheets(sorted(folder.glob(f"**/{_SERIES}"))))

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Recognise a single time series by its columns, with the benchmarks' misspelling."""
        has_columns = {"Hours", "Glascow coma scale total"} <= set(sheet.frame)
        return has_columns and "patient" not in sheet.roles

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Turn time series into wide tables with the package's names, and numbers for words."""
        for sheet in sheets:
            frame = _identifiers(sheet.file) | {"elapsed": sheet.frame["Hours"].array}
            for sensor, variable in variables.definitions().variables.items():
                if variable.column in sheet.frame:
                    codes, cells = column_parsing.distinct(sheet, variable.column)
                    values = [variables.plain_value(sensor, cell) for cell in cells]
                    unit = next(iter(variable.items))
                    header = f"{sensor} ({unit})" if unit else sensor
                    frame[header] = column_parsing.categorical(codes, values)
            yield sheet.holding(pd.DataFrame(frame))

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Read the labels from the user's table, the list files or the episodes' own files."""
        if given is None:
            parts = self._folder_labels()
        elif _is_listfile(given):
            parts = [_listfile_labels(given)]
        else:
            return super().labels(given, rows)
        if not parts:
            return None
        sheet = Sheet.join(parts)
        if not (sheet.frame["split"] != "").all():
            sheet = sheet.holding(sheet.frame.drop(columns="split"))
        if len(sheet.others) == 1:
            self.require_expected(sheet.others[0])
        self.chosen = self.chosen or ",".join(sheet.others)
        table = super().labels(sheet, rows)
        assert table is not None
        table = replace(
            table, credit=variables.CREDIT, limits=variables.LIMITS, outliers=variables.OUTLIERS
        )
        if sheet.roles.keys() & {"end", "time"}:
            return table
        return replace(table, followed=variables.WINDOW)

    def _folder_labels(self) -> list[Sheet]:
        folder = self._folder
        if folder is None:
            return []
        for pattern in ("*_listfile.csv", "**/listfile.csv"):
            paths = sorted(folder.glob(pattern))
            listfiles = [sheet for path in paths for sheet in self._sheets([path])]
            if listfiles:
                return [_listfile_labels(sheet) for sheet in listfiles]
        episodes = self._sheets(sorted(folder.glob("**/episode*[0-9].csv")))
        return [_episode_labels(sheet) for sheet in episodes]

    def _sheets(self, paths: list[Path]) -> Iterator[Sheet]:
        return read_sheets(read_files(paths), self.site, self.report)


def _is_listfile(sheet: Sheet) -> bool:
    stays = sheet.frame.get("stay", pd.Series()).astype("str")
    return bool(stays.str.endswith("_timeseries.csv").any())


def _identifiers(files: pd.Categorical) -> dict[str, pd.Categorical]:
    """Take the patient and stay from names like 123_episode1_timeseries.csv or 123/episode1.csv."""
    patients = []
    stays = []
    for name in files.categories:
        matches = _EPISODE.findall(name)
        subject, episode = matches[-1] if matches else ("", "")
        patient = subject or PurePath(name).stem
        patients.append(patient)
        stays.append(f"{subject}_{episode}" if subject else patient)
    return {
        "patient": column_parsing.categorical(files.codes, patients),
        "stay": column_parsing.categorical(files.codes, stays),
    }


def _split(files: pd.Categorical, folders_up: int) -> pd.Categorical:
    """Take the split from a file's name, as in val_listfile.csv, or else from a folder above it."""
    splits = []
    for name in files.categories:
        path = PurePath("-", "-", name)  # so that even a bare name has two folders above it
        prefix, _, _ = path.name.partition("_")
        folder = path.parents[folders_up].name
        splits.append(_SPLITS.get(prefix) or _SPLITS.get(folder, ""))
    return column_parsing.categorical(files.codes, splits)


def _listfile_labels(sheet: Sheet) -> Sheet:
    """Turn a list file into an ordinary table of labels."""
    hourly = {"period_length", "y_true"} <= set(sheet.frame)
    is_length_of_stay = hourly and (column_parsing.values(sheet, "y_true")[0] % 1).any()
    if "stay" not in sheet.frame or is_length_of_stay:
        raise SlanError(
            f"{sheet.name}: of the benchmarks' tasks, mortality, decompensation and phenotyping "
            "are read, but not length of stay or multitask; give labels of your own with --labels."
        )
    if hourly:
        names = {"period_length": "time", "y_true": "decompensation"}
    else:
        names = {"period_length": "end", "y_true": "mortality"}
    labels = sheet.frame.rename(columns=names).rename(columns=lambda name: name.replace(",", ""))
    ids = _identifiers(column_parsing.words(sheet, "stay"))
    return sheet.holding(labels.assign(**ids, split=_split(sheet.file, folders_up=0)))


def _episode_labels(sheet: Sheet) -> Sheet:
    """Turn the files that describe episodes into an ordinary table of labels."""
    days = column_parsing.values(sheet, "Length of Stay")[0]
    labels = pd.DataFrame(_identifiers(sheet.file)).assign(
        split=_split(sheet.file, folders_up=1),
        mortality=sheet.frame["Mortality"].array,
        end=24 * days,
    )
    return sheet.holding(labels)
