"""The geometry of a plot. plots.html draws it as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Axis:
    """Maps `low` and `high` to the pixels `start` and `stop`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, value: float) -> float:
        """Return the pixel of a value."""
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.stop - self.start), 1)

    def ticks(self, most: int, steps: Iterable[float] = (1, 2, 5, 10)) -> list[float]:
        """Choose round values that cut the axis into no more than `most` parts.

        They lie one of `steps`, times a power of ten, apart.
        """
        rough = (self.high - self.low) / most
        unit = 10 ** math.floor(math.log10(rough))
        step = min(step * unit for step in steps if step * unit >= rough)
        first = math.ceil(self.low / step - 1e-9)
        last = math.floor(self.high / step + 1e-9)
        return [round(n * step, 9) for n in range(first, last + 1)]


_LEFT_MARGIN = 46
_BOTTOM_MARGIN = 24
_TOP_MARGIN = 10


class Plot:
    """A size in pixels, and axes for the ranges `x` and `y`. `right` is the right margin."""

    def __init__(
        self,
        width: int,
        height: int,
        x: tuple[float, float],
        y: tuple[float, float],
        right: int = 12,
    ) -> None:
        self.width = width
        self.height = height
        self.x = Axis(*x, _LEFT_MARGIN, width - right)
        self.y = Axis(*y, height - _BOTTOM_MARGIN, _TOP_MARGIN)

    def line(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """Return the `points` attribute of an SVG polyline through these values."""
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in zip(xs, ys, strict=True))

    def stairs(self, xs: np.ndarray, ys: np.ndarray) -> str:
        """Like `line`, but hold each value until the next, so that none is shown early."""
        return self.line(xs.repeat(2)[1:], ys.repeat(2)[:-1])


def padded_range(values: list[float]) -> tuple[float, float]:
    """Return a range that holds the values with a margin."""
    low = min(values)
    high = max(values)
    margin = 0.12 * (high - low) or 0.1 * abs(high) or 1
    return float(low - margin), float(high + margin)
