import json
import re

import numpy as np
import pandas as pd
import pytest
from support import INPUTS, SMALL, save, slan, train_run

import slan_runtime
from slan_export.export import export


def test_an_explanation_recovers_a_planted_driver(tmp_path):
    random = np.random.default_rng(0)
    stays = 500
    names = ["alpha", "beta", "gamma", "delta", "kappa"]
    level = random.normal(size=(stays, 5))
    values = level.repeat(13, axis=0) + random.normal(0, 0.3, (stays * 13, 5))
    frame = pd.DataFrame(values, columns=names).assign(
        patient=np.arange(stays).repeat(13), time=np.tile(np.arange(13), stays)
    )
    labels = pd.DataFrame(
        {
            "patient": range(stays),
            "event": random.random(stays) < 1 / (1 + np.exp(1 - 2 * level[:, 2])),
        }
    )
    export(
        train_run(save(tmp_path, frame, labels), tmp_path / "run", model=SMALL), tmp_path / "m.onnx"
    )

    drivers = (
        slan_runtime.load(tmp_path / "m.onnx")
        .explain(frame)
        .groupby("patient", sort=False)["sensor"]
    )
    assert (drivers.first()[level[:, 2] > 1] == "gamma").mean() > 0.95
    assert (drivers.last()[level[:, 2] < -1] == "gamma").mean() > 0.95


def test_an_effect_is_the_risk_less_the_risk_without_that_input(model):
    frame = pd.read_csv(INPUTS / "clean.csv")
    drivers = model.explain(frame).set_index("sensor")
    risk = model.score(frame, last=True)["risk"][0]
    assert set(drivers.index) == set(frame["sensor"])
    assert drivers.loc["Lactate", ["value", "hours"]].tolist() == pytest.approx([4.8, 11])
    for sensor in ("Lactate", "GCS", "Age"):
        without = model.score(frame[frame["sensor"] != sensor], last=True)["risk"][0]
        assert drivers.loc[sensor, "effect"] == pytest.approx(risk - without, abs=1e-5)


def test_explain_shows_in_each_format(model, model_file):
    top = model.explain(INPUTS / "clean.csv")["sensor"][0]
    command = "score", INPUTS / "clean.csv", "--model", model_file, "--explain"
    assert re.search(rf"\+\d+\.\d  {top} ", slan(*command).out)
    assert json.loads(slan(*command, "--format", "json").out)[-1]["drivers"][0]["sensor"] == top
    assert top in slan(*command, "--format", "csv", "--last").out.splitlines()[1]


def test_the_report_is_self_contained_and_keeps_an_identifier_as_text(model, model_file, tmp_path):
    frame = pd.read_csv(INPUTS / "timestamps.csv").assign(patient="<script>alert(1)</script>")
    frame.to_csv(tmp_path / "p.csv", index=False)
    assert (
        slan(
            "score", tmp_path / "p.csv", "--model", model_file, "--report", tmp_path / "p.html"
        ).code
        == 0
    )
    page = (tmp_path / "p.html").read_text()
    assert f"{model.score(frame, last=True)['risk'][0]:.1%}" in page
    assert model.explain(frame)["sensor"][0] in page
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|src=|href=|url\(|@import|nan", page)
    assert page.count("not a certified medical device") == 1
