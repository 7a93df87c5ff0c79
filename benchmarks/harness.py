"""What the benchmarks share: timing, reporting, and models and stays of PhysioNet 2012."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import slan_runtime
from slan_export.export import export
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.timeline.steps import Steps
from slan_train.data.dataset import Dataset
from slan_train.fitting.batches import Epochs
from slan_train.fitting.distributed import join_processes
from slan_train.fitting.loop import Fit
from slan_train.fitting.train import Silent, load_dataset, train
from slan_train.fitting.trainer import new_predictor
from slan_train.model.predictor import Predictor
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


class Cost(NamedTuple):
    """A process's time and peak memory."""

    seconds: float
    megabytes: float


class Training(NamedTuple):
    """A fit that is ready for its first epoch, and what it works on."""

    fit: Fit
    model: Predictor
    steps: Steps
    dataset: Dataset


def run_parts(description, *parts):
    """Run the functions that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(by_name), help=", ".join(by_name))
    names = parser.parse_args().parts
    if unknown := set(names) - set(by_name):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for name in names:
        by_name[name]()


def slan(*arguments):
    """Run a slan command, and return its standard output."""
    command = [sys.executable, "-m", "slan_cli", *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)


def whole_process(*command, repeats=5):
    """Run a command several times, and return its median cost."""
    runs = [
        subprocess.check_output([sys.executable, "-c", LAUNCH, *map(str, command)]).split()
        for _ in range(repeats)
    ]
    return Cost(*np.median(np.array(runs, float), axis=0))


def seconds(work, repeats=3):
    """Call `work` several times, and return its median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def epoch_seconds(fit, repeats=3):
    """Time an epoch on the CPU, after one that compiles the kernels."""
    with join_processes("cpu"):
        fit.train_epoch()
        return seconds(fit.train_epoch, repeats)


def peak_gigabytes():
    """Return this process's peak memory so far."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def report(what, ours, against, theirs, *, faster=True):
    """Print our time beside another: as a speed-up if `faster`, and otherwise as a ratio."""

    def show(value):
        if value >= 0.1:
            return f"{value:.3g} s"
        if value >= 1e-3:
            return f"{value * 1e3:.3g} ms"
        return f"{value * 1e6:.3g} µs"

    ratio = f"{theirs / ours:.1f} times faster than" if faster else f"{ours / theirs:.2f} times"
    print(f"{what}: {show(ours)}, {ratio} {against} ({show(theirs)})", flush=True)


def physionet_cohort():
    """Read PhysioNet 2012, and return its cohort and its labels with the papers' split."""
    records = Reader(icu_schema(), IngestReport()).records(DATA)
    cohort = records.cohort(icu_schema(), IngestReport())
    return cohort, records.labels.attach(cohort, records.labels.split, IngestReport())


def as_table(rows, schema):
    """Turn measurements back into a long table, as a user would give it."""
    sensor = np.array(schema.names, object)[rows.sensor]
    return pd.DataFrame(
        {"patient": rows.stay, "time": rows.time / HOUR, "sensor": sensor, "value": rows.value}
    )


def physionet_fit(recipe, device, **tables):
    """Prepare a fit on PhysioNet 2012. `tables` are settings over the recipe's."""
    settings = make_settings(recipe, sources={"data": [str(DATA)]}, **tables)
    dataset = load_dataset(settings, Silent())
    training = settings.training_for(dataset.stays)
    epochs = Epochs(dataset, training)
    model = new_predictor(dataset, epochs.augmenter.plain, settings).to(device)
    return Training(
        Fit(model, 0, dataset, training, epochs), model, epochs.augmenter.plain, dataset
    )


def exported(recipe, **tables):
    """Train a model for one epoch, which is enough for timing it, and load its exported file."""
    tables["training"] = tables.get("training", {}) | {"epochs": 1}
    with tempfile.TemporaryDirectory() as folder:
        settings = make_settings(recipe, sources={"data": [str(DATA)]}, **tables)
        export(train(settings, Path(folder, "run"), Silent(), "cpu"), Path(folder, "model.onnx"))
        return slan_runtime.load(Path(folder, "model.onnx"), "cpu")
