"""A cohort with the PhysioNet 2012 sensors, in which a hidden severity drives everything.

Severity moves the values, decides the outcome, and makes staff measure more often, so the
sampling is irregular and informative.
"""

import tomllib
from importlib.resources import files

import numpy as np
import pandas as pd

from ..evaluation.logistic import sigmoid
from ..schema.sensors import icu_schema

HOURS = 48
_TICKS_PER_HOUR = 12
_PANELS = tomllib.loads((files(__package__) / "physiology.toml").read_text("utf-8"))


def simulate(stays: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Measurements (patient, time, sensor, value) and labels (patient, end, death)."""
    random = np.random.default_rng(seed)
    ticks, everyone = HOURS * _TICKS_PER_HOUR, np.arange(stays)
    drift = random.normal(size=(stays, ticks)).cumsum(1) / np.sqrt(ticks)
    severity = 0.8 * random.normal(size=(stays, 1)) + 0.7 * drift
    male, age = random.random(stays) < 0.56, random.normal(65, 16, stays).clip(18, 90).round()
    admission = {
        "Age": age,
        "Gender": male,
        "Height": random.normal(163 + 13 * male, 7).round(),
        "ICUType": random.choice([1, 2, 3, 4], stays, p=[0.15, 0.2, 0.37, 0.28]),
        "Weight": (random.lognormal(np.log(71 + 13 * male), 0.22)).round(1),
    }
    parts = [(name, everyone, np.zeros(stays), value) for name, value in admission.items()]

    bounds = {s.name: (1, 1) if s.categories else s.range for s in icu_schema().series}
    for panel in _PANELS.values():
        ordered = random.random((stays, 1)) < panel["share"] ** np.exp(-0.4 * severity[:, :1])
        chance = np.exp(0.25 * severity) / (panel["every"] * _TICKS_PER_HOUR)
        stay, tick = np.nonzero(ordered & (random.random((stays, ticks)) < chance))
        for name, (typical, spread, pull, decimals) in panel["sensors"].items():
            own = 0.7 * random.normal(size=stays)[stay] + 0.7 * random.normal(size=len(stay))
            score = pull * severity[stay, tick] + np.sqrt(1 - pull**2) * own
            value = (typical * np.exp(spread * score)).round(decimals).clip(*bounds[name])
            parts.append((name, stay, tick / _TICKS_PER_HOUR, value))

    names = np.array([f"sim-{number + 1:04d}" for number in everyone])
    sensors, *columns = zip(*parts, strict=True)
    stay, time, value = map(np.concatenate, columns)
    sensor = np.repeat(np.arange(len(parts)), [len(part[1]) for part in parts])
    measurements = pd.DataFrame(
        {
            "patient": pd.Categorical.from_codes(stay, pd.Index(names)),
            "time": time.round(4),
            "sensor": pd.Categorical.from_codes(sensor, pd.Index(np.array(sensors))),
            "value": value,
        }
    ).iloc[np.lexsort((time, stay))]
    died = random.random(stays) < sigmoid(1.9 * severity[:, -1] + 0.03 * (age - 65) - 2.8)
    labels = pd.DataFrame({"patient": names, "end": HOURS, "death": died.astype(int)})
    return measurements.reset_index(drop=True), labels


def example_patient() -> pd.DataFrame:
    """The first twelve hours of a patient who dies, in no cohort that a model is trained on."""
    measurements, labels = simulate(20, seed=1)
    patient = labels.loc[labels["death"] == 1, "patient"].iloc[0]
    chosen = (measurements["patient"] == patient) & (measurements["time"] <= 12)
    return measurements.loc[chosen, ["time", "sensor", "value"]]
