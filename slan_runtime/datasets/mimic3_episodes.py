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
    """A task's folder with its list files, or the folder of all subjects, whose label is death."""

    _folder: Path | None = None

    @staticmethod
    def fills(folder: Path) -> bool:
        return any(any(folder.glob("*/" * depth + _SERIES)) for depth in range(3))

    def read(self, folder: Path) -> Iterator[Sheet]:
        self._folder = folder
        return self.measurements(self._sheets(folder, f"**/{_SERIES}"))

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        return {"Hours", "Glascow coma scale total"} <= set(
            sheet.frame
        ) and "patient" not in sheet.roles

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        for sheet in sheets:
            frame = _whose(sheet.file) | {"elapsed": sheet.frame["Hours"].array}
            for sensor, variable in variables.definitions()["variables"].items():
                if variable["column"] in sheet.frame:
                    codes, found = column_parsing.distinct(sheet, variable["column"])
                    unit = next(iter(variable["items"]))
                    frame[f"{sensor} ({unit})" if unit else sensor] = column_parsing.categorical(
                        codes, [variables.value(sensor, cell) for cell in found]
                    )
            yield sheet.holding(pd.DataFrame(frame))

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        if given is not None:
            named = (
                given.frame.get("stay", pd.Series()).astype("str").str.endswith("_timeseries.csv")
            )
            if not named.any():
                return super().labels(given, rows)
            lists = [given]
        elif self._folder:
            lists = [*self._sheets(self._folder, "*_listfile.csv", apart=True)]
            lists = lists or [*self._sheets(self._folder, "**/listfile.csv", apart=True)]
        else:
            return None
        parts = [*map(_listed, lists)] or [*map(_described, self._episodes())]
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
        return (
            table
            if sheet.roles.keys() & {"end", "time"}
            else replace(table, followed=variables.WINDOW)
        )

    def _sheets(self, folder: Path, pattern: str, *, apart: bool = False) -> Iterator[Sheet]:
        paths = sorted(folder.glob(pattern))
        for group in [[path] for path in paths] if apart else [paths]:
            yield from read_sheets(read_files(group), self.site, self.report)

    def _episodes(self) -> Iterator[Sheet]:
        assert self._folder
        return self._sheets(self._folder, "**/episode*[0-9].csv")


def _whose(files: pd.Categorical) -> dict[str, pd.Categorical]:
    """From names such as 123_episode1_timeseries.csv and 123/episode1.csv."""
    patients, stays = [], []
    for name in files.categories:
        subject, episode = (_EPISODE.findall(name) or [("", "")])[-1]
        patients.append(subject or PurePath(name).stem)
        stays.append(f"{subject}_{episode}" if subject else patients[-1])
    return {
        "patient": column_parsing.categorical(files.codes, patients),
        "stay": column_parsing.categorical(files.codes, stays),
    }


def _split(files: pd.Categorical, folders_up: int) -> pd.Categorical:
    """From a file's own name, as in val_listfile.csv, or else that of a folder above it."""
    paths = [PurePath("-", "-", name) for name in files.categories]
    words = [(path.name.partition("_")[0], path.parents[folders_up].name) for path in paths]
    return column_parsing.categorical(
        files.codes, [_SPLITS.get(a, _SPLITS.get(b, "")) for a, b in words]
    )


def _listed(sheet: Sheet) -> Sheet:
    hourly = {"period_length", "y_true"} <= set(sheet.frame)
    if "stay" not in sheet.frame or (
        hourly and (column_parsing.values(sheet, "y_true")[0] % 1).any()
    ):
        raise SlanError(
            f"{sheet.name}: of the benchmarks' tasks, mortality, decompensation and phenotyping "
            "are read, but not length of stay or multitask; give labels of your own with --labels."
        )
    roles = ("time", "decompensation") if hourly else ("end", "mortality")
    labels = sheet.frame.rename(columns=dict(zip(("period_length", "y_true"), roles, strict=True)))
    labels = labels.rename(columns=lambda name: name.replace(",", ""))
    names = _whose(column_parsing.words(sheet, "stay")) | {"split": _split(sheet.file, 0)}
    return sheet.holding(labels.assign(**names))


def _described(sheet: Sheet) -> Sheet:
    frame = _whose(sheet.file) | {
        "split": _split(sheet.file, 1),
        "mortality": sheet.frame["Mortality"].array,
    }
    return sheet.holding(
        pd.DataFrame(frame).assign(end=24 * column_parsing.values(sheet, "Length of Stay")[0])
    )
