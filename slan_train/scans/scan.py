"""A predictor's logits over a packed batch, by whichever scan suits the device."""

import importlib.util
from typing import Protocol

import torch
from torch import Tensor

from ..model.cell import SlanCell
from ..model.predictor import Predictor
from .fused import FusedScan
from .masked import MaskedScan
from .packing import Groups, Packed


class Scan(Protocol):
    def memories(self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed) -> tuple[Tensor, Tensor]:
        """From x [N, F] and Δ [N]: h [V, H] of the visible rows, and c [Q, H] of the read steps."""

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """Each row of x [N, K] times its sensor's matrix in weight [S, K, O]."""


def scan_for(device: torch.device) -> Scan:
    if device.type == "cpu":
        from . import cpu

        return FusedScan(cpu)
    if importlib.util.find_spec("triton"):
        from . import cuda

        return FusedScan(cuda)
    return MaskedScan()


def logits(model: Predictor, batch: Packed, scan: Scan) -> Tensor:
    """[Q, outputs]: what stepping through each stay with `Predictor.forward` gives at `batch.read`."""
    dtype, network = model.calibration_scale.dtype, model.network
    x = model.series(model.series.scaling(batch.value.to(dtype), batch.sensor))
    h, c = scan.memories(network.cell, x, model.delta(batch.delay), batch)
    local = None
    if network.head.local is not None:
        groups = Groups(batch.visible_order, batch.visible_bounds)
        local = _held(scan.per_sensor(h, network.head.local, groups), batch)
    return network.head(local, c, model.static(batch.static.to(dtype)))


def _held(parts: Tensor, batch: Packed) -> Tensor:
    """At each read step, the sum of each sensor's latest part: a running sum of what changed."""
    changes = torch.cat([parts, -parts]).index_select(0, batch.changes)
    slots = torch.segment_reduce(changes, "sum", offsets=batch.slot_bounds, unsafe=True)
    running = slots.view(len(batch.stay_bounds) - 1, -1, parts.shape[1]).cumsum(1)
    return running.flatten(0, 1).index_select(0, batch.read_slot)
