"""Bounds on a SLAN's weights under which a sicker reading can never lower the risk.

The cell's equations stay as they are. Its units are split in two:

- A *free* unit sees when each sensor was measured, and the values of sensors that have no worse
  side. It sees no ordered value and no ordered unit, so its weights need no bounds.
- An *ordered* unit takes its gates and decays from free units and from time alone, so for two
  stays that differ only in ordered values they are the same positive numbers. Its candidate g
  takes features and ordered units with weights that are not negative.

Each feature grows as a reading gets worse, so by induction every ordered unit does, through the
mean or the maximum that makes the summary, and through a head whose paths from them all rise, as do
its paths from the running statistics of ordered sensors. Training puts the weights back within
these bounds after every step.
"""

import itertools
import math

import torch
from torch import Tensor

from .cell import SlanCell
from .head import Head

_RISING, _FALLING, _ZERO = (0, math.inf), (-math.inf, 0), (0, 0)
_CANDIDATE = 3
"""The position of g among the gates f, i, o and g."""


class OrderBounds:
    def __init__(
        self,
        cell: SlanCell,
        head: Head,
        ordered_sensors: list[bool],
        units: int,
        outputs: int,
        ordered_statistics: slice,
    ) -> None:
        """The first `units` of each sensor are ordered, and the head's first `outputs` keep order.

        `ordered_sensors` [S] marks the sensors that have a worse side, and `ordered_statistics`
        are those of such a sensor that rise with its scores.
        """
        self._cell, self._units = cell, units
        self._time_size = cell.time2vec.shape[2]
        self._bounds: dict[Tensor, Tensor] = {}
        self._bound_cell(cell, ordered_sensors)
        self._bound_head(head, outputs, ordered_sensors, ordered_statistics)

    def _bound_cell(self, cell: SlanCell, ordered_sensors: list[bool]) -> None:
        ordered, free = slice(self._units), slice(self._units, None)
        gates = self._unbounded(cell.gates).unflatten(2, (4, -1))
        from_ordered, from_features = gates[:, ordered], gates[:, cell.hidden : -1]
        _set(from_ordered, _ZERO)
        _set(from_ordered[:, :, _CANDIDATE, ordered], _RISING)
        decay = self._unbounded(cell.decay).unflatten(2, (3, -1))[:, self._time_size : -1]
        _set(decay[:, :, :, ordered], _ZERO)
        for sensor in itertools.compress(itertools.count(), ordered_sensors):
            _set(from_features[sensor], _ZERO)
            _set(from_features[sensor, :, _CANDIDATE, ordered], _RISING)
            _set(decay[sensor, :, :, free], _ZERO)

    def _bound_head(
        self, head: Head, outputs: int, ordered_sensors: list[bool], statistics: slice
    ) -> None:
        """Half of the hidden layer falls and is subtracted, so the risk can bend either way."""
        has_hidden_layer = isinstance(head.rest, torch.nn.Sequential)
        rising = slice(0, None, 2) if has_hidden_layer else slice(outputs)
        falling = slice(1, None, 2) if has_hidden_layer else slice(0)
        from_ordered = [
            self._unbounded(weight)[..., : self._units, :, :]
            for weight in (head.summary, head.local)
            if weight is not None
        ]
        if head.statistics is not None:
            by_sensor = self._unbounded(head.statistics)[:, statistics]
            from_ordered += itertools.compress(by_sensor, ordered_sensors)
        for bounds in from_ordered:
            _set(bounds[..., rising, :], _RISING)
            _set(bounds[..., falling, :], _FALLING)
        for weight in head.rest.parameters():
            if weight.ndim == 2:
                to_outputs = self._unbounded(weight)[:outputs]
                _set(to_outputs[:, rising], _RISING)
                _set(to_outputs[:, falling], _FALLING)

    def _unbounded(self, weight: Tensor) -> Tensor:
        """[..., 2]: the least and the greatest that each weight may be, to be narrowed."""
        bounds = weight.new_empty(2, *weight.shape)
        bounds[0], bounds[1] = -math.inf, math.inf
        self._bounds[weight] = bounds
        return bounds.movedim(0, -1)

    @torch.no_grad()
    def impose(self) -> None:
        """Move each weight that is out of bounds to the nearest value within them."""
        for weight, (least, greatest) in self._bounds.items():
            weight.clamp_(least, greatest)
        # A decay γ is the tanh of a bias plus weighted sines, so this keeps it from going negative.
        decay = self._cell.decay.unflatten(2, (3, -1))[..., : self._units]
        decay[:, -1].clamp_(min=decay[:, : self._time_size].abs().sum(1))


def _set(bounds: Tensor, least_and_greatest: tuple[float, float]) -> None:
    bounds[..., 0], bounds[..., 1] = least_and_greatest
