"""A batch of stays without padding, in the form that the kernels read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from slan_runtime.clock import HOUR
from slan_runtime.timeline.steps import Steps

from .transfer import Arrays, upload


class Groups(NamedTuple):
    """The rows of a matrix, grouped by their sensor."""

    rows: Tensor
    """[N] row numbers, sorted by sensor."""
    bounds: Tensor
    """[S + 1] each sensor's range of `rows`."""


@dataclass(frozen=True)
class Packed:
    """N readings in T steps of B stays, to be read at Q of those steps. Integers are int32."""

    stay_bounds: Tensor
    """[B + 1]; this and the next four are those of `Steps`."""
    step_bounds: Tensor
    sensor: Tensor
    value: Tensor
    scatter: Tensor
    time: Tensor
    """[T] hours since hour 0."""
    previous: Tensor
    """[N] the stay's previous row of the same sensor, or −1."""
    delay: Tensor
    """[N] hours since that row, or since the stay's first step."""
    by_sensor: Tensor
    """[N]; with `sensor_bounds`, the `Groups` of all rows."""
    sensor_bounds: Tensor

    read: Tensor
    """[Q] the steps whose logits are wanted, ascending."""
    static: Tensor
    """[Q, static features]"""
    visible: Tensor
    """[V] by sensor, the rows that are their sensor's latest at some step of `read`."""
    visible_order: Tensor
    """[V]; with `visible_bounds`, the `Groups` of those rows."""
    visible_bounds: Tensor
    enters: Tensor
    """[V] the slot at which each joins the head's sum. A stay has a slot per read, and spares."""
    leaves: Tensor
    changes: Tensor
    """[2V] those entries and exits by slot, as numbers of visible rows; `signs` tells which."""
    signs: Tensor
    slot_starts: Tensor
    """[B · W] where each slot's `changes` start."""
    read_slot: Tensor
    """[Q]"""

    def places(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each step's stay and position in it, and each row's step; in a batch with no spares."""
        stay = torch.repeat_interleave(self.stay_bounds.diff().long())
        position = torch.arange(len(stay), device=stay.device) - self.stay_bounds[stay]
        return stay, position, torch.repeat_interleave(self.step_bounds.diff().long())


def pack(steps: Steps, read: np.ndarray, sensors: int, device: torch.device) -> Packed:
    return Packed(**upload(lay_out(steps, read, sensors), device))


def lay_out(
    steps: Steps, read: np.ndarray, sensors: int, room: Callable[[int], int] = int
) -> Arrays:
    """The fields of `Packed`, with `room(n)` places for n of anything but stays.

    Spare places lie outside every bound, so kernels pass over them, and they yield spare logits.
    """
    width = room(np.diff(np.searchsorted(read, steps.stay_bounds)).max() + 1)
    previous, delay, enters, leaves, read_slot = _follow(
        steps.stay_bounds, steps.step_bounds, steps.time, steps.sensor, read, sensors, width
    )
    by_sensor, sensor_bounds = _grouped(steps.sensor, sensors)
    visible = by_sensor[(enters < leaves).take(by_sensor)]
    enters, leaves = enters.take(visible), leaves.take(visible)
    by_slot, slot_bounds = _grouped(np.concatenate([enters, leaves]), len(steps) * width)
    exits = by_slot >= len(visible)

    rows, times, reads, shown = map(room, map(len, (delay, steps.time, read, visible)))
    return {
        "stay_bounds": steps.stay_bounds,
        "step_bounds": padded(steps.step_bounds, times + 1, len(delay)),
        "sensor": padded(steps.sensor, rows),
        "value": padded(steps.value, rows),
        "scatter": padded(steps.scatter, rows),
        "time": padded(steps.time / HOUR, times),
        "previous": padded(previous, rows),
        "delay": padded(delay, rows),
        "by_sensor": padded(by_sensor, rows),
        "sensor_bounds": sensor_bounds,
        "read": padded(read, reads, times - 1),
        "static": padded(steps.static[read], reads),
        "visible": padded(visible, shown, rows - 1),
        "visible_order": np.arange(shown),
        "visible_bounds": np.searchsorted(steps.sensor.take(visible), np.arange(sensors + 1)),
        "enters": padded(enters, shown),
        "leaves": padded(leaves, shown),
        "changes": padded(by_slot - exits * len(visible), 2 * shown),
        "signs": padded(1.0 - 2 * exits, 2 * shown),
        "slot_starts": slot_bounds[:-1],
        "read_slot": padded(read_slot, reads),
    }


@njit(cache=True)
def _follow(
    stay_bounds: np.ndarray,
    step_bounds: np.ndarray,
    time: np.ndarray,
    sensor: np.ndarray,
    read: np.ndarray,
    sensors: int,
    width: int,
) -> tuple[np.ndarray, ...]:
    """`previous`, `delay`, `enters` and `leaves` of every row, and `read_slot`."""
    previous, enters, leaves = np.empty_like(sensor), np.empty_like(sensor), np.empty_like(sensor)
    delay, read_slot, done = np.empty(len(sensor), np.float32), np.empty(len(read), np.int32), 0
    latest, since = np.empty(sensors, np.int64), np.empty(sensors, np.int64)
    for stay in range(len(stay_bounds) - 1):
        slot, latest[:] = stay * width, -1
        for step in range(stay_bounds[stay], stay_bounds[stay + 1]):
            for r in range(step_bounds[step], step_bounds[step + 1]):
                m = sensor[r]
                if latest[m] < 0:
                    since[m] = time[stay_bounds[stay]]
                else:
                    leaves[latest[m]] = slot
                previous[r], delay[r], enters[r] = latest[m], (time[step] - since[m]) / HOUR, slot
                latest[m], since[m] = r, time[step]
            if done < len(read) and read[done] == step:
                read_slot[done] = slot
                done, slot = done + 1, slot + 1
        leaves[latest[latest >= 0]] = slot
    return previous, delay, enters, leaves, read_slot


@njit(cache=True)
def _grouped(key: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order by a key below `size`, and each value's bounds in it."""
    order, bounds = np.empty_like(key), np.zeros(size + 2, np.int32)
    for value in key:
        bounds[value + 2] += 1
    for n in range(size):
        bounds[n + 2] += bounds[n + 1]
    for n in range(len(key)):
        order[bounds[key[n] + 1]] = n
        bounds[key[n] + 1] += 1
    return order, bounds[:-1]


def next_size(count: int) -> int:
    """A `room` that always leaves a spare place, and makes few different shapes."""
    return 1 << int(count).bit_length()


def padded(array: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    if size == len(array):
        return array
    return np.concatenate(
        [array, np.full((size - len(array), *array.shape[1:]), filler, array.dtype)]
    )
