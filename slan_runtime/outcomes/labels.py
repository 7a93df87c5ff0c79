"""Labels as they were given, and the examples that are made from them."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Columns
from ..clock import HOUR, NEVER
from ..timeline.forks import Moments


@dataclass(frozen=True)
class Labels(Columns):
    """Times are int64 milliseconds since the stay's hour 0, and `NEVER` where none is given."""

    stay: np.ndarray
    time: np.ndarray
    """When a label that changes applies."""
    event: np.ndarray
    """When the event happened."""
    followed: np.ndarray
    """Until when the data set itself guarantees that the stay went on."""
    value: np.ndarray
    """[labels, outputs] 0 or 1, with one 1 in each row if the outputs are classes."""
    split: np.ndarray
    row: np.ndarray
    """The label's row in its table."""

    @property
    def timed(self) -> bool:
        """Whether the labels apply at times of their own, and not to whole stays."""
        return bool((self.time != NEVER).any())


@dataclass(frozen=True)
class Examples(Moments):
    """Moments with their right answers, sorted by stay and time."""

    value: np.ndarray
    """[examples, outputs]"""
    row: np.ndarray
    """The row in the labels' table from which the answer comes."""

    def extent(self) -> dict[str, float]:
        """The number of `stays`, and the `hour` if all examples share one."""
        extent: dict[str, float] = {"stays": len(np.unique(self.stay))}
        if np.ptp(self.time) == 0:
            extent["hour"] = float(self.time[0] / HOUR)
        return extent
