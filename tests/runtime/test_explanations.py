import json
import re

import numpy as np
import pandas as pd
import pytest
from support import INPUTS, save, slan
from support.training import SMALL, train_run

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


def latest_risk(model, frame):
    return model.score(frame, last=True)["risk"][0]


def with_values(frame, rows, value):
    return frame.assign(value=frame["value"].mask(rows, value))


def test_an_effect_is_against_normal_values_and_measuring_is_kept_apart(shipped):
    frame = pd.read_csv(INPUTS / "clean.csv")
    drivers = shipped.explain(frame).set_index("sensor")
    assert set(drivers.index) == set(frame["sensor"])
    is_lactate = frame["sensor"] == "Lactate"
    normal = latest_risk(shipped, with_values(frame, is_lactate & (frame["value"] > 2), 1.25))
    lactate = drivers.loc["Lactate"]
    assert lactate["effect"] == pytest.approx(latest_risk(shipped, frame) - normal, abs=1e-5)
    unmeasured = latest_risk(shipped, frame[~is_lactate])
    assert lactate["measuring"] == pytest.approx(normal - unmeasured, abs=1e-5)
    assert lactate[["value", "hours"]].tolist() == pytest.approx([4.8, 11])
    assert lactate["normal"] == "0.5 to 2 mmol/L"


def test_a_category_is_compared_with_all_of_its_kind_so_sex_cannot_lower_both(shipped):
    frame = pd.read_csv(INPUTS / "clean.csv")
    women, men = (
        shipped.explain(with_values(frame, frame["sensor"] == "Gender", sex))
        .set_index("sensor")
        .loc["Gender", "effect"]
        for sex in (0, 1)
    )
    assert women == pytest.approx(-men, abs=1e-6)
    assert women != 0


def test_a_driver_shows_its_worst_value_and_what_its_last_hours_changed(shipped):
    frame = pd.DataFrame(
        {
            "time": [1, 5, 9, 20, 24],
            "Lactate": [2, 9, 1.5, 1.5, 1.5],
            "GCS": [15, 15, 14, 8, 6],
            "HR": 80,
            "Temp": 37,
        }
    )
    drivers = shipped.explain(frame).set_index("sensor")
    assert drivers.loc["Lactate", ["value", "worst", "worst_hours"]].tolist() == [1.5, 9, 5]
    assert drivers.loc["Lactate", "effect"] > 0
    unmoved = latest_risk(shipped, frame.assign(GCS=[15, 15, 14, 14, 14]))
    assert drivers.loc["GCS", "change"] == pytest.approx(
        latest_risk(shipped, frame) - unmoved, abs=1e-5
    )
    assert drivers.loc[["Lactate", "HR"], "change"].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert drivers.loc["HR", "effect"] == 0
    assert np.isnan(drivers.loc["HR", "worst"])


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
