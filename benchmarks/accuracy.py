"""The figures of docs/results.md: PhysioNet 2012's test split, through the exported files.

python benchmarks/accuracy.py FOLDER bedside paper baselines small
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, as_table, physionet_cohort, slan

import slan_runtime
from slan_runtime.arrays import ranges
from slan_runtime.evaluation import metrics
from slan_runtime.evaluation.calibration import calibrated
from slan_runtime.outcomes.splits import Split
from slan_runtime.timeline.measurements import valid_readings
from slan_train.baselines.classical import fit_classical
from slan_train.fitting.batches import Epochs
from slan_train.fitting.finalize import calibrate_and_measure
from slan_train.fitting.train import Silent, load_dataset
from slan_train.settings import make_settings

HOURS = (6, 12, 24, 48)
SEEDS = (2024, 2025, 2026)
OPTIONS = {"bedside": (), "paper": ("--recipe", "paper"), "ensemble": ("--members", 3)}
VITALS = ["HR", "RespRate", "SysABP", "DiasABP", "MAP"]


def train_and_evaluate(folder, name, *options, labels=()):
    """Return an exported file and its evaluation on the test split. An existing file is kept."""
    file = folder / f"{name}.onnx"
    if not file.exists():
        start = time.perf_counter()
        slan("train", DATA, *labels, *options, "--out", folder / name)
        print(f"{name}: trained in {time.perf_counter() - start:.0f} s", flush=True)
        slan("export", folder / name, "--out", file)
    evaluate = "evaluate", DATA, *labels, "--model", file, "--split", "test", "--format", "json"
    return file, json.loads(slan(*evaluate))


def show(title, results):
    """Print each figure and the ends of its interval, as means over the results."""

    def cell(name, scale, digits):
        figures = [[result[name], *result["intervals"][name]] for result in results]
        value, low, high = scale * np.mean(figures, axis=0)
        return f"{name} {value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"

    cells = (
        cell("auroc", 100, 2),
        cell("auprc", 100, 1),
        cell("calibration_error", 1, 4),
        cell("calibration_slope", 1, 2),
    )
    print(title, *cells, sep="; ", flush=True)


def classical(name, hour, labels=None):
    """Fit a classical model to summaries of what was known at an hour; return its test figures."""
    settings = make_settings(
        "paper",
        sources={"data": [str(DATA)], "labels": labels and str(labels)},
        data={"window": hour},
    )
    dataset = load_dataset(settings, Silent())
    steps = Epochs(dataset, settings.training_for(1)).augmenter.plain
    logits = fit_classical(name, dataset, steps, SEEDS[0])
    calibration, _ = calibrate_and_measure(
        dataset, {"validation": logits(dataset.validation)}, as_trained=False
    )
    outcome = dataset.test.examples.value
    risk = calibrated(logits(dataset.test), calibration, dataset.task)
    return metrics.figures(outcome, risk) | {
        "intervals": metrics.intervals(outcome, risk, np.arange(len(risk)))
    }


def charting_variants(cohort, labels):
    """Chart the test stays in four ways.

    They are: as published, with each time moved by up to 90 s, with vital signs repeated every
    minute, and with the whole stay repeated for ten days.
    """
    rows = valid_readings(cohort.measurements, cohort.schema)
    rows = rows[np.isin(rows.stay, labels.stay[labels.split == Split.TEST])]
    plain = as_table(rows, cohort.schema).astype({"sensor": "category"})
    jitter = np.random.default_rng(0).uniform(-90, 90, len(plain)) / 3600
    moved = plain.assign(time=(plain["time"] + jitter).clip(0, 48))

    vitals = plain[plain["sensor"].isin(VITALS)]
    until = vitals.groupby(["patient", "sensor"], observed=True)["time"].shift(-1).fillna(48)
    count = (np.rint((until - vitals["time"]) * 60).astype(int) - 1).clip(lower=0).to_numpy()
    repeats = vitals.iloc[np.arange(len(vitals)).repeat(count)]
    repeats = repeats.assign(time=repeats["time"] + ranges(np.ones_like(count), count + 1) / 60)
    long = pd.concat(plain.assign(time=plain["time"] + 48 * n) for n in range(5))
    return plain, moved, pd.concat([plain, repeats]), long


def recipe(folder, name, cohort, labels, *options):
    """Print a recipe's test figures over the seeds, and how much charting moves its risks."""
    runs = [
        train_and_evaluate(folder, f"{name}-{seed}", *options, "--seed", seed) for seed in SEEDS
    ]
    files, results = zip(*runs, strict=True)
    per_seed = [(round(100 * r["auroc"], 2), round(100 * r["auprc"], 2)) for r in results]
    print(name, "per seed:", per_seed)
    for index, hour in enumerate(HOURS):
        show(f"{name} at {hour} h", [result["by_hour"][index] for result in results])
    tables = charting_variants(cohort, labels)
    changes = []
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
    """Print the test figures of gradient boosting at each hour."""
    for hour in HOURS:
        show(f"boosting at {hour} h", [classical("gradient-boosting", hour)])


def small(folder, cohort, labels):
    """Compare with logistic regression on 500 training and 125 validation stays."""
    train, validation, test = (
        np.flatnonzero(labels.split == split)
        for split in (Split.TRAIN, Split.VALIDATION, Split.TEST)
    )
    ours = []
    theirs = []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        few_train = random.choice(train, 500, replace=False)
        few_validation = random.choice(validation, 125, replace=False)
        chosen = labels[np.concatenate([few_train, few_validation, test])]
        table = {
            "patient": cohort.stays.patient[chosen.stay],
            "end": 48.001,
            "death": chosen.value[:, 0],
            "split": [Split(split).name for split in chosen.split],
        }
        path = folder / f"labels-{seed}.csv"
        pd.DataFrame(table).to_csv(path, index=False)
        options = "--seed", seed, "--window", 48
        _, result = train_and_evaluate(folder, f"small-{seed}", *options, labels=("--labels", path))
        ours.append(result)
        theirs.append(classical("logistic-regression", 48, path))
    show("500 stays, bedside", ours)
    show("500 stays, logistic regression", theirs)


def main():
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs and their files")
    parser.add_argument("parts", nargs="+", choices=[*OPTIONS, "baselines", "small"])
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    cohort, labels = physionet_cohort()

    for part in options.parts:
        if part == "baselines":
            baselines()
        elif part == "small":
            small(options.folder, cohort, labels)
        else:
            recipe(options.folder, part, cohort, labels, *OPTIONS[part])


if __name__ == "__main__":
    main()
