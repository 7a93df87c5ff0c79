"""Explanations and the patient report, with the shipped model."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import INPUTS, slan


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


def test_the_report_says_which_values_were_left_out(model_file, tmp_path):
    (tmp_path / "p.csv").write_text("time,HR,Na\n1,80,140\n2,85,999\n3,82,141\n4,80,139\n")
    page = tmp_path / "p.html"
    slan("score", tmp_path / "p.csv", "--model", model_file, "--report", page)
    assert "Na = 999" in page.read_text()
