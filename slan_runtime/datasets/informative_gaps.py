"""Synthetic missingness that tells something about the label, as in the GRU-D paper."""

import numpy as np

CORRELATIONS = (0, 0.2, 0.5, 0.8)
_MEAN_RATE = 0.5
_RATE_DEVIATION = 0.2


def informative_gaps(
    label: np.ndarray, stay: np.ndarray, sensor: np.ndarray, correlation: float, seed: int
) -> np.ndarray:
    """Mark about half of the readings to be left out, given the `stay` and `sensor` of each.

    A sensor's missing rate in a stay has this Pearson correlation with the stay's `label`, which
    is its class's number. It rises with the label for half of the sensors, and falls for the rest.
    """
    random = np.random.default_rng(seed)
    sensors = sensor.max() + 1
    signal = np.outer((label - label.mean()) / label.std(), (-1) ** np.arange(sensors))
    noise = random.uniform(-1, 1, signal.shape) * np.sqrt(3 * (1 - correlation**2))
    rate = (_MEAN_RATE + _RATE_DEVIATION * (correlation * signal + noise)).ravel()

    # Each series loses just its share, since a draw per reading would dilute the correlation.
    series = stay.astype(np.int64) * sensors + sensor
    shuffled = np.lexsort((random.random(len(series)), series))
    size = np.bincount(series)
    start = size.cumsum() - size
    rank = np.empty(len(series))
    rank[shuffled] = np.arange(len(series)) - start[series[shuffled]]
    to_lose = rate[: len(size)] * size
    rounding = random.random(len(size))
    return rank + rounding[series] < to_lose[series]
