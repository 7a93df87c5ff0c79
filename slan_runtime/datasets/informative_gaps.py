"""Synthetic missingness that tells something about the label, as in the GRU-D paper."""

import numpy as np

CORRELATIONS = (0, 0.2, 0.5, 0.8)
_RATE, _SPREAD = 0.5, 0.2


def informative_gaps(
    label: np.ndarray, stay: np.ndarray, sensor: np.ndarray, correlation: float, seed: int
) -> np.ndarray:
    """Marks about half of the readings, each of a `stay` and a `sensor`, to be left out.

    A sensor's missing rate in a stay has this Pearson correlation with the stay's `label`, which
    is its class's number. It rises with the label for half of the sensors, and falls for the rest.
    """
    random, sensors = np.random.default_rng(seed), sensor.max() + 1
    signal = np.outer((label - label.mean()) / label.std(), (-1) ** np.arange(sensors))
    noise = random.uniform(-1, 1, signal.shape) * np.sqrt(3 * (1 - correlation**2))
    rate = (_RATE + _SPREAD * (correlation * signal + noise)).ravel()

    # Each series loses just its share, since a draw per reading would dilute the correlation.
    series = stay.astype(np.int64) * sensors + sensor
    order, size = np.lexsort((random.random(len(series)), series)), np.bincount(series)
    rank = np.empty(len(series))
    rank[order] = np.arange(len(series)) - (size.cumsum() - size)[series[order]]
    return rank + random.random(len(size))[series] < (rate[: len(size)] * size)[series]
