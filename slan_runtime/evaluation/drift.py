"""How a site's charting differs from the training data's."""

from collections.abc import Iterator

import numpy as np

from ..clock import HOUR
from ..model_file.card import Card, Profile
from ..schema.sensors import Schema
from ..timeline.forks import Moments
from ..timeline.steps import Steps

_FEWEST = 30
"""Values, seen or expected, below which a difference may well be chance."""
_SHIFT, _RATIO = 0.5, 2.0


def samples(steps: Steps, series: int) -> list[np.ndarray]:
    """Each input's values: per step for a series, and per stay for a static feature."""
    ends = np.bincount(steps.sensor, minlength=series).cumsum()
    facts = steps.static[steps.stay_bounds[1:][steps.lengths > 0] - 1]
    return [
        *np.split(steps.value[steps.by_sensor], ends[:-1]),
        *(column[~np.isnan(column)] for column in facts.T),
    ]


def days_covered(moments: Moments) -> float:
    """The time from hour 0 to each stay's last moment, summed."""
    last = np.zeros(moments.stay.max() + 1)
    np.maximum.at(last, moments.stay, moments.time)
    return float(max(last.sum(), 1) / HOUR / 24)


def profiles(steps: Steps, schema: Schema, moments: Moments) -> tuple[Profile, ...]:
    """From steps that end at each stay's last moment."""
    days = days_covered(moments)
    return tuple(
        Profile(
            tuple(float(f"{q:.4g}") for q in np.quantile(s, [0.25, 0.5, 0.75]))
            if len(s) >= _FEWEST
            else (),
            len(s) / days,
        )
        for s in samples(steps, len(schema.series))
    )


def differences(card: Card, here: tuple[Profile, ...], days: float) -> Iterator[tuple[str, str]]:
    """Each input that differs, and how."""
    for sensor, trained, seen in zip(card.sensors, card.profiles, here, strict=True):
        low, high = sorted([trained.per_day, seen.per_day])
        if high * days >= _FEWEST and (not low or (high > _RATIO * low and not sensor.static)):
            rate = f"{seen.per_day:.2g} a day" if seen.per_day else "never measured"
            yield (
                sensor.name,
                rate
                + ("" if sensor.static else f", against {trained.per_day:.2g} a day in training"),
            )
        if trained.quartiles and seen.quartiles and not sensor.categories:
            (a, middle, b), (c, median, d) = trained.quartiles, seen.quartiles
            if abs(median - middle) > _SHIFT * (b - a) or (
                b > a and not 1 / _RATIO <= (d - c) / (b - a) <= _RATIO
            ):
                yield (
                    sensor.name,
                    f"median {median:g} (quartiles {c:g} to {d:g}), against {middle:g} "
                    f"({a:g} to {b:g}) in training",
                )
