"""A predictor's logits over a packed batch, by whichever scan suits the device."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from slan_runtime.timeline.snapshots import Snapshots

from ..model.acuity import Acuity
from ..model.cell import SlanCell
from ..model.encoders import Encoder, Readings
from ..model.gru import GruCell
from ..model.predictor import Network, Predictor
from .fused import FusedScan
from .gru import hidden_states
from .masked import MaskedScan
from .packing import Groups, Packed, pack

_PREDICTION_ROWS = 30_000


class Scan(Protocol):
    """A way to run the SLAN cell over whole stays at once."""

    def memories(
        self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed
    ) -> tuple[Tensor, Tensor]:
        """From x [N, F] and Δ [N]: h [V, H] of the visible rows, and c [Q, H] of the read steps."""

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """Each row of x [N, K] times its sensor's matrix in weight [S, K, O]."""


def scan_for(device: torch.device) -> Scan:
    """Choose the fastest scan that this device has."""
    if device.type == "cpu":
        from . import cpu

        return FusedScan(cpu)
    if importlib.util.find_spec("triton"):
        from . import cuda

        return FusedScan(cuda)
    return MaskedScan()


def logits(model: Predictor, network: Network, batch: Packed, scan: Scan) -> Tensor:
    """Compute one member's logits [Q, outputs] at `batch.read`, as stepping would give them."""
    return with_acuity(model, learned_logits(model, network, batch, scan), batch)


def learned_logits(
    model: Predictor,
    network: Network,
    batch: Packed,
    scan: Scan,
    noise: Tensor | None = None,
    keep: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Compute the network's part of `logits`, before the acuity is added.

    In training, `noise` [N] is added to the scores. `keep` gives the dropout [n, H] of n rows or
    steps, which scales the memories that the head reads, or else the summary.
    """
    dtype = model.calibration_scale.dtype
    cell = network.cell
    head = network.head
    values = batch.value.to(dtype)
    x = model.series(_sides(model, batch) if model.ordered else values, batch.sensor, noise)
    local = None
    if isinstance(cell, SlanCell):
        h, c = scan.memories(cell, x, model.delta(batch.delay), batch)
        if head.local is not None:
            h = h * keep(batch.visible) if keep else h
            groups = Groups(batch.visible_order, batch.visible_bounds)
            local = _held(scan.per_sensor(h, head.local, groups), batch)
    else:
        score = x[:, 0]
        if isinstance(cell, GruCell):
            fused = isinstance(scan, FusedScan) and score.is_cpu
            c = hidden_states(cell, score, model.delta, batch, fused=fused)
        else:
            c = _encoded(cell, score, model.delta(batch.time), batch)
        c = c * keep(batch.read) if keep else c
    return head(local, c, model.static(batch.static.to(dtype)))


def _sides(model: Predictor, batch: Packed) -> Tensor:
    dtype = model.calibration_scale.dtype
    return model.sides(batch.value.to(dtype), batch.scatter.to(dtype), batch.sensor)


def with_acuity(model: Predictor, learned: Tensor, batch: Packed) -> Tensor:
    """Add to the task's logits what critical values add. The auxiliary ones get nothing."""
    if not model.acuity:
        return learned
    added = model.acuity(_latest_severity(model.acuity, _sides(model, batch), batch))
    return learned + pad(added.expand(-1, model.width), (0, learned.shape[1] - model.width))


def _latest_severity(acuity: Acuity, sides: Tensor, batch: Packed) -> Tensor:
    """[Q, groups]: at each read step, each group's severity when it was last measured."""
    steps = len(batch.time)
    device = sides.device
    rows = torch.arange(len(sides), dtype=torch.int32, device=device)
    # Rows of padding fall into one step more, which is cut off.
    cells = torch.searchsorted(batch.step_bounds[1:], rows, right=True), batch.sensor.long()
    severity, measured = sides.new_zeros(2, steps + 1, len(acuity.membership))
    severity.index_put_(cells, acuity.severity(sides, batch.sensor))
    measured.index_put_(cells, torch.ones_like(sides[:, 0]))
    fresh, is_new = acuity.by_group(severity[:steps], measured[:steps])

    # A stay's first step counts as measuring every group, so that no stay inherits a severity.
    is_new.index_fill_(0, batch.stay_bounds[:-1].long().clamp(max=steps - 1), True)
    latest = (is_new.T * torch.arange(steps, device=device)).contiguous().cummax(1).values.T
    return fresh.gather(0, latest.index_select(0, batch.read))


def _encoded(encoder: Encoder, score: Tensor, time: Tensor, batch: Packed) -> Tensor:
    stay, position, step = batch.places()
    if not torch.equal(batch.read, batch.stay_bounds[1:] - 1):
        raise ValueError("An encoder sees whole stays, so it may be read at their ends only.")
    readings = Readings(stay[step], position[step], time[step], batch.sensor.long(), score)
    return encoder(readings, len(batch.read))


@torch.no_grad()
def predict(model: Predictor, members: Sequence[Network], snapshots: Snapshots) -> np.ndarray:
    """Compute the members' mean logits for the task, [snapshots, outputs]."""
    steps = snapshots.steps
    scan = scan_for(model.device)
    read, position = np.unique(snapshots.step, return_inverse=True)
    stays = np.unique(steps.stay_of_step[read])
    is_read = np.zeros(len(steps.time), bool)
    is_read[read] = True
    part = steps.step_bounds[steps.stay_bounds[stays]] // _PREDICTION_ROWS
    results = []
    for chosen in np.split(stays, np.flatnonzero(np.diff(part)) + 1):
        read_in_batch = np.flatnonzero(is_read[steps.steps_of(chosen)])
        batch = pack(steps[chosen], read_in_batch, model.sensors, model.device)
        each = [logits(model, member, batch, scan)[:, : model.width] for member in members]
        results.append(torch.stack(each).mean(0))
    return torch.cat(results).cpu().numpy()[position]


def _held(parts: Tensor, batch: Packed) -> Tensor:
    """At each read step, the sum of each sensor's latest part: a running sum of what changed."""
    slots = _ChangePerSlot.apply(parts, batch)
    running = slots.view(len(batch.stay_bounds) - 1, -1, parts.shape[1]).cumsum(1)
    return running.flatten(0, 1).index_select(0, batch.read_slot)


class _ChangePerSlot(torch.autograd.Function):
    """Both directions only gather, which is quick, and on a GPU gives the same bits each time."""

    @staticmethod
    def forward(ctx: Any, parts: Tensor, batch: Packed) -> Tensor:
        ctx.batch = batch
        signs = batch.signs.to(parts.dtype)
        return embedding_bag(
            batch.changes, parts.detach(), batch.slot_starts, mode="sum", per_sample_weights=signs
        )

    @staticmethod
    def backward(ctx: Any, slots: Tensor) -> tuple[Tensor, None]:
        entering = slots.index_select(0, ctx.batch.enters)
        return entering.sub_(slots.index_select(0, ctx.batch.leaves)), None
