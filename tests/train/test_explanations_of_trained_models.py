"""Explanations of a model that was trained on data with a known cause."""

import numpy as np
import pandas as pd
from support import save
from support.training import SMALL, train_run

import slan_runtime
from slan_export.export import export


def test_an_explanation_recovers_a_planted_driver(tmp_path):
    random = np.random.default_rng(0)
    stays = 500
    hours = 13
    names = ["alpha", "beta", "gamma", "delta", "kappa"]
    level = random.normal(size=(stays, len(names)))
    values = level.repeat(hours, axis=0) + random.normal(0, 0.3, (stays * hours, len(names)))
    frame = pd.DataFrame(values, columns=names).assign(
        patient=np.arange(stays).repeat(hours), time=np.tile(np.arange(hours), stays)
    )
    gamma = level[:, names.index("gamma")]
    event = random.random(stays) < 1 / (1 + np.exp(1 - 2 * gamma))
    labels = pd.DataFrame({"patient": range(stays), "event": event})
    run = train_run(save(tmp_path, frame, labels), tmp_path / "run", model=SMALL)
    export(run, tmp_path / "m.onnx")

    explained = slan_runtime.load(tmp_path / "m.onnx").explain(frame)
    drivers = explained.groupby("patient", sort=False)["sensor"]
    assert (drivers.first()[gamma > 1] == "gamma").mean() > 0.95
    assert (drivers.last()[gamma < -1] == "gamma").mean() > 0.95
