"""How a site's charting differs from the training data's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..clock import HOUR
from ..model_file.card import Card, Profile
from ..schema.sensors import Schema, Sensor
from ..timeline.forks import Moments
from ..timeline.steps import Steps

_FEWEST = 30
"""Values, seen or expected, below which a difference may well be chance."""
_SHIFT = 0.5
"""A median that moves by this share of the training data's interquartile range is reported."""
_RATIO = 2.0
"""A rate or an interquartile range that grows or shrinks by this factor is reported."""


class Difference(NamedTuple):
    """An input that is charted otherwise than in training."""

    sensor: str
    how: str


def samples(steps: Steps, series: int) -> list[np.ndarray]:
    """Collect each input's values: per step for a series, and per stay for a static feature."""
    ends = np.bincount(steps.sensor, minlength=series).cumsum()
    last_steps = steps.stay_bounds[1:][steps.lengths > 0] - 1
    return [
        *np.split(steps.value[steps.by_sensor], ends[:-1]),
        *(column[~np.isnan(column)] for column in steps.static[last_steps].T),
    ]


def days_covered(moments: Moments) -> float:
    """Sum the days from hour 0 to each stay's last moment."""
    last = np.zeros(moments.stay.max() + 1)
    np.maximum.at(last, moments.stay, moments.time)
    return float(max(last.sum(), 1) / HOUR / 24)


def profiles(steps: Steps, schema: Schema, moments: Moments) -> tuple[Profile, ...]:
    """Summarise how each input was charted, from steps that end at each stay's last moment."""
    days = days_covered(moments)
    return tuple(
        Profile(_quartiles(values), len(values) / days)
        for values in samples(steps, len(schema.series))
    )


def _quartiles(values: np.ndarray) -> tuple[float, ...]:
    if len(values) < _FEWEST:
        return ()
    return tuple(float(f"{quartile:.4g}") for quartile in np.quantile(values, [0.25, 0.5, 0.75]))


def differences(card: Card, here: tuple[Profile, ...], days: float) -> Iterator[Difference]:
    """Find the inputs whose rate or values differ markedly from those in training."""
    for sensor, trained, seen in zip(card.sensors, card.profiles, here, strict=True):
        if how := _rate_difference(sensor, trained, seen, days):
            yield Difference(sensor.name, how)
        if how := _value_difference(sensor, trained, seen):
            yield Difference(sensor.name, how)


def _rate_difference(sensor: Sensor, trained: Profile, seen: Profile, days: float) -> str | None:
    lower, higher = sorted([trained.per_day, seen.per_day])
    differs = lower == 0 or (higher > _RATIO * lower and not sensor.static)
    if not differs or higher * days < _FEWEST:
        return None
    rate = f"{seen.per_day:.2g} a day" if seen.per_day else "never measured"
    return rate if sensor.static else f"{rate}, against {trained.per_day:.2g} a day in training"


def _value_difference(sensor: Sensor, trained: Profile, seen: Profile) -> str | None:
    if sensor.categories or not (trained.quartiles and seen.quartiles):
        return None
    trained_low, trained_median, trained_high = trained.quartiles
    low, median, high = seen.quartiles
    trained_spread = trained_high - trained_low
    has_moved = abs(median - trained_median) > _SHIFT * trained_spread
    same_spread = trained_spread <= 0 or 1 / _RATIO <= (high - low) / trained_spread <= _RATIO
    if same_spread and not has_moved:
        return None
    return (
        f"median {median:g} (quartiles {low:g} to {high:g}), against {trained_median:g} "
        f"({trained_low:g} to {trained_high:g}) in training"
    )
