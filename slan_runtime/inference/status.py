"""Whether a risk can be taken at its word."""

import numpy as np

from ..timeline.clock import HOUR
from .manifest import Card

STATUSES = ("ok", "past_window", "insufficient_data")


def status_code(card: Card, time: int | np.ndarray, sensors_seen: int | np.ndarray) -> int | np.ndarray:
    """An index into `STATUSES`, for one step or for an array of them."""
    enough = sensors_seen >= 1
    return 2 - enough * (2 - (time / HOUR > card.task.window))
