"""Training and scoring beside their baselines, in one run. Run it on an otherwise idle machine.

python benchmarks/speed.py [--peer PYTHON_WITH_PYPOTS] [PART ...]
"""

import argparse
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
    exported,
    padded,
    peak_gigabytes,
    physionet_fit,
    plain_logits,
    plain_training_step,
    report,
    seconds,
    whole_process,
)

import slan_runtime
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.scoring.batches import run_steps
from slan_runtime.timeline.measurements import resolve
from slan_train.data.dataset import make_dataset
from slan_train.data.labelled_cohort import gather
from slan_train.fitting.batches import Epochs
from slan_train.fitting.distributed import join_team
from slan_train.fitting.loop import Fit
from slan_train.fitting.train import new_predictor
from slan_train.settings import make_settings

HERE = Path(__file__).parent


def read_cohort():
    schema = slan_runtime.load("physionet2012", "cpu").schema
    return Reader(schema, IngestReport()).records(DATA).cohort(schema, IngestReport())


def as_table(cohort, stays):
    rows = resolve(cohort.measurements[cohort.measurements.stay < stays], cohort.schema)
    sensor = np.array(cohort.schema.names, object)[rows.sensor]
    return pd.DataFrame(
        {"patient": rows.stay, "time": rows.time / HOUR, "sensor": sensor, "value": rows.value}
    )


def measure_peer(python):
    """On the training stays in 48 hourly bins, which is the form that PyPOTS takes."""
    _, model, steps, dataset = physionet_fit("paper", "cpu")
    x = np.full((len(steps), 48, model.sensors), np.nan, np.float32)
    scores = model.series.scaling(
        torch.from_numpy(steps.value), torch.from_numpy(steps.sensor)
    ).numpy()
    x[steps.stay_of_row, np.minimum(steps.time[steps.step_of_row] // HOUR, 47), steps.sensor] = (
        scores
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "stays.npz", x=x, y=dataset.examples.value[:, 0].astype(int))
        said = subprocess.check_output(
            ["env", "-u", "GOMP_SPINCOUNT", python, HERE / "peer.py", "stays.npz"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
        )
    return json.loads(said.splitlines()[-1])


def training(peer):
    reading = seconds(lambda: read_cohort().steps(0))
    fit, model, steps, _ = physionet_fit("paper", "cpu")
    with join_team("cpu"):
        fit.train_epoch()
        epoch, memory = seconds(fit.train_epoch), peak_gigabytes()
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
    fit = physionet_fit("bedside", "cpu")[0]
    with join_team("cpu"):
        fit.train_epoch()
        report(
            "Epoch of the bedside recipe",
            seconds(fit.train_epoch),
            "the paper's",
            epoch,
            faster=False,
        )


def wide(_):
    """434 measurements in 75 steps per stay, as in PhysioNet 2012, spread over 1,000 sensors."""
    random, stays, rows = np.random.default_rng(0), 500, 434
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
    dataset = make_dataset(gather(records, settings.data, IngestReport()), settings)
    epochs = Epochs(dataset, settings.training_for(stays))
    model = new_predictor(dataset, epochs.charts.plain, settings)
    with join_team("cpu"):
        fit = Fit(model, 0, dataset, settings.training_for(stays), epochs)
        fit.train_epoch()
        step, memory = seconds(fit.train_epoch) / epochs.batches, peak_gigabytes()
    report(
        "Training step, 1,000 sensors",
        step,
        "plain masked PyTorch",
        plain_training_step(model, epochs.charts.plain, 1),
    )
    print(f"Its peak memory: {memory:.2f} GB")


def scoring(peer):
    model, cohort = slan_runtime.load("physionet2012", "cpu"), read_cohort()
    latencies = []
    for _, stay in as_table(cohort, 300).groupby("patient"):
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

    for recipe, own in (("paper", exported("paper")), ("bedside", model)):
        _, predictor, steps, _ = physionet_fit(recipe, "cpu")
        batches = [padded(steps[np.arange(n, n + 64)], predictor) for n in range(0, 640, 64)]
        with torch.no_grad():
            plain = (
                seconds(lambda p=predictor, b=batches: [plain_logits(p, *one) for one in b]) / 640
            )
        for stays in (64, 4000):
            bulk = per_stay(own, cohort, stays)
            report(
                f"model.score, {recipe} recipe, per stay of {stays:,}",
                bulk,
                "plain PyTorch at batch 64",
                plain,
            )
    if peer:
        report("The same", bulk, "PyPOTS GRU-D at batch 64", peer["bulk"])


def per_stay(model, cohort, stays):
    table = as_table(cohort, stays)
    return seconds(lambda: model.score(table)) / stays


def gru(peer):
    """At the peer's size: hourly steps, H = 64 and batch 16."""
    tables = {"data": {"resolution": 1}, "model": {"arch": "gru-d", "hidden": 64}}
    fit = physionet_fit("paper", "cpu", **tables)[0]
    with join_team("cpu"):
        fit.train_epoch()
        epoch = seconds(fit.train_epoch)
    bulk = per_stay(exported("paper", **tables), read_cohort(), 4000)
    for what, ours, key in (
        ("Epoch of GRU-D", epoch, "epoch"),
        ("Its model.score per stay", bulk, "bulk"),
    ):
        report(what, ours, "PyPOTS GRU-D", peer[key] if peer else float("nan"))


def commands(_):
    torch_import = whole_process(sys.executable, "-c", "import torch")[0]
    report(
        "slan --help", whole_process(SLAN, "--help")[0], "import torch", torch_import, faster=False
    )
    one, memory = whole_process(
        SLAN, "score", HERE.parent / "examples" / "patient.csv", "--model", "physionet2012"
    )
    report(
        f"slan score patient.csv ({memory:.0f} MB)", one, "import torch", torch_import, faster=False
    )

    model = slan_runtime.load("physionet2012", "cpu")
    steps = read_cohort().steps(model.resolution)
    own = seconds(lambda: run_steps(model.session, steps))
    for options in ("--last --format csv", "--format csv", "--format table"):
        whole, memory = whole_process(
            SLAN, "score", DATA, "--model", "physionet2012", *options.split(), repeats=3
        )
        report(
            f"slan score, 12,000 stays, {options} ({memory:.0f} MB)",
            whole,
            "the model's own time",
            own,
            faster=False,
        )

    with tempfile.TemporaryDirectory() as folder:
        train = "env", f"NUMBA_CACHE_DIR={folder}/kernels", SLAN, "train", DATA, "--device", "cpu"
        first, again = (whole_process(*train, "--out", f"{folder}/{n}", repeats=1)[0] for n in "12")
    report("slan train", again, "the first time, as the kernels compile", first, faster=False)


def growth(_):
    model, random = slan_runtime.load("physionet2012", "cpu"), np.random.default_rng(0)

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

    by_api, by_store = {}, {}
    for day in (1, 30):
        past, patient = minutes(day * 1440 - 120), model.admit(0)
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
            times = [seconds(lambda t=table, w=work: w(t)) for table in (large, small)]
            report(
                f"200,000 rows of {shape} through {name}",
                times[0],
                "20,000",
                times[1],
                faster=False,
            )


PARTS = {part.__name__: part for part in (training, wide, scoring, gru, commands, growth)}


def main():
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
