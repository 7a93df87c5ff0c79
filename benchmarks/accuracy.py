"""The figures of docs/results.md: PhysioNet 2012's test split, through the exported files.

python benchmarks/accuracy.py FOLDER bedside paper baselines small
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import slan_runtime
from slan_runtime.arrays import ranges
from slan_runtime.clock import HOUR
from slan_runtime.evaluation import metrics
from slan_runtime.evaluation.calibration import calibrated
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.timeline.measurements import resolve
from slan_train.baselines.classical import fit_classical
from slan_train.fitting.batches import Epochs
from slan_train.fitting.finalize import judge
from slan_train.fitting.train import Silent, load_dataset
from slan_train.settings import make_settings

DATA = Path(os.environ["SLAN_DATA"]) / "physionet2012"
SEEDS = (2024, 2025, 2026)
OPTIONS = {"bedside": (), "paper": ("--recipe", "paper"), "ensemble": ("--members", 3)}
VITALS = ["HR", "RespRate", "SysABP", "DiasABP", "MAP"]


def slan(*arguments):
    command = [sys.executable, "-m", "slan_cli", *map(str, arguments)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ).stdout


def trained(folder, name, *options, labels=()):
    """The exported file and its evaluation. A file that is there already is kept."""
    file = folder / f"{name}.onnx"
    if not file.exists():
        start = time.perf_counter()
        slan("train", DATA, *labels, *options, "--out", folder / name)
        print(f"{name}: trained in {time.perf_counter() - start:.0f} s", flush=True)
        slan("export", folder / name, "--out", file)
    return file, json.loads(
        slan("evaluate", DATA, *labels, "--model", file, "--split", "test", "--format", "json")
    )


def show(title, results):
    """Each figure and the ends of its interval, as means over the results."""

    def cell(name, scale, digits):
        value, low, high = scale * np.mean(
            [[r[name], *r["intervals"][name]] for r in results], axis=0
        )
        return f"{name} {value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"

    cells = (
        cell("auroc", 100, 2),
        cell("auprc", 100, 1),
        cell("calibration_error", 1, 4),
        cell("calibration_slope", 1, 2),
    )
    print(title, *cells, sep="; ", flush=True)


def classical(name, hour, labels=None):
    """The test figures of a model on the summaries of what was known at this hour."""
    settings = make_settings(
        "paper",
        sources={"data": [str(DATA)], "labels": labels and str(labels)},
        data={"window": hour},
    )
    dataset = load_dataset(settings, Silent())
    logits = fit_classical(
        name, dataset, Epochs(dataset, settings.training_for(1)).charts.plain, SEEDS[0]
    )
    calibration, _ = judge(dataset, {"validation": logits(dataset.validation)}, as_trained=False)
    outcome = dataset.test.examples.value
    risk = calibrated(logits(dataset.test), calibration, dataset.task)
    return metrics.figures(outcome, risk) | {
        "intervals": metrics.intervals(outcome, risk, np.arange(len(risk)))
    }


def recharted(cohort, labels):
    """The test stays: plain; moved by up to 90 s; with vitals every minute; repeated for
    10 days.
    """
    rows = resolve(cohort.measurements, cohort.schema)
    rows = rows[np.isin(rows.stay, labels.stay[labels.split == Split.TEST])]
    sensor = pd.Categorical.from_codes(rows.sensor, cohort.schema.names)
    plain = pd.DataFrame(
        {"patient": rows.stay, "time": rows.time / HOUR, "sensor": sensor, "value": rows.value}
    )
    moved = plain.assign(
        time=(plain["time"] + np.random.default_rng(0).uniform(-90, 90, len(plain)) / 3600).clip(
            0, 48
        )
    )

    vitals = plain[plain["sensor"].isin(VITALS)]
    until = vitals.groupby(["patient", "sensor"], observed=True)["time"].shift(-1).fillna(48)
    count = (np.rint((until - vitals["time"]) * 60).astype(int) - 1).clip(lower=0).to_numpy()
    repeats = vitals.iloc[np.arange(len(vitals)).repeat(count)]
    repeats = repeats.assign(time=repeats["time"] + ranges(np.ones_like(count), count + 1) / 60)
    long = pd.concat(plain.assign(time=plain["time"] + 48 * n) for n in range(5))
    return plain, moved, pd.concat([plain, repeats]), long


def recipe(folder, name, cohort, labels, *options):
    files, results = zip(
        *(trained(folder, f"{name}-{seed}", *options, "--seed", seed) for seed in SEEDS),
        strict=True,
    )
    print(
        name,
        "per seed:",
        [(round(100 * r["auroc"], 2), round(100 * r["auprc"], 2)) for r in results],
    )
    for index, hour in enumerate((6, 12, 24, 48)):
        show(f"{name} at {hour} h", [result["by_hour"][index] for result in results])
    tables, changes = recharted(cohort, labels), []
    for file in files:
        model = slan_runtime.load(file)
        plain, moved, monitored, long = (
            model.score(t, last=True).set_index("patient")["risk"] for t in tables
        )
        repeated = (monitored - plain).abs()
        changes.append(
            [
                (moved - plain).abs().mean(),
                repeated.mean(),
                repeated.quantile(0.99),
                plain.mean(),
                long.mean(),
            ]
        )
    line = (
        "moved by 90 s {:.4f}; vitals every minute {:.4f}, 99th percentile {:.3f}; mean risk "
        "{:.3f}, after ten days {:.3f}"
    )
    print(name, line.format(*np.mean(changes, axis=0)), flush=True)


def baselines():
    for hour in (6, 12, 24, 48):
        show(f"boosting at {hour} h", [classical("gradient-boosting", hour)])


def small(folder, cohort, labels):
    """500 training and 125 validation stays, as the seeded split makes of a small cohort."""
    test, ours, theirs = labels.split == Split.TEST, [], []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        train, validation = (
            random.choice(np.flatnonzero(labels.split == p), n, replace=False)
            for p, n in ((0, 500), (1, 125))
        )
        chosen = labels[np.concatenate([train, validation, np.flatnonzero(test)])]
        table = {
            "patient": cohort.stays.patient[chosen.stay],
            "end": 48.001,
            "death": chosen.value[:, 0],
            "split": [Split(p).name for p in chosen.split],
        }
        pd.DataFrame(table).to_csv(folder / f"labels-{seed}.csv", index=False)
        ours.append(
            trained(
                folder,
                f"small-{seed}",
                "--seed",
                seed,
                "--window",
                48,
                labels=("--labels", folder / f"labels-{seed}.csv"),
            )[1]
        )
        theirs.append(classical("logistic-regression", 48, folder / f"labels-{seed}.csv"))
    show("500 stays, bedside", ours)
    show("500 stays, logistic regression", theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs and their files")
    parser.add_argument("parts", nargs="+", choices=[*OPTIONS, "baselines", "small"])
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    records = Reader(icu_schema(), IngestReport()).records(DATA)
    cohort = records.cohort(icu_schema(), IngestReport())
    labels = records.labels.attach(cohort, records.labels.split, IngestReport())
    for part in options.parts:
        if part == "baselines":
            baselines()
        elif part == "small":
            small(options.folder, cohort, labels)
        else:
            recipe(options.folder, part, cohort, labels, *OPTIONS[part])


if __name__ == "__main__":
    main()
