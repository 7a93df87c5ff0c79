"""The one status rule and the one alert policy, for scoring, the server and evaluation alike.

Both follow from a stay's readings alone, so neither the clock nor the order of arrival matters.
The functions take one step's numbers, or arrays of them.
"""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..clock import HOUR
from ..model_file.card import Alert, Card

MARGIN = 0.8
"""An alert of the step before holds until the risk is below this share of its threshold."""
LIKELY = 0.75
"""From this risk on, an alert does not wait for more sensors to be measured."""


class Status(enum.IntEnum):
    """How far a risk can be relied on."""

    OK = 0
    PAST_WINDOW = 1
    """The risk and its alert go on, later than the model has been validated for."""
    INSUFFICIENT_DATA = 2


class Level(enum.IntEnum):
    """How urgent an alert is."""

    NONE = 0
    WATCH = 1
    HIGH = 2


STATUSES = tuple(status.name.lower() for status in Status)
LEVELS = tuple(level.name.lower() for level in Level)
"""With `STATUSES`, the words that users see."""
NO_ALERT = LEVELS[Level.NONE]


def status(card: Card, time: Any, sensors_seen: Any) -> Any:
    """The `Status` of a risk at this time, after this many different sensors."""
    by_time = _where(time / HOUR > card.task.window, Status.PAST_WINDOW, Status.OK)
    return _where(sensors_seen < card.fewest_sensors, Status.INSUFFICIENT_DATA, by_time)


def meaningful(fewest_sensors: int, risk: Any, sensors_seen: Any) -> Any:
    """The risk, or NaN where it rests on too few sensors to raise an alert."""
    return _where((sensors_seen < fewest_sensors) & (risk < LIKELY), np.nan, risk)


def next_level(alerts: Sequence[Alert], risk: Any, before: Any) -> Any:
    """The `Level` that a step's `meaningful` risk reaches, after a step at the level `before`."""
    level = 0
    for rank, alert in enumerate(alerts):
        level += risk >= alert.threshold * _where(before > rank, MARGIN, 1)
    return level


def levels_along(
    alerts: Sequence[Alert], risk: np.ndarray, bounds: np.ndarray, before: np.ndarray | int = 0
) -> np.ndarray:
    """`next_level` through runs of steps with these bounds, each from its own level `before`."""
    levels = np.zeros(bounds[-1], np.int8)
    lengths = np.diff(bounds)
    # With the longest runs first, those that go on at any position are the first few.
    order = np.argsort(-lengths, kind="stable")
    first = bounds[order]
    level = np.broadcast_to(before, len(order))[order]
    going_on = np.searchsorted(-lengths[order], -np.arange(lengths.max(initial=0)))
    for position, count in enumerate(going_on if alerts else ()):
        now = first[:count] + position
        level = levels[now] = next_level(alerts, risk[now], level[:count])
    return levels


def with_rule(card: Card, level: Any, crisis: Any) -> tuple[Any, Any]:
    """The level that is shown, and the text of the rule on critical vital signs if it applies."""
    applies = (crisis != "") & bool(card.calibration.alerts)
    return _where(applies, Level.HIGH, level), _where(applies, crisis, "")


def _where(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where`, which would take a fiftieth of an update's time for each single number."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, yes, no)
    return yes if condition else no
