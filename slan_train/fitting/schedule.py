"""How long a fit runs, at what rate, and which epoch's weights it keeps."""

import math
from collections.abc import Sequence

import numpy as np

from ..settings import TrainingSettings

_WARM_UP = 0.15
"""The share of a cycle over which the rate rises."""
_FIRST_RATE = 0.04
"""The share of the full rate at which a cycle starts."""


class Schedule:
    """A function of the validation AUPRCs so far and of nothing else, so that a fit can resume."""

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings
        self._plateau = settings.schedule == "plateau"

    def rate(self, scores: Sequence[float], through_epoch: float) -> float:
        """The learning rate, once the share `through_epoch` of the next epoch is done."""
        if self._plateau:
            setbacks = np.sum(scores[1:] <= np.maximum.accumulate(scores)[:-1]) if scores else 0
            return self._settings.rate / 2 ** int(setbacks)
        done = (len(scores) + through_epoch) / self._settings.epochs
        rising = _FIRST_RATE + done / _WARM_UP
        falling = 0.5 + 0.5 * math.cos(math.pi * max(done - _WARM_UP, 0) / (1 - _WARM_UP))
        return self._settings.rate * min(rising, falling)

    def keeps_latest(self, scores: Sequence[float]) -> bool:
        """Whether the latest epoch's weights replace those that were kept so far."""
        return not self._plateau or _since_best(scores) == 0

    def finished(self, scores: Sequence[float]) -> bool:
        """Whether all epochs are done, or the fit stops early."""
        out_of_patience = self._plateau and _since_best(scores) >= self._settings.patience
        return out_of_patience or len(scores) >= self._settings.epochs


def _since_best(scores: Sequence[float]) -> int:
    return len(scores) - 1 - int(np.argmax(scores)) if scores else 0
