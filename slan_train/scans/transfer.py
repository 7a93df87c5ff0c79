"""A batch's arrays to the device in one copy that the host does not wait for."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from slan_runtime.arrays import offsets
from slan_runtime.gc_pause import gc_paused

Arrays = dict[str, np.ndarray]


def upload(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """As int32 and float32 tensors."""
    if device.type == "cpu":
        return {name: torch.from_numpy(np.asarray(a, _type(a))) for name, a in arrays.items()}
    return _views(_stage(arrays).to(device, non_blocking=True), arrays)


class Replayed:
    """A step as one CUDA graph per shape of batch; launching its kernels singly is far slower."""

    def __init__(self, step: Callable[[dict[str, Tensor]], None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._pool = torch.cuda.graph_pool_handle()
        self._buffers: dict[tuple[tuple[int, ...], ...], Tensor] = {}
        self._graphs: dict[tuple[tuple[int, ...], ...], torch.cuda.CUDAGraph] = {}

    def __call__(self, arrays: Arrays) -> None:
        shapes, staged = (tuple(array.shape for array in arrays.values()), _stage(arrays))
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
    """Each array starts on 16 bytes, for which Triton compiles a single, faster variant."""
    return offsets(np.array([(array.size + 3) // 4 * 4 for array in arrays.values()])).tolist()


def _stage(arrays: Arrays) -> Tensor:
    *starts, size = _starts(arrays)
    host = torch.empty(size, dtype=torch.int32, pin_memory=True)
    words = host.numpy()
    for start, array in zip(starts, arrays.values(), strict=True):
        words.view(_type(array))[start : start + array.size] = array.ravel()
    return host


def _views(words: Tensor, arrays: Arrays) -> dict[str, Tensor]:
    floats = words.view(torch.float32)
    return {
        name: (floats if array.dtype.kind == "f" else words)[start : start + array.size].view(
            array.shape
        )
        for start, (name, array) in zip(_starts(arrays), arrays.items(), strict=False)
    }
