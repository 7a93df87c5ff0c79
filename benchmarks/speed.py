"""Training and scoring beside their baselines, in one run. Run it on an otherwise idle machine.

python benchmarks/speed.py [--peer PYTHON_WITH_PYPOTS] [PART ...]
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import (
    DATA,
    SLAN,
    as_table,
    epoch_seconds,
    exported,
    peak_gigabytes,
    physionet_fit,
    report,
    seconds,
    whole_process,
)
from plain_torch import padded, plain_logits, plain_training_step

import slan_runtime
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.scoring.batches import run_steps
from slan_runtime.timeline.measurements import valid_readings
from slan_train.data.dataset import make_dataset
from slan_train.data.labelled_cohort import label_cohort
from slan_train.fitting.batches import Epochs
from slan_train.fitting.distributed import join_processes
from slan_train.fitting.loop import Fit
from slan_train.fitting.trainer import new_predictor
from slan_train.settings import make_settings

HERE = Path(__file__).parent


def read_cohort():
    """Read PhysioNet 2012 with the shipped model's sensors."""
    schema = slan_runtime.load("physionet2012", "cpu").schema
    return Reader(schema, IngestReport()).records(DATA).cohort(schema, IngestReport())


def first_stays(cohort, count):
    """Return the first stays of a cohort as a user's table."""
    rows = valid_readings(cohort.measurements[cohort.measurements.stay < count], cohort.schema)
    return as_table(rows, cohort.schema)


def measure_peer(python):
    """Time PyPOTS on the training stays, in the 48 hourly bins that it takes."""
    _, model, steps, dataset = physionet_fit("paper", "cpu")
    x = np.full((len(steps), 48, model.sensors), np.nan, np.float32)
    scores = model.series.scaling(torch.from_numpy(steps.value), torch.from_numpy(steps.sensor))
    hour = np.minimum(steps.time[steps.step_of_row] // HOUR, 47)
    x[steps.stay_of_row, hour, steps.sensor] = scores.numpy()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "stays.npz", x=x, y=dataset.examples.value[:, 0].astype(int))
        output = subprocess.check_output(
            ["env", "-u", "GOMP_SPINCOUNT", python, HERE / "peer.py", "stays.npz"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
        )
    return json.loads(output.splitlines()[-1])


def training(peer):
    """Time an epoch beside plain PyTorch, the peer, a busy program and the reading of the data."""
    reading = seconds(lambda: read_cohort().steps(0))
    fit, model, steps, _ = physionet_fit("paper", "cpu")
    with join_processes("cpu"):
        fit.train_epoch()
        epoch = seconds(fit.train_epoch)
        memory = peak_gigabytes()
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                crowded = seconds(fit.train_epoch, 1)
            finally:
                neighbour.kill()
    report(
        "Epoch, H = 64, batch 16",
        epoch,
        "plain masked PyTorch",
        plain_training_step(model, steps, 60) * len(steps) / 16,
    )
    if peer:
        report("The same", epoch, "PyPOTS GRU-D", peer["epoch"])
    report("The same beside a busy program", crowded, "alone", epoch, faster=False)
    report("Reading 12,000 stays", reading, "that epoch", epoch, faster=False)
    print(f"Peak memory of reading and training: {memory:.2f} GB")
    bedside = epoch_seconds(physionet_fit("bedside", "cpu").fit)
    report("Epoch of the bedside recipe", bedside, "the paper's", epoch, faster=False)


def wide(_):
    """Time training with 1,000 sensors, at PhysioNet 2012's 434 values in 75 steps per stay."""
    random = np.random.default_rng(0)
    stays = 500
    rows = 434
    frame = pd.DataFrame(
        {
            "patient": np.arange(stays).repeat(rows),
            "time": random.integers(1, 76, stays * rows) * 0.64,
            "sensor": [f"s{n}" for n in random.integers(1000, size=stays * rows)],
            "value": random.normal(size=stays * rows),
        }
    )
    labels = pd.DataFrame({"patient": range(stays), "end": 49, "label": np.arange(stays) % 2})
    settings = make_settings("paper", data={"window": 48})
    records = Reader(icu_schema(), IngestReport()).records(frame, labels=labels)
    dataset = make_dataset(label_cohort(records, settings.data, IngestReport()), settings)
    epochs = Epochs(dataset, settings.training_for(stays))
    model = new_predictor(dataset, epochs.augmenter.plain, settings)
    with join_processes("cpu"):
        fit = Fit(model, 0, dataset, settings.training_for(stays), epochs)
        fit.train_epoch()
        step = seconds(fit.train_epoch) / epochs.batches
        memory = peak_gigabytes()
    report(
        "Training step, 1,000 sensors",
        step,
        "plain masked PyTorch",
        plain_training_step(model, epochs.augmenter.plain, 1),
    )
    print(f"Its peak memory: {memory:.2f} GB")


def scoring(peer):
    """Time `Patient.update` and `Model.score` beside plain PyTorch and the peer."""
    model = slan_runtime.load("physionet2012", "cpu")
    cohort = read_cohort()
    latencies = []
    for _, stay in first_stays(cohort, 300).groupby("patient"):
        calls = [
            (hour, dict(zip(rows["sensor"], rows["value"].tolist(), strict=True)))
            for hour, rows in stay.groupby("time")
        ]
        patient = model.admit(0)
        for hour, values in calls:
            start = time.perf_counter()
            patient.update(hour, values)
            latencies.append(time.perf_counter() - start)
    median = float(np.median(latencies))
    if peer:
        report("patient.update", median, "PyPOTS predict on one stay", peer["one"])
    report("Its 99th percentile", np.quantile(latencies, 0.99), "its median", median, faster=False)

    for recipe, scorer in (("paper", exported("paper")), ("bedside", model)):
        plain = plain_seconds_per_stay(recipe)
        for stays in (64, 4000):
            bulk = per_stay(scorer, cohort, stays)
            report(
                f"model.score, {recipe} recipe, per stay of {stays:,}",
                bulk,
                "plain PyTorch at batch 64",
                plain,
            )
    if peer:
        report("The same", bulk, "PyPOTS GRU-D at batch 64", peer["bulk"])


def plain_seconds_per_stay(recipe):
    """Time plain PyTorch on ten batches of 64 stays."""
    _, predictor, steps, _ = physionet_fit(recipe, "cpu")
    batches = [padded(steps[np.arange(n, n + 64)], predictor) for n in range(0, 640, 64)]
    with torch.no_grad():
        return seconds(lambda: [plain_logits(predictor, batch) for batch in batches]) / 640


def per_stay(model, cohort, stays):
    """Time `Model.score` on this many stays, and return the seconds for each."""
    table = first_stays(cohort, stays)
    return seconds(lambda: model.score(table)) / stays


def gru(peer):
    """Time GRU-D at the peer's size: hourly steps, H = 64 and batch 16."""
    tables = {"data": {"resolution": 1}, "model": {"arch": "gru-d", "hidden": 64}}
    epoch = epoch_seconds(physionet_fit("paper", "cpu", **tables).fit)
    bulk = per_stay(exported("paper", **tables), read_cohort(), 4000)
    for what, ours, key in (
        ("Epoch of GRU-D", epoch, "epoch"),
        ("Its model.score per stay", bulk, "bulk"),
    ):
        report(what, ours, "PyPOTS GRU-D", peer[key] if peer else float("nan"))


def commands(_):
    """Time whole commands beside importing torch, and beside the model's share of their time."""
    torch_import = whole_process(sys.executable, "-c", "import torch").seconds
    usage = whole_process(SLAN, "--help").seconds
    report("slan --help", usage, "import torch", torch_import, faster=False)
    score = SLAN, "score", "--model", "physionet2012"
    one = whole_process(*score, HERE.parent / "examples" / "patient.csv")
    title = f"slan score patient.csv ({one.megabytes:.0f} MB)"
    report(title, one.seconds, "import torch", torch_import, faster=False)

    model = slan_runtime.load("physionet2012", "cpu")
    steps = read_cohort().steps(model.resolution)
    model_seconds = seconds(lambda: run_steps(model.session, steps))
    for options in ("--last --format csv", "--format csv", "--format table"):
        whole = whole_process(*score, DATA, *options.split(), repeats=3)
        title = f"slan score, 12,000 stays, {options} ({whole.megabytes:.0f} MB)"
        report(title, whole.seconds, "the model's own time", model_seconds, faster=False)

    with tempfile.TemporaryDirectory() as folder:
        train = "env", f"NUMBA_CACHE_DIR={folder}/kernels", SLAN, "train", DATA, "--device", "cpu"
        first = whole_process(*train, "--out", f"{folder}/first", repeats=1).seconds
        again = whole_process(*train, "--out", f"{folder}/again", repeats=1).seconds
    report("slan train", again, "the first time, as the kernels compile", first, faster=False)


def growth(_):
    """Show how the time of an update, and of scoring, grows with the length of the record."""
    model = slan_runtime.load("physionet2012", "cpu")
    random = np.random.default_rng(0)

    def minutes(count, patients=1, first=0):
        time = np.tile(np.arange(first, first + count) / 60, patients)
        return pd.DataFrame(
            {
                "patient": np.arange(patients).repeat(count),
                "time": time,
                "HR": random.normal(85, 9, len(time)),
            }
        )

    def stored(table):
        with tempfile.TemporaryDirectory() as folder, model.ward(Path(folder) / "ward.db") as ward:
            ward.score(table)

    by_api = {}
    by_store = {}
    for day in (1, 30):
        past = minutes(day * 1440 - 120)
        patient = model.admit(0)
        for hour, rate in zip(past["time"], past["HR"], strict=True):
            patient.update(hour, {"HR": rate})
        hours = iter(np.arange(len(past), len(past) + 120) / 60)
        by_api[day] = seconds(lambda p=patient, h=hours: p.update(next(h), {"HR": 80}), 120)
        with tempfile.TemporaryDirectory() as folder, model.ward(Path(folder) / "ward.db") as ward:
            ward.score(past)
            rows = iter([minutes(1, first=len(past) + n) for n in range(120)])
            by_store[day] = seconds(lambda w=ward, r=rows: w.score(next(r)), 120)
    report(
        "patient.update on day 30, a reading a minute", by_api[30], "day 1", by_api[1], faster=False
    )
    report("The same through a store, synced", by_store[30], "day 1", by_store[1], faster=False)
    for shape, small, large in (
        ("one stay", minutes(20_000), minutes(200_000)),
        ("many stays", minutes(200, 100), minutes(200, 1000)),
    ):
        for name, work in (("model.score", model.score), ("a store", stored)):
            large_seconds = seconds(functools.partial(work, large))
            small_seconds = seconds(functools.partial(work, small))
            title = f"200,000 rows of {shape} through {name}"
            report(title, large_seconds, "20,000", small_seconds, faster=False)


PARTS = {part.__name__: part for part in (training, wide, scoring, gru, commands, growth)}


def main():
    """Run the parts that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the Python of an environment that has PyPOTS")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    options = parser.parse_args()
    # Each part has a process of its own, so that its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        peer = options.peer and pool.submit(measure_peer, options.peer).result()
        for part in options.parts:
            pool.submit(PARTS[part], peer).result()


if __name__ == "__main__":
    main()
