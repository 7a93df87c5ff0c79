"""How long a fit runs, at what rate, and which epoch's weights it keeps."""

import math
from collections.abc import Sequence

import numpy as np

from ..settings import TrainingSettings

_WARM_UP = 0.15


class Schedule:
    """A function of the validation AUPRCs so far and of nothing else, so that a fit can resume."""

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings, self._plateau = settings, settings.schedule == "plateau"

    def rate(self, scores: Sequence[float], through_epoch: float) -> float:
        if self._plateau:
            setbacks = np.sum(scores[1:] <= np.maximum.accumulate(scores)[:-1]) if scores else 0
            return self._settings.rate / 2 ** int(setbacks)
        done = (len(scores) + through_epoch) / self._settings.epochs
        falling = 0.5 + 0.5 * math.cos(math.pi * max(done - _WARM_UP, 0) / (1 - _WARM_UP))
        return self._settings.rate * min(0.04 + done / _WARM_UP, falling)

    def keeps_latest(self, scores: Sequence[float]) -> bool:
        return not self._plateau or not _since_best(scores)

    def finished(self, scores: Sequence[float]) -> bool:
        return len(scores) >= self._settings.epochs or (
            self._plateau and _since_best(scores) >= self._settings.patience
        )


def _since_best(scores: Sequence[float]) -> int:
    return len(scores) - 1 - int(np.argmax(scores)) if scores else 0
