"""Whether an outcome is adverse: one that a sicker patient is more likely to have.

Death and sepsis are. Having had surgery is not, although it comes with some abnormal values too:
it comes with as many that are more normal than other patients'.
"""

import numpy as np
import pandas as pd

from slan_runtime.outcomes.labels import Labels
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.measurements import Measurements

_CHANCE = 2.0
"""Standard errors within which a difference between the two classes is taken for chance."""
_AGREEMENT = 0.85
"""The share of the evidence beyond chance that must say that abnormal values raise the risk."""


def is_adverse(readings: Measurements, labels: Labels, schema: Schema) -> bool:
    """Tell from the training stays whether the outcome is adverse. Of several, each must be."""
    outcomes = pd.DataFrame(labels.value).groupby(labels.stay).max()
    shares = _abnormal_shares(readings, schema).reindex(outcomes.index)
    return all(_agreement(shares, outcomes[output]) >= _AGREEMENT for output in outcomes)


def _abnormal_shares(readings: Measurements, schema: Schema) -> pd.DataFrame:
    """By stay and sensor, the share of the readings that are abnormal; NaN where there is none."""
    shares = {}
    for index, sensor in enumerate(schema.series):
        if sensor.worse:
            rows = readings.sensor == index
            abnormal = pd.Series(sensor.is_abnormal(readings.value[rows]), dtype=float)
            shares[sensor.name] = abnormal.groupby(readings.stay[rows]).mean()
    return pd.DataFrame(shares)


def _agreement(shares: pd.DataFrame, outcome: pd.Series) -> float:
    """The share of the evidence that says that abnormal readings go with the outcome.

    It is zero where no sensor differs between the stays with the outcome and those without.
    """
    positive = shares[outcome == 1]
    negative = shares[outcome == 0]
    error = np.sqrt(shares.var() * (1 / positive.count() + 1 / negative.count()))
    z = ((positive.mean() - negative.mean()) / error).fillna(0)
    evidence = (z**2 - _CHANCE**2).clip(lower=0)
    return float(evidence[z > 0].sum() / evidence.sum()) if evidence.any() else 0.0
