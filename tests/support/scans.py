"""The oracle for every scan: stepping the torch cell."""

import copy

import numpy as np
import torch

from slan_train.scans.packing import Packed, lay_out
from slan_train.scans.scan import logits
from slan_train.scans.transfer import upload

AGGREGATIONS = ["mean", "max", "attention"]
CPU = torch.device("cpu")


def stepped(model, steps):
    """The logit at every step, one stay at a time through `Predictor.forward`."""
    values, mask, scatter = map(
        torch.tensor, steps.dense(np.arange(len(steps.time)), model.sensors)
    )
    inputs = (
        values.double(),
        mask,
        torch.tensor(steps.dt).double(),
        torch.tensor(steps.static).double(),
    )
    results = []
    for step in range(len(steps.time)):
        if step in steps.stay_bounds:
            state = [*model.new_state(1).values()]
        if model.reads_sides:
            state[-1] = scatter[step : step + 1].double()
        _, logit, *state = model(*(tensor[step : step + 1] for tensor in inputs), *state)
        results.append(logit)
    return torch.cat(results)


def assert_matches_cell(scan, model, steps, read, device=CPU, room=int):
    """Compare a scan's logits and gradients with those of stepping the float64 cell."""
    reference = copy.deepcopy(model).double()
    model = copy.deepcopy(model).to(device)
    weights = torch.linspace(-1, 2, len(read))[:, None]
    expected = stepped(reference, steps)[read]
    batch = Packed(**upload(lay_out(steps, read, model.sensors, room), device))
    actual = logits(model, model.members[0], batch, scan)[: len(read)].cpu()
    for result in (expected, actual):
        (result * weights).sum().backward()
    torch.testing.assert_close(actual.double(), expected, atol=2e-5, rtol=1e-5)
    for (name, parameter), exact in zip(
        model.named_parameters(), reference.parameters(), strict=True
    ):
        error = (parameter.grad.cpu() - exact.grad).abs().max()
        assert error <= 1e-6 + 5e-5 * exact.grad.abs().max(), name
