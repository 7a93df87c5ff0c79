"""A batch of stays without padding, in the form that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slan_runtime.timeline.arrays import narrowed, offsets
from slan_runtime.timeline.clock import HOUR
from slan_runtime.timeline.steps import Steps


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
    changes: Tensor
    """[2V] by slot, the moments at which visible rows enter the head (v) and leave it (V + v)."""
    slot_bounds: Tensor
    """[B · W + 1] each slot's range of `changes`. A stay has a slot per read, and some to spare."""
    read_slot: Tensor
    """[Q]"""


def pack(steps: Steps, read: np.ndarray, sensors: int, device: torch.device) -> Packed:
    stay_of_step, step, previous = steps.stay_of_step, steps.step_of_row, steps.previous
    before = np.where(previous >= 0, step[previous], steps.stay_bounds[stay_of_step][step])
    by_sensor = narrowed(steps.sensor).argsort(kind="stable")

    reads_before = offsets(np.bincount(read, minlength=len(steps.time)))
    first_read = reads_before[steps.stay_bounds]
    width = np.diff(first_read).max() + 1
    slot = reads_before[:-1] - first_read[stay_of_step] + stay_of_step * width
    enters = slot[step]
    leaves = (np.diff(first_read) + np.arange(len(steps)) * width)[stay_of_step][step]
    leaves[previous[previous >= 0]] = enters[previous >= 0]
    visible = by_sensor[(enters < leaves)[by_sensor]]
    changes = np.concatenate([enters[visible], leaves[visible]])

    def bounds(key: np.ndarray, size: int) -> np.ndarray:
        return offsets(np.bincount(key, minlength=size))

    arrays = {
        "stay_bounds": steps.stay_bounds,
        "step_bounds": steps.step_bounds,
        "sensor": steps.sensor,
        "value": steps.value,
        "previous": previous,
        "delay": (steps.time[step] - steps.time[before]) / HOUR,
        "by_sensor": by_sensor,
        "sensor_bounds": bounds(steps.sensor, sensors),
        "read": read,
        "static": steps.static[read],
        "visible": visible,
        "visible_order": np.arange(len(visible)),
        "visible_bounds": bounds(steps.sensor[visible], sensors),
        "changes": narrowed(changes).argsort(kind="stable"),
        "slot_bounds": bounds(changes, len(steps) * width),
        "read_slot": slot[read],
    }
    return Packed(**upload(arrays, device))


def upload(arrays: dict[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    """As int32 and float32 tensors. A GPU gets them in one copy that the host does not wait for."""
    bounds = offsets(np.array([-(-array.size // 4) * 4 for array in arrays.values()])).tolist()
    host = torch.empty(bounds[-1], dtype=torch.int32, pin_memory=device.type == "cuda")
    words = host.numpy()
    for start, array in zip(bounds, arrays.values(), strict=False):
        part = words[start : start + array.size]
        part.view(np.float32 if array.dtype.kind == "f" else np.int32)[:] = array.ravel()
    buffer = host.to(device, non_blocking=True)
    return {
        name: (buffer.view(torch.float32) if array.dtype.kind == "f" else buffer)[start : start + array.size].view(array.shape)
        for start, (name, array) in zip(bounds, arrays.items(), strict=False)
    }
