"""PhysioNet/CinC Challenge 2019 (Reyna et al.): a file per stay, a row and a label per hour."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import ClassVar

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..readers.tables import column_parsing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet
from ..schema.sensors import icu_schema
from .adapter import Adapter

_LABEL = "SepsisLabel"
_HOUR = "ICULOS"
_STATIC = ("Age", "Gender", "Unit1", "Unit2", "HospAdmTime")
_RENAMED = {"O2Sat": "SpO2"}
_LEAD = 6
"""Hours by which the label precedes the onset of sepsis."""


class PhysioNet2019(Adapter):
    """Reads the challenge's .psv files. A file's name is its patient's identifier."""

    TASKS: ClassVar = {"sepsis": _LABEL}
    CREDIT = "PhysioNet/CinC Challenge 2019 (Reyna et al.)"
    LIMITS = (
        "Its label is sepsis from six hours before the onset on.",
        "The challenge cut most records without sepsis at about 60 h, so a long stay (ICULOS) "
        "predicts sepsis there as it would on no real ward.",
    )
    _label_sheets: tuple[Sheet, ...] = ()

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Recognise the challenge's files by their columns."""
        columns = set(sheet.frame)
        return {_HOUR, *_STATIC} <= columns and not sheet.roles.keys() & {"patient", "time"}

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Yield wide tables without the label, which is kept for `labels`."""
        for sheet in sheets:
            stems = [PurePath(name.removesuffix(".gz")).stem for name in sheet.file.categories]
            patient = column_parsing.categorical(sheet.file.codes, stems)
            frame = {"patient": patient, "elapsed": sheet.frame[_HOUR].array}
            if _LABEL in sheet.frame:
                labels = pd.DataFrame(frame | {_LABEL: sheet.frame[_LABEL].array})
                self._label_sheets += (sheet.holding(labels),)
            is_first_row = run_starts(sheet.file.codes)
            for name in sheet.frame.columns.drop(_LABEL, errors="ignore"):
                column = sheet.frame[name]
                frame[_with_unit(name)] = (
                    column.where(is_first_row) if name in _STATIC else column
                ).array
            yield sheet.holding(pd.DataFrame(frame))

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Return each hour's label, with its utility and whether the onset is near."""
        if given is not None or not self._label_sheets:
            return super().labels(given, rows)
        table = self.published_labels(Sheet.join(self._label_sheets))
        hour = column_parsing.values(table.sheet, "elapsed")[0]
        positive_hour = pd.Series(np.where(table.value[:, 0] == 1, hour, np.inf))
        onset = positive_hour.groupby(table.patient.codes).transform("min").to_numpy() + _LEAD
        onset_within = np.stack([onset - hour <= hours for hours in (0, 12, 24, 48)], 1)
        return replace(table, gain=gain(hour - onset), auxiliary=onset_within.astype(np.float32))


def gain(since_onset: np.ndarray) -> np.ndarray:
    """Return the challenge's utility of warning minus that of silence, by hours since the onset."""
    warning = np.maximum(np.interp(since_onset, [-18, -_LEAD, 3], [-1, 1, 0]), -0.05)
    silence = np.interp(since_onset, [-_LEAD, 3], [0, -2])
    return np.where(since_onset <= 3, warning - silence, 0)


def _with_unit(column: str) -> str:
    """Add the sensor's unit to a column's name, so that no other unit is ever suspected."""
    name = _RENAMED.get(column, column)
    found = icu_schema().find(name)
    unit = icu_schema().inputs[found[0]].unit if found else ""
    return f"{name} ({unit})" if unit else name
