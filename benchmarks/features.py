"""Explanations, reports, evaluation and the store beside plain scoring; and each architecture.

python benchmarks/features.py [commands] [architectures]
"""

import itertools
import sys
import tempfile
from pathlib import Path

from harness import DATA, SLAN, exported, physionet_fit, report, seconds, whole_process

from slan_runtime.simulator.cohort import simulate
from slan_train.fitting.distributed import join_team

STEPPING = ("slan", "gru-d", "gru-mean", "gru-forward", "gru-simple")


def commands():
    """Whole processes, on simulated stays of 48 h."""

    def slan(*arguments):
        return whole_process(SLAN, *arguments, "--model", "physionet2012", repeats=3)

    def compare(what, timed, plain):
        report(f"{what} ({timed[1]:.0f} MB)", timed[0], "score --last", plain, faster=False)

    for stays in (1, 200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            data, labels, page = (Path(folder, name) for name in ("a.csv", "b.csv", "c.html"))
            for table, path in zip(simulate(stays, seed=11), (data, labels), strict=True):
                table.to_csv(path, index=False)
            score = "score", data, "--last"
            plain = slan(*score)[0]
            compare(f"{stays:,} stays, --explain", slan(*score, "--explain"), plain)
            store = "--model", "physionet2012", "--state", Path(folder, "ward.db")
            compare(
                "The same, a new --state", whole_process(SLAN, *score, *store, repeats=1), plain
            )
            if stays <= 200:
                compare("The same, --report", slan(*score, "--report", page), plain)
            if stays >= 200:
                judged = slan("evaluate", data, "--labels", labels, "--report", page)
                compare("The same, evaluate --report", judged, plain)
    plain = slan("score", DATA, "--last")[0]
    compare("PhysioNet 2012, evaluate", slan("evaluate", DATA), plain)


def architectures():
    """Under the default recipe, beside SLAN."""
    table, times = simulate(2000, seed=11)[0], {}
    for arch in (*STEPPING, "ip-nets", "transformer", "seft"):
        fit = physionet_fit("bedside", "cpu", model={"arch": arch})[0]
        with join_team("cpu"):
            fit.train_epoch()
            times[arch] = {"epoch": seconds(fit.train_epoch, 1)}
        if arch in STEPPING:
            times[arch] |= scoring(exported("bedside", model={"arch": arch}), table)
        for what, taken in times[arch].items():
            report(f"{arch}, {what}", taken, "SLAN's", times["slan"][what], faster=False)


def scoring(model, table):
    patient, hours = model.admit(0, Age=70), itertools.count(0, 0.02)
    values = {"HR": 90, "MAP": 70, "RespRate": 20, "Temp": 37.5}
    return {
        "model.score per stay": seconds(lambda: model.run(table).table()) / 2000,
        "patient.update": seconds(lambda: patient.update(next(hours), values), 2000),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, architectures)}
    for name in sys.argv[1:] or parts:
        parts[name]()
