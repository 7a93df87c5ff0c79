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
        return round(
            self.start + (value - self.low) / (self.high - self.low) * (self.stop - self.start), 1
        )

    def ticks(self, most: int, steps: Iterable[float] = (1, 2, 5, 10)) -> list[float]:
        rough = (self.high - self.low) / most
        unit = 10 ** math.floor(math.log10(rough))
        step = min(step * unit for step in steps if step * unit >= rough)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [round(n * step, 9) for n in range(first, last + 1)]


class Plot:
    def __init__(
        self,
        width: int,
        height: int,
        x: tuple[float, float],
        y: tuple[float, float],
        right: int = 12,
    ) -> None:
        self.width, self.height = width, height
        self.x, self.y = Axis(*x, 46, width - right), Axis(*y, height - 24, 10)

    def line(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in zip(xs, ys, strict=True))

    def stairs(self, xs: np.ndarray, ys: np.ndarray) -> str:
        """A value stands until the next one, so the line shows nothing before it was known."""
        return self.line(xs.repeat(2)[1:], ys.repeat(2)[:-1])


def around(values: Iterable[float]) -> tuple[float, float]:
    """A range that holds the values with a margin."""
    low, high = min(values := list(values)), max(values)
    margin = 0.12 * (high - low) or 0.1 * abs(high) or 1
    return float(low - margin), float(high + margin)
