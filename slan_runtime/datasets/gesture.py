"""Gesture Phase Segmentation (Madeo, Wagner and Peres), cut into short series of one phase each."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import ClassVar

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..clock import HOUR
from ..readers.tables import column_parsing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet
from .adapter import Adapter
from .informative_gaps import CORRELATIONS, informative_gaps

_FEATURES = [str(number) for number in range(1, 33)]
_PHASES = {"D": "rest", "P": "preparation", "S": "stroke", "H": "hold", "R": "retraction"}
_SHORTEST, _LONGEST = 8, 30
"""Frames. A longer phase is cut into pieces, which are one patient's stays and share a split."""
_WITH_GAPS = {f"phase-gaps-{correlation:g}": correlation for correlation in CORRELATIONS}


class Gesture(Adapter):
    TASKS: ClassVar = dict.fromkeys(["phase", *_WITH_GAPS], "phase")
    CREDIT = "Gesture Phase Segmentation (Madeo, Wagner and Peres), UCI Machine Learning Repository"
    LIMITS = ("It is about gestures, not patients, and an hour stands for one video frame.",)
    _pieces: Sheet | None = None

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        columns = list(sheet.frame)
        return columns == [*_FEATURES, "Phase"] or (columns[0], columns[-1]) == ("lhx", "phase")

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """The velocities and accelerations of the processed files."""
        processed = [sheet for sheet in sheets if "Phase" in sheet.frame]
        self.report.note("Of the gesture files, only the processed ones (_va3) are read.")
        if not processed:
            return
        sheet = Sheet.join(processed)
        names = {letter: index for index, letter in enumerate(map(str.lower, _PHASES))}
        phase = column_parsing.choices(sheet, "Phase", names, "a phase")
        opens = run_starts(sheet.file.codes, phase)
        first = np.flatnonzero(opens)[opens.cumsum() - 1]
        part, frame = np.divmod(np.arange(len(sheet)) - first, _LONGEST)
        piece = np.cumsum(frame == 0) - 1
        video = np.array([PurePath(name).stem for name in sheet.file.categories])[sheet.file.codes]
        patient = pd.Series(video) + ":" + sheet.line[first].astype(str)

        values = np.stack([column_parsing.values(sheet, column)[0] for column in _FEATURES], 1)
        if self.task in _WITH_GAPS:
            row, column = np.indices(values.shape).reshape(2, -1)
            gaps = informative_gaps(phase[frame == 0], piece[row], column, _WITH_GAPS[self.task], 0)
            values[gaps.reshape(values.shape)] = np.nan
        whose = pd.DataFrame({"patient": patient, "stay": patient + "." + (part + 1).astype(str)})
        features = pd.DataFrame(values, columns=[f"motion {name}" for name in _FEATURES])
        long_enough = np.bincount(piece)[piece] >= _SHORTEST
        self.report.note(f"{np.sum(~long_enough):,} frames are in pieces under {_SHORTEST} long.")
        labels = whose.assign(phase=np.array(list(_PHASES.values()))[phase])
        self._pieces = sheet.holding(labels)[long_enough & (frame == 0)]
        yield sheet.holding(whose.assign(elapsed=frame + 1).join(features))[long_enough]

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        if given is not None or self._pieces is None:
            return super().labels(given, rows)
        return replace(self.own_labels(self._pieces), followed=_LONGEST * HOUR)
