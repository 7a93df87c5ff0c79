"""Move a batch's arrays to the device in one copy that the host does not wait for."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from slan_runtime.arrays import offsets
from slan_runtime.gc_pause import gc_paused

Arrays = dict[str, np.ndarray]
_Shapes = tuple[tuple[int, ...], ...]


def upload(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """Copy arrays to a device, as int32 and float32 tensors."""
    if device.type == "cpu":
        return {name: torch.from_numpy(np.asarray(a, _type(a))) for name, a in arrays.items()}
    return _views(_stage(arrays).to(device, non_blocking=True), arrays)


class Replayed:
    """Runs a training step as one CUDA graph per shape of batch.

    Launching the step's kernels one by one is far slower.
    """

    def __init__(self, step: Callable[[dict[str, Tensor]], None], device: torch.device) -> None:
        self._step = step
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._buffers: dict[_Shapes, Tensor] = {}
        self._graphs: dict[_Shapes, torch.cuda.CUDAGraph] = {}

    def __call__(self, arrays: Arrays) -> None:
        """Copy a batch to the device and run the step on it."""
        shapes = tuple(array.shape for array in arrays.values())
        staged = _stage(arrays)
        # The first of a shape runs as usual, and compiles what it needs.
        if shapes not in self._buffers:
            self._buffers[shapes] = staged.to(self._device, non_blocking=True)
            self._step(_views(self._buffers[shapes], arrays))
            return
        self._buffers[shapes].copy_(staged, non_blocking=True)
        if shapes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            # Collecting an earlier fit's graphs now would spoil the capture.
            with gc_paused(), torch.cuda.graph(graph, self._pool):
                self._step(_views(self._buffers[shapes], arrays))
            self._graphs[shapes] = graph
        self._graphs[shapes].replay()


def _type(array: np.ndarray) -> type:
    return np.float32 if array.dtype.kind == "f" else np.int32


def _starts(arrays: Arrays) -> list[int]:
    """Place the arrays in one buffer of 4-byte words: return each start, and then the size.

    Each starts on a multiple of 16 bytes, for which Triton compiles a single, faster variant.
    """
    return offsets(np.array([(array.size + 3) // 4 * 4 for array in arrays.values()])).tolist()


def _stage(arrays: Arrays) -> Tensor:
    """Copy the arrays into one pinned buffer on the host."""
    *starts, size = _starts(arrays)
    host = torch.empty(size, dtype=torch.int32, pin_memory=True)
    words = host.numpy()
    for start, array in zip(starts, arrays.values(), strict=True):
        words.view(_type(array))[start : start + array.size] = array.ravel()
    return host


def _views(words: Tensor, arrays: Arrays) -> dict[str, Tensor]:
    """Find each of the arrays in a copy of their staged buffer."""
    floats = words.view(torch.float32)
    views = {}
    for start, (name, array) in zip(_starts(arrays), arrays.items(), strict=False):
        source = floats if array.dtype.kind == "f" else words
        views[name] = source[start : start + array.size].view(array.shape)
    return views
