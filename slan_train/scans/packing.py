"""A batch of stays without padding, in the form that the kernels read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numba import njit
from torch import Tensor

from slan_runtime.clock import HOUR
from slan_runtime.timeline.steps import Steps

from .transfer import Arrays, upload

Array = TypeVar("Array", np.ndarray, Tensor)


class Groups(NamedTuple):
    """The rows of a matrix, grouped by their sensor."""

    rows: Tensor
    """[N] row numbers, sorted by sensor."""
    bounds: Tensor
    """[S + 1] each sensor's range of `rows`."""


class Places(NamedTuple):
    """Where the steps and rows of a batch belong."""

    stay: Tensor
    """[T] each step's stay."""
    position: Tensor
    """[T] each step's number within its stay."""
    step: Tensor
    """[N] each row's step."""


@dataclass(frozen=True)
class Layout(Generic[Array]):
    """N readings (*rows*) of S sensors in T steps of B stays, with logits wanted at Q steps.

    At each of those steps the head sums a term for every sensor's latest row. That is computed as
    a running sum over W *slots* per stay, one for each of its read steps and at least one spare.
    A row's term enters the sum at one slot and leaves it at a later one.
    """

    stay_bounds: Array
    """[B + 1] each stay's range of steps."""
    step_bounds: Array
    """[T + 1] each step's range of rows."""
    sensor: Array
    """[N]"""
    value: Array
    """[N]"""
    scatter: Array
    """[N] see `Merged.scatter`."""
    time: Array
    """[T] hours since hour 0."""
    previous: Array
    """[N] the stay's previous row of the same sensor, or −1."""
    delay: Array
    """[N] hours since that row, or since the stay's first step."""
    by_sensor: Array
    """[N] with `sensor_bounds`, the `Groups` of all rows."""
    sensor_bounds: Array
    """[S + 1]"""

    read: Array
    """[Q] the steps whose logits are wanted, ascending."""
    static: Array
    """[Q, static features]"""
    visible: Array
    """[V] the rows that are their sensor's latest at some read step, sorted by sensor."""
    visible_order: Array
    """[V] with `visible_bounds`, the `Groups` of the visible rows."""
    visible_bounds: Array
    """[S + 1]"""
    enters: Array
    """[V] the slot at which each visible row enters the head's sum."""
    leaves: Array
    """[V] the slot at which it leaves."""
    changes: Array
    """[2V] the entries and exits, sorted by slot, as positions in `visible`."""
    signs: Array
    """[2V] 1 for an entry and −1 for an exit."""
    slot_starts: Array
    """[B · W] where each slot's `changes` start."""
    read_slot: Array
    """[Q] the slot of each read step."""


class Packed(Layout[Tensor]):
    """A `Layout` on a device, as int32 and float32 tensors."""

    def places(self) -> Places:
        """Locate each step and row. The batch must have no spare places."""
        stay = torch.repeat_interleave(self.stay_bounds.diff().long())
        position = torch.arange(len(stay), device=stay.device) - self.stay_bounds[stay]
        return Places(stay, position, torch.repeat_interleave(self.step_bounds.diff().long()))


def pack(steps: Steps, read: np.ndarray, sensors: int, device: torch.device) -> Packed:
    """Lay out stays on a device, for logits at the steps `read`."""
    return Packed(**upload(lay_out(steps, read, sensors), device))


def lay_out(
    steps: Steps, read: np.ndarray, sensors: int, room: Callable[[int], int] = int
) -> Arrays:
    """Compute a `Layout`, and return its arrays by name, as `upload` takes them.

    `room(n)` is the number of places for n rows, steps or slots. Spare places lie outside every
    bound, so kernels pass over them, and they yield spare logits.
    """
    reads_per_stay = np.diff(np.searchsorted(read, steps.stay_bounds))
    width = room(reads_per_stay.max() + 1)
    previous, delay, enters, leaves, read_slot = _link_rows(
        steps.stay_bounds, steps.step_bounds, steps.time, steps.sensor, read, sensors, width
    )
    by_sensor, sensor_bounds = _grouped(steps.sensor, sensors)
    visible = by_sensor[(enters < leaves).take(by_sensor)]
    enters = enters.take(visible)
    leaves = leaves.take(visible)
    by_slot, slot_bounds = _grouped(np.concatenate([enters, leaves]), len(steps) * width)
    exits = by_slot >= len(visible)

    row_places = room(len(delay))
    step_places = room(len(steps.time))
    read_places = room(len(read))
    visible_places = room(len(visible))
    layout: Layout[np.ndarray] = Layout(
        stay_bounds=steps.stay_bounds,
        step_bounds=padded(steps.step_bounds, step_places + 1, len(delay)),
        sensor=padded(steps.sensor, row_places),
        value=padded(steps.value, row_places),
        scatter=padded(steps.scatter, row_places),
        time=padded(steps.time / HOUR, step_places),
        previous=padded(previous, row_places),
        delay=padded(delay, row_places),
        by_sensor=padded(by_sensor, row_places),
        sensor_bounds=sensor_bounds,
        read=padded(read, read_places, step_places - 1),
        static=padded(steps.static[read], read_places),
        visible=padded(visible, visible_places, row_places - 1),
        visible_order=np.arange(visible_places),
        visible_bounds=np.searchsorted(steps.sensor.take(visible), np.arange(sensors + 1)),
        enters=padded(enters, visible_places),
        leaves=padded(leaves, visible_places),
        changes=padded(np.where(exits, by_slot - len(visible), by_slot), 2 * visible_places),
        signs=padded(np.where(exits, -1.0, 1.0), 2 * visible_places),
        slot_starts=slot_bounds[:-1],
        read_slot=padded(read_slot, read_places),
    )
    return dict(vars(layout))


@njit(cache=True)
def _link_rows(
    stay_bounds: np.ndarray,
    step_bounds: np.ndarray,
    time: np.ndarray,
    sensor: np.ndarray,
    read: np.ndarray,
    sensors: int,
    width: int,
) -> tuple[np.ndarray, ...]:
    """Compute `previous`, `delay`, `enters` and `leaves` for every row, and `read_slot`."""
    previous = np.empty_like(sensor)
    enters = np.empty_like(sensor)
    leaves = np.empty_like(sensor)
    delay = np.empty(len(sensor), np.float32)
    read_slot = np.empty(len(read), np.int32)
    done = 0
    latest = np.empty(sensors, np.int64)
    since = np.empty(sensors, np.int64)
    for stay in range(len(stay_bounds) - 1):
        slot = stay * width
        latest[:] = -1
        for step in range(stay_bounds[stay], stay_bounds[stay + 1]):
            for r in range(step_bounds[step], step_bounds[step + 1]):
                m = sensor[r]
                if latest[m] < 0:
                    since[m] = time[stay_bounds[stay]]
                else:
                    leaves[latest[m]] = slot
                previous[r] = latest[m]
                delay[r] = (time[step] - since[m]) / HOUR
                enters[r] = slot
                latest[m] = r
                since[m] = time[step]
            if done < len(read) and read[done] == step:
                read_slot[done] = slot
                done = done + 1
                slot = slot + 1
        leaves[latest[latest >= 0]] = slot
    return previous, delay, enters, leaves, read_slot


@njit(cache=True)
def _grouped(key: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Counting-sort keys below `size`: return the stable order, and each key's bounds in it."""
    order = np.empty_like(key)
    bounds = np.zeros(size + 2, np.int32)
    for value in key:
        bounds[value + 2] += 1
    for n in range(size):
        bounds[n + 2] += bounds[n + 1]
    for n in range(len(key)):
        order[bounds[key[n] + 1]] = n
        bounds[key[n] + 1] += 1
    return order, bounds[:-1]


def next_size(count: int) -> int:
    """Return the next greater power of two. As a `room`, it makes few different shapes."""
    return 1 << int(count).bit_length()


def padded(array: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    """Lengthen an array to `size` rows with `filler`."""
    if size == len(array):
        return array
    return np.concatenate(
        [array, np.full((size - len(array), *array.shape[1:]), filler, array.dtype)]
    )
