"""What several test modules need."""

import contextlib
import io
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from slan_cli.main import run
from slan_runtime.readers.tables import Reader
from slan_runtime.schema.sensors import Schema, Sensor, icu_schema
from slan_runtime.timeline.account import Account
from slan_runtime.timeline.arrays import offsets
from slan_runtime.timeline.clock import HOUR
from slan_runtime.timeline.labels import Task
from slan_runtime.timeline.steps import Steps
from slan_train.fitting.train import load_dataset, train
from slan_train.model.predictor import Architecture, Predictor
from slan_train.settings import make_settings

INPUTS = Path(__file__).parent / "inputs"
GRUS = ["gru-d", "gru-mean", "gru-forward", "gru-simple"]
ORDERED = {"ordered": True, "acuity": 0.5, "tails": True}
SMALL = {"hidden": 16, "head_width": 16}


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def slan(*arguments):
    """Run the real command in this process. A traceback would fail the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["slan", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            run()
        except SystemExit as stop:
            return Outcome(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


class Quiet:
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)

    def start(self, total, done):
        pass

    def advance(self):
        pass


def settings_for(folder, recipe="bedside", **tables):
    sources = {"data": [str(folder / "measurements.csv")], "labels": str(folder / "labels.csv")}
    return make_settings(recipe, **{"sources": sources} | tables)


def train_run(folder, out, recipe="bedside", progress=None, device="cpu", **tables):
    return train(settings_for(folder, recipe, **tables), out, progress or Quiet(), device)


def dataset_of(folder, progress=None, **tables):
    return load_dataset(settings_for(folder, **tables), progress or Quiet())


def save(folder, measurements, labels):
    folder.mkdir(exist_ok=True)
    measurements.to_csv(folder / "measurements.csv", index=False)
    labels.to_csv(folder / "labels.csv", index=False)
    return folder


def read(*tables, resolution=0, schema=None, site=None, **options):
    """{(patient or stay, hours, input): value} of the steps, and the account."""
    account, schema = Account(), schema or icu_schema()
    cohort = Reader(schema, account, site).records(tables, **options).cohort(schema, account)
    steps = cohort.steps(round(resolution * HOUR), account)
    names = np.where(cohort.stays.name == "", cohort.stays.patient, cohort.stays.name)[
        steps.stay_of_step
    ]
    found = {
        (names[step], steps.time[step] / HOUR, schema.series[sensor].name): round(float(value), 4)
        for step, sensor, value in zip(steps.step_of_row, steps.sensor, steps.value, strict=True)
    }
    for step, column in zip(*np.nonzero(~np.isnan(steps.static)), strict=True):
        value, fresh = steps.static[step, column], step in steps.stay_bounds
        if fresh or value != steps.static[step - 1, column]:
            found[names[step], steps.time[step] / HOUR, schema.static[column].name] = round(
                float(value), 4
            )
    return found, account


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
