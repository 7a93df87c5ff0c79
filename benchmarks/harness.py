"""What the speed benchmarks share: timing, the plain PyTorch baseline, and PhysioNet 2012."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import slan_runtime
from slan_export.export import export
from slan_train.fitting.batches import Epochs
from slan_train.fitting.loop import Fit
from slan_train.fitting.train import Silent, load_dataset, new_predictor, train
from slan_train.settings import make_settings

DATA = Path(os.environ["SLAN_DATA"]) / "physionet2012"
SLAN = Path(sys.executable).with_name("slan")
# A child's peak memory counts that of the process it was forked from, so a small one starts it.
LAUNCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def whole_process(*command, repeats=5):
    """Median seconds and peak megabytes."""
    runs = [
        subprocess.check_output([sys.executable, "-c", LAUNCH, *map(str, command)]).split()
        for _ in range(repeats)
    ]
    return np.median(np.array(runs, float), axis=0)


def seconds(work, repeats=3):
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_gigabytes():
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024)
        / 1e9
    )


def report(what, ours, against, theirs, *, faster=True):
    def show(value):
        return (
            f"{value:.3g} s"
            if value >= 0.1
            else f"{value * 1e3:.3g} ms"
            if value >= 1e-3
            else f"{value * 1e6:.3g} µs"
        )

    ratio = f"{theirs / ours:.1f} times faster than" if faster else f"{ours / theirs:.2f} times"
    print(f"{what}: {show(ours)}, {ratio} {against} ({show(theirs)})", flush=True)


def physionet_fit(recipe, device, **tables):
    """A fit that is ready for its first epoch, with its model, its stays and its data set."""
    settings = make_settings(recipe, sources={"data": [str(DATA)]}, **tables)
    dataset = load_dataset(settings, Silent())
    training = settings.training_for(dataset.stays)
    epochs = Epochs(dataset, training)
    model = new_predictor(dataset, epochs.charts.plain, settings).to(device)
    return Fit(model, 0, dataset, training, epochs), model, epochs.charts.plain, dataset


def exported(recipe, **tables):
    """A model of that shape, loaded from its file. One epoch is enough for timing it."""
    tables["training"] = tables.get("training", {}) | {"epochs": 1}
    with tempfile.TemporaryDirectory() as folder:
        settings = make_settings(recipe, sources={"data": [str(DATA)]}, **tables)
        export(train(settings, Path(folder, "run"), Silent(), "cpu"), Path(folder, "model.onnx"))
        return slan_runtime.load(Path(folder, "model.onnx"), "cpu")


def padded(steps, model):
    """[T, B, ...] values, mask and dt, and each stay's static features."""
    stay = steps.stay_of_step
    position = np.arange(len(stay)) - steps.stay_bounds[stay]
    shape = (steps.lengths.max(), len(steps))
    tensors = []
    for rows in (*steps.dense(np.arange(len(stay)), model.sensors)[:2], steps.dt):
        tensors.append(np.zeros(shape + rows.shape[1:], rows.dtype))
        tensors[-1][position, stay] = rows
    return [
        torch.from_numpy(a).to(model.device)
        for a in (*tensors, steps.static[steps.stay_bounds[1:] - 1])
    ]


def plain_cell(cell, x, delta, mask, h, c):
    """The usual way to write the step. It is kept here so that the baseline does not move."""

    def per_sensor(parts, weight):
        return torch.bmm(torch.cat(parts, -1).transpose(0, 1), weight).transpose(0, 1)

    omega, phi = cell.time2vec.unbind(1)
    tau, switch = torch.sin(omega * delta.unsqueeze(-1) + phi), mask.unsqueeze(-1)
    gamma1, gamma2, gamma3 = per_sensor([tau, x], cell.decay).tanh().chunk(3, -1)
    f, i, o, g = per_sensor([gamma1 * h, x], cell.gates).chunk(4, -1)
    kept, added = f.sigmoid() * c.unsqueeze(1), i.sigmoid() * g.tanh()
    count = switch.sum(1, keepdim=True, dtype=c.dtype)
    mean = (switch / count.clamp(min=1) * (kept + added * gamma2)).sum(1)
    h_m = o.sigmoid() * torch.tanh(kept + added * gamma3)
    return torch.where(switch, h_m, h), torch.where(count[:, 0] > 0, mean, c)


def plain_logits(model, values, mask, dt, static):
    """Masked and padded, with one `bmm` over all sensors per step, and the head at the end only."""
    network = model.members[0]
    x = model.series(model.series.scaling(torch.where(mask, values, 0)))
    delay, h, c = model.new_state(values.shape[1]).values()
    for step in range(len(x)):
        delay = delay + dt[step, :, None]
        h, c = plain_cell(network.cell, x[step], model.delta(delay), mask[step], h, c)
        delay = delay * ~mask[step]
    return network.head(network.head.read_memories(h), c, model.static(static))


def plain_training_step(model, steps, batches, size=16):
    """Mean seconds per step on random batches, which are padded beforehand."""
    random = np.random.default_rng(0)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    inputs = [
        padded(steps[random.choice(len(steps), size, replace=False)], model)
        for _ in range(batches + 1)
    ]

    def fit(part):
        for batch in part:
            optimiser.zero_grad()
            torch.nn.functional.softplus(plain_logits(model, *batch)).mean().backward()
            optimiser.step()
        model.members[0].head.bias.sum().item()  # waits for a GPU

    fit(inputs[:1])
    return seconds(lambda: fit(inputs[1:]), 1) / batches
