"""A cohort with the PhysioNet 2012 sensors, in which a hidden severity drives everything.

Severity moves the values, decides the outcome, and makes staff measure more often, so the
sampling is irregular and informative.
"""

from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from ..outcomes.logistic import sigmoid
from ..schema.sensors import icu_schema

HOURS = 48
_TICKS_PER_HOUR = 12


class _Physiology(NamedTuple):
    """How one sensor's values are distributed."""

    typical: float
    relative_spread: float
    correlation: float
    """With the severity of illness."""
    decimals: int


class _Panel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Sensors that are measured together, about `every` hours and in a `share` of patients."""

    every: float
    share: float
    sensors: dict[str, _Physiology]


class _Series(NamedTuple):
    """One sensor's readings in all stays."""

    sensor: str
    stay: np.ndarray
    hours: np.ndarray
    value: np.ndarray


_PANELS = msgspec.toml.decode(
    (files(__package__) / "physiology.toml").read_bytes(), type=dict[str, _Panel]
)


def simulate(stays: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make up measurements (patient, time, sensor, value) and labels (patient, end, death)."""
    random = np.random.default_rng(seed)
    ticks = HOURS * _TICKS_PER_HOUR
    drift = random.normal(size=(stays, ticks)).cumsum(1) / np.sqrt(ticks)
    severity = 0.8 * random.normal(size=(stays, 1)) + 0.7 * drift

    male = random.random(stays) < 0.56
    age = random.normal(65, 16, stays).clip(18, 90).round()
    admission = {
        "Age": age,
        "Gender": male,
        "Height": random.normal(163 + 13 * male, 7).round(),
        "ICUType": random.choice([1, 2, 3, 4], stays, p=[0.15, 0.2, 0.37, 0.28]),
        "Weight": random.lognormal(np.log(71 + 13 * male), 0.22).round(1),
    }
    series = [
        _Series(sensor, np.arange(stays), np.zeros(stays), value)
        for sensor, value in admission.items()
    ]
    for panel in _PANELS.values():
        series.extend(_measure(panel, severity, random))

    patients = np.array([f"sim-{number + 1:04d}" for number in range(stays)])
    died = random.random(stays) < sigmoid(1.9 * severity[:, -1] + 0.03 * (age - 65) - 2.8)
    labels = pd.DataFrame({"patient": patients, "end": HOURS, "death": died.astype(int)})
    return _long_table(series, patients), labels


def _measure(panel: _Panel, severity: np.ndarray, random: np.random.Generator) -> Iterator[_Series]:
    """Draw when a panel is measured and what it shows, from the severity [stays, ticks]."""
    stays = len(severity)
    is_ordered = random.random((stays, 1)) < panel.share ** np.exp(-0.4 * severity[:, :1])
    chance = np.exp(0.25 * severity) / (panel.every * _TICKS_PER_HOUR)
    stay, tick = np.nonzero(is_ordered & (random.random(severity.shape) < chance))
    bounds = {s.name: (1, 1) if s.categories else s.range for s in icu_schema().series}
    for sensor, (typical, spread, correlation, decimals) in panel.sensors.items():
        per_patient = random.normal(size=stays)[stay]
        per_reading = random.normal(size=len(stay))
        noise = 0.7 * per_patient + 0.7 * per_reading
        score = correlation * severity[stay, tick] + np.sqrt(1 - correlation**2) * noise
        value = (typical * np.exp(spread * score)).round(decimals).clip(*bounds[sensor])
        yield _Series(sensor, stay, tick / _TICKS_PER_HOUR, value)


def _long_table(series: list[_Series], patients: np.ndarray) -> pd.DataFrame:
    """Join the series into one table, sorted by patient and time."""
    stay = np.concatenate([part.stay for part in series])
    hours = np.concatenate([part.hours for part in series])
    sensor = np.repeat(np.arange(len(series)), [len(part.stay) for part in series])
    table = pd.DataFrame(
        {
            "patient": pd.Categorical.from_codes(stay, pd.Index(patients)),
            "time": hours.round(4),
            "sensor": pd.Categorical.from_codes(sensor, pd.Index([s.sensor for s in series])),
            "value": np.concatenate([part.value for part in series]),
        }
    )
    return table.iloc[np.lexsort((hours, stay))].reset_index(drop=True)


def example_patient() -> pd.DataFrame:
    """Return the first twelve hours of a patient who dies, and whom no model is trained on."""
    measurements, labels = simulate(20, seed=1)
    patient = labels.loc[labels["death"] == 1, "patient"].iloc[0]
    chosen = (measurements["patient"] == patient) & (measurements["time"] <= 12)
    return measurements.loc[chosen, ["time", "sensor", "value"]]
