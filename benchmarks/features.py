"""Explanations, reports, evaluation and the store beside plain scoring; and each architecture.

python benchmarks/features.py [commands] [architectures]
"""

import itertools
import tempfile
from pathlib import Path

from harness import (
    DATA,
    SLAN,
    epoch_seconds,
    exported,
    physionet_fit,
    report,
    run_parts,
    seconds,
    whole_process,
)

from slan_runtime.simulator.cohort import simulate

STEPPING = ("slan", "gru-d", "gru-mean", "gru-forward", "gru-simple")


def commands():
    """Time whole commands beside `slan score --last`, on simulated stays of 48 h."""

    def cost(*arguments, repeats=3):
        return whole_process(SLAN, *arguments, "--model", "physionet2012", repeats=repeats)

    def compare(what, ours, plain):
        title = f"{what} ({ours.megabytes:.0f} MB)"
        report(title, ours.seconds, "score --last", plain.seconds, faster=False)

    for stays in (1, 200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "measurements.csv")
            labels = Path(folder, "labels.csv")
            page = Path(folder, "report.html")
            for table, path in zip(simulate(stays, seed=11), (data, labels), strict=True):
                table.to_csv(path, index=False)
            score = "score", data, "--last"
            plain = cost(*score)
            compare(f"{stays:,} stays, --explain", cost(*score, "--explain"), plain)
            stored = cost(*score, "--state", Path(folder, "ward.db"), repeats=1)
            compare("The same, a new --state", stored, plain)
            if stays <= 200:
                compare("The same, --report", cost(*score, "--report", page), plain)
            if stays >= 200:
                evaluated = cost("evaluate", data, "--labels", labels, "--report", page)
                compare("The same, evaluate --report", evaluated, plain)
    plain = cost("score", DATA, "--last")
    compare("PhysioNet 2012, evaluate", cost("evaluate", DATA), plain)


def architectures():
    """Time each architecture's training and scoring beside SLAN's, under the default recipe."""
    table, _ = simulate(2000, seed=11)
    times = {}
    for arch in (*STEPPING, "ip-nets", "transformer", "seft"):
        fit = physionet_fit("bedside", "cpu", model={"arch": arch}).fit
        times[arch] = {"epoch": epoch_seconds(fit, repeats=1)}
        if arch in STEPPING:
            times[arch] |= scoring(exported("bedside", model={"arch": arch}), table)
        for what, taken in times[arch].items():
            report(f"{arch}, {what}", taken, "SLAN's", times["slan"][what], faster=False)


def scoring(model, table):
    """Time scoring a table of 2,000 stays, and updating one patient."""
    patient = model.admit(0, Age=70)
    hours = itertools.count(0, 0.02)
    values = {"HR": 90, "MAP": 70, "RespRate": 20, "Temp": 37.5}
    return {
        "model.score per stay": seconds(lambda: model.run(table).table()) / 2000,
        "patient.update": seconds(lambda: patient.update(next(hours), values), 2000),
    }


if __name__ == "__main__":
    run_parts(__doc__, commands, architectures)
