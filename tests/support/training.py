"""Small training runs, and random models and stays for the kernels."""

import itertools

import numpy as np
import torch

from slan_runtime.arrays import offsets
from slan_runtime.clock import HOUR
from slan_runtime.outcomes.task import Task
from slan_runtime.schema.sensors import Schema, Sensor
from slan_runtime.timeline.steps import Steps
from slan_train.fitting.train import load_dataset, train
from slan_train.model.predictor import Architecture, Predictor
from slan_train.settings import make_settings

GRUS = ["gru-d", "gru-mean", "gru-forward", "gru-simple"]
ORDERED = {"ordered": True, "acuity": 0.5, "tails": True}
SMALL = {"hidden": 16, "head_width": 16}


class Quiet:
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)

    def start(self, total, done):
        pass

    def advance(self):
        pass


class Interrupts(Quiet):
    """Stops a fit after this many batches, as Ctrl-C would."""

    def __init__(self, batches):
        super().__init__()
        self.left = batches

    def advance(self):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def weights(run):
    return run.predictor().state_dict()


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def settings_for(folder, recipe="bedside", **tables):
    sources = {"data": [str(folder / "measurements.csv")], "labels": str(folder / "labels.csv")}
    return make_settings(recipe, **{"sources": sources} | tables)


def train_run(folder, out, recipe="bedside", progress=None, device="cpu", **tables):
    return train(settings_for(folder, recipe, **tables), out, progress or Quiet(), device)


def dataset_of(folder, progress=None, **tables):
    return load_dataset(settings_for(folder, **tables), progress or Quiet())


_ORDERS = [
    {"normal": (-0.5, 0.5), "worse": "both", "critical": {"low": -1.5}, "vital_sign": "pulse"},
    {"normal": (-0.5, 0.5), "worse": "low", "critical": {"low": -1.5}, "vital_sign": "pressure"},
    {"normal": (-0.5, 0.5), "worse": "high", "critical": {"high": 1.5}},
    {"normal": (0, 1), "worse": "both"},
    {},
]


def random_predictor(sensors=5, aggregation="mean", hidden=16, head="both", seed=0, **shape):
    """With weights far from their small initial values, so that every term matters."""
    torch.manual_seed(seed)
    static = [Sensor("age", static=True), Sensor("unit", static=True, categories={"a": 0, "b": 1})]
    orders = itertools.cycle(_ORDERS if shape.get("ordered") else [{}])
    schema = Schema([*(Sensor(f"s{i}", **next(orders)) for i in range(sensors)), *static])
    shape = {"head_width": 16, "scaling": "quantile", "thresholds": 2} | shape
    model = Predictor(
        schema, Task("label", 48), Architecture(hidden, 16, aggregation, head, **shape)
    )
    sample = np.random.default_rng(seed).normal(size=300).astype(np.float32)
    model.series.fit([sample] * sensors)
    model.static.scaling.fit([sample] * 2)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def random_steps(lengths, sensors=5, density=0.4, seed=0, scatter=0):
    """Some steps measure nothing, and some static features are unknown."""
    random, total = np.random.default_rng(seed), sum(lengths)
    mask = random.random((total, sensors)) < density
    time = np.concatenate([random.integers(1, 3 * HOUR, n).cumsum() for n in lengths])
    static = random.choice([0, 1, np.nan], (total, 2)).astype(np.float32)
    values = random.normal(size=mask.sum()).astype(np.float32)
    return Steps(
        offsets(np.array(lengths)),
        time,
        static,
        offsets(mask.sum(1)),
        mask.nonzero()[1].astype(np.int32),
        values,
        (scatter * random.normal(size=len(values)).clip(0)).astype(np.float32),
    )
