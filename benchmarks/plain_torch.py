"""The baseline of the speed benchmarks: SLAN as it is usually written, padded and masked."""

from typing import NamedTuple

import numpy as np
import torch
from harness import seconds


class PaddedBatch(NamedTuple):
    """B stays, padded to T steps."""

    values: torch.Tensor
    """[T, B, sensors]"""
    mask: torch.Tensor
    """[T, B, sensors]"""
    dt: torch.Tensor
    """[T, B]"""
    static: torch.Tensor
    """[B, static features]"""


def padded(steps, model):
    """Pad stays to the longest, on the model's device."""
    stay = steps.stay_of_step
    position = np.arange(len(stay)) - steps.stay_bounds[stay]

    def on_grid(rows):
        grid = np.zeros((steps.lengths.max(), len(steps), *rows.shape[1:]), rows.dtype)
        grid[position, stay] = rows
        return grid

    values, mask, _ = steps.dense(np.arange(len(stay)), model.sensors)
    static = steps.static[steps.stay_bounds[1:] - 1]
    arrays = on_grid(values), on_grid(mask), on_grid(steps.dt), static
    return PaddedBatch(*(torch.from_numpy(array).to(model.device) for array in arrays))


def plain_cell(cell, x, delta, mask, h, c):
    """Take one step. This is a copy of the cell, so that tuning the cell leaves the baseline."""

    def per_sensor(parts, weight):
        return torch.bmm(torch.cat(parts, -1).transpose(0, 1), weight).transpose(0, 1)

    omega, phi = cell.time2vec.unbind(1)
    tau = torch.sin(omega * delta.unsqueeze(-1) + phi)
    switch = mask.unsqueeze(-1)
    gamma1, gamma2, gamma3 = per_sensor([tau, x], cell.decay).tanh().chunk(3, -1)
    f, i, o, g = per_sensor([gamma1 * h, x], cell.gates).chunk(4, -1)
    kept = f.sigmoid() * c.unsqueeze(1)
    added = i.sigmoid() * g.tanh()
    count = switch.sum(1, keepdim=True, dtype=c.dtype)
    mean = (switch / count.clamp(min=1) * (kept + added * gamma2)).sum(1)
    h_m = o.sigmoid() * torch.tanh(kept + added * gamma3)
    return torch.where(switch, h_m, h), torch.where(count[:, 0] > 0, mean, c)


def plain_logits(model, batch):
    """Step through a batch with one `bmm` over all sensors, and apply the head at the end only."""
    values, mask, dt, static = batch
    network = model.members[0]
    values = torch.where(mask, values, 0)
    x = model.series(model.sides(values, torch.zeros_like(values)) if model.ordered else values)
    state = model.new_state(len(static))
    delay = state["delay"]
    h = state["memory_0"]
    c = state["summary_0"]
    for step in range(len(x)):
        delay = delay + dt[step, :, None]
        h, c = plain_cell(network.cell, x[step], model.delta(delay), mask[step], h, c)
        delay = delay * ~mask[step]
    return network.head(network.head.read_memories(h), c, model.static(static))


def plain_training_step(model, steps, batches, size=16):
    """Return the mean seconds per training step, on random batches that are padded beforehand."""
    random = np.random.default_rng(0)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    inputs = [
        padded(steps[random.choice(len(steps), size, replace=False)], model)
        for _ in range(batches + 1)
    ]

    def fit(part):
        for batch in part:
            optimiser.zero_grad()
            torch.nn.functional.softplus(plain_logits(model, batch)).mean().backward()

            optimiser.step()
        model.members[0].head.bias.sum().item()  # waits for a GPU

    fit(inputs[:1])
    return seconds(lambda: fit(inputs[1:]), 1) / batches
