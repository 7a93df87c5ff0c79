"""A batch of stays without padding, in the form that the kernels read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slan_runtime.timeline.arrays import narrowed, offsets
from slan_runtime.timeline.clock import HOUR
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
    """[B + 1]; this and the next three are those of `Steps`."""
    step_bounds: Tensor
    sensor: Tensor
    value: Tensor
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


def pack(steps: Steps, read: np.ndarray, sensors: int, device: torch.device) -> Packed:
    return Packed(**upload(lay_out(steps, read, sensors), device))


def lay_out(
    steps: Steps, read: np.ndarray, sensors: int, room: Callable[[int], int] = int
) -> Arrays:
    """The fields of `Packed`, with `room(n)` places for n of anything but stays.

    Spare places lie outside every bound, so kernels pass over them, and they yield spare logits.
    """
    stay_of_step, step, previous = steps.stay_of_step, steps.step_of_row, steps.previous
    before = np.where(previous >= 0, step[previous], steps.stay_bounds[stay_of_step][step])
    by_sensor = steps.by_sensor

    reads_before = offsets(np.bincount(read, minlength=len(steps.time)))
    first_read = reads_before[steps.stay_bounds]
    width = room(np.diff(first_read).max() + 1)
    slot = reads_before[:-1] - first_read[stay_of_step] + stay_of_step * width
    enters = slot[step]
    leaves = (np.diff(first_read) + np.arange(len(steps)) * width)[stay_of_step][step]
    leaves[previous[previous >= 0]] = enters[previous >= 0]
    visible = by_sensor[(enters < leaves)[by_sensor]]
    changes = np.concatenate([enters[visible], leaves[visible]])
    by_slot = narrowed(changes).argsort(kind="stable")
    exits = by_slot >= len(visible)

    def bounds(key: np.ndarray, size: int) -> np.ndarray:
        return offsets(np.bincount(key, minlength=size))

    rows, times, reads, shown = map(room, (len(step), len(steps.time), len(read), len(visible)))
    return {
        "stay_bounds": steps.stay_bounds,
        "step_bounds": padded(steps.step_bounds, times + 1, len(step)),
        "sensor": padded(steps.sensor, rows),
        "value": padded(steps.value, rows),
        "previous": padded(previous, rows),
        "delay": padded((steps.time[step] - steps.time[before]) / HOUR, rows),
        "by_sensor": padded(by_sensor, rows),
        "sensor_bounds": bounds(steps.sensor, sensors),
        "read": padded(read, reads, times - 1),
        "static": padded(steps.static[read], reads),
        "visible": padded(visible, shown, rows - 1),
        "visible_order": np.arange(shown),
        "visible_bounds": bounds(steps.sensor[visible], sensors),
        "enters": padded(enters[visible], shown),
        "leaves": padded(leaves[visible], shown),
        "changes": padded(by_slot - exits * len(visible), 2 * shown),
        "signs": padded(1.0 - 2 * exits, 2 * shown),
        "slot_starts": bounds(changes, len(steps) * width)[:-1],
        "read_slot": padded(slot[read], reads),
    }


def next_size(count: int) -> int:
    """A `room` that always leaves a spare place, and makes few different shapes."""
    return 1 << int(count).bit_length()


def padded(array: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    if size == len(array):
        return array
    return np.concatenate(
        [array, np.full((size - len(array), *array.shape[1:]), filler, array.dtype)]
    )
