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
_FEWEST_FRAMES = 8
_MOST_FRAMES = 30
"""A longer phase is cut into pieces. They count as one patient's stays, and so share a split."""
_WITH_GAPS = {f"phase-gaps-{correlation:g}": correlation for correlation in CORRELATIONS}


class Gesture(Adapter):
    """Reads each piece of a gesture phase as a stay, whose label is the phase."""

    TASKS: ClassVar = dict.fromkeys(["phase", *_WITH_GAPS], "phase")
    CREDIT = "Gesture Phase Segmentation (Madeo, Wagner and Peres), UCI Machine Learning Repository"
    LIMITS = ("It is about gestures, not patients, and an hour stands for one video frame.",)
    _label_sheet: Sheet | None = None

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Recognise a processed or a raw file by its columns."""
        columns = list(sheet.frame)
        is_processed = columns == [*_FEATURES, "Phase"]
        is_raw = columns[0] == "lhx" and columns[-1] == "phase"
        return is_processed or is_raw

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Yield the velocities and accelerations of the processed files."""
        processed = [sheet for sheet in sheets if "Phase" in sheet.frame]
        self.report.note("Of the gesture files, only the processed ones (_va3) are read.")
        if not processed:
            return
        sheet = Sheet.join(processed)
        phase_numbers = {letter.lower(): index for index, letter in enumerate(_PHASES)}
        phase = column_parsing.choices(sheet, "Phase", phase_numbers, "a phase")
        starts_phase = run_starts(sheet.file.codes, phase)
        first_row = np.flatnonzero(starts_phase)[starts_phase.cumsum() - 1]
        part, frame = np.divmod(np.arange(len(sheet)) - first_row, _MOST_FRAMES)
        starts_piece = frame == 0
        piece = np.cumsum(starts_piece) - 1

        video = np.array([PurePath(name).stem for name in sheet.file.categories])[sheet.file.codes]
        patient = pd.Series(video) + ":" + sheet.line[first_row].astype(str)
        ids = pd.DataFrame({"patient": patient, "stay": patient + "." + (part + 1).astype(str)})

        long_enough = np.bincount(piece)[piece] >= _FEWEST_FRAMES
        features = self._features(sheet, piece, phase[starts_piece])
        self.report.note(
            f"{np.sum(~long_enough):,} frames are in pieces under {_FEWEST_FRAMES} long."
        )
        labels = ids.assign(phase=np.array(list(_PHASES.values()))[phase])
        self._label_sheet = sheet.holding(labels)[long_enough & starts_piece]
        yield sheet.holding(ids.assign(elapsed=frame + 1).join(features))[long_enough]

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Label each piece with its phase, unless the user gives labels."""
        if given is not None or self._label_sheet is None:
            return super().labels(given, rows)
        return replace(self.published_labels(self._label_sheet), followed=_MOST_FRAMES * HOUR)

    def _features(self, sheet: Sheet, piece: np.ndarray, piece_phase: np.ndarray) -> pd.DataFrame:
        """Parse the motion columns, and blank some cells if the task asks for gaps."""
        values = np.stack([column_parsing.values(sheet, column)[0] for column in _FEATURES], 1)
        if self.task in _WITH_GAPS:
            row, column = np.indices(values.shape).reshape(2, -1)
            gaps = informative_gaps(piece_phase, piece[row], column, _WITH_GAPS[self.task], seed=0)
            values[gaps.reshape(values.shape)] = np.nan
        return pd.DataFrame(values, columns=[f"motion {name}" for name in _FEATURES])
