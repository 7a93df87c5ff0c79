"""Training and judging on a user's own columns."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from support import save, slan
from support.training import Quiet, dataset_of

from slan_runtime import LeftOutWarning, SlanError
from slan_runtime.simulator.cohort import simulate


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    random, rows = np.random.default_rng(0), 100 * 12
    table = pd.DataFrame({"patient": np.arange(rows) // 12, "time": np.arange(rows) % 12})
    for name in ("CRP (mg/L)", "Pain (rest)", "Pain (moving)", "pulse_bpm"):
        table[name] = random.uniform(50, 90, rows).round(1)
    table.loc[::50, "CRP (mg/L)"] = -999
    table["device"] = random.choice(["None", "mask", "tube"], rows)
    table["drain"] = random.choice(["None", "None", "None", "20", "35"], rows)
    table["bmi"] = np.where(table["time"] == 0, table["patient"] + 10, "None")
    table["spare"] = "None"
    labels = pd.DataFrame({"patient": range(100), "death": np.arange(100) % 3 == 0})
    return save(tmp_path_factory.mktemp("extract"), table, labels.assign(aki=labels.index % 2))


def test_a_headers_unit_is_the_sensors_and_none_is_a_category_among_words(extract):
    progress = Quiet()
    sensors = {s.name: s for s in dataset_of(extract, progress).schema.inputs}
    assert set(sensors) == {"CRP", "Pain (rest)", "Pain (moving)", "HR", "device", "drain", "bmi"}
    assert sensors["bmi"].static
    assert (sensors["CRP"].unit, sensors["drain"].categories) == ("mg/L", {})
    assert set(sensors["device"].categories) == {"None", "mask", "tube"}
    assert "Left out 24 as impossible: CRP 24." in progress.notes
    assert "Read pulse_bpm as HR." in progress.notes
    assert any(note.endswith("of 9,600 values.") for note in progress.notes)


@pytest.mark.parametrize(
    ("given", "name"), [("CRP", "CRP"), ("CRP (mg/L)", "CRP"), ("pulse_bpm", "HR")]
)
def test_an_input_is_excluded_by_any_of_its_names(extract, given, name):
    names = dataset_of(extract, data={"exclude": [given]}).schema.names
    assert (name in names, len(names)) == (False, 6)


def test_an_input_that_stands_beside_the_label_is_pointed_out(extract):
    table, labels = str(extract / "measurements.csv"), str(extract / "labels.csv")
    sources = {"data": [table], "labels": labels, "stays": labels}
    dataset_of(extract, progress := Quiet(), sources=sources)
    assert any("inputs from hour 0: aki." in note for note in progress.notes)


def test_a_window_that_no_stay_reaches_is_refused(extract):
    with pytest.raises(SlanError, match="At hour 60, 0 training stays"):
        dataset_of(extract, data={"window": 60})


def test_a_figure_says_how_many_stays_it_is_from(run):
    assert run.card.result_lines()[1].startswith("Test, 80 stays at hour 48: AUROC")


def test_after_a_label_is_corrected_the_training_patients_stay_out(
    cohort, run, model_file, tmp_path
):
    labels = pd.read_csv(cohort / "labels.csv")
    labels.loc[0, "death"] ^= 1
    labels.to_csv(tmp_path / "new.csv", index=False)
    options = cohort / "measurements.csv", "--model", model_file, "--labels", tmp_path / "new.csv"
    for command in (["evaluate"], ["calibrate", "--out", tmp_path / "new.onnx"]):
        assert "split.csv" in slan(*command, *options).err
    labels.merge(pd.read_csv(run.folder / "split.csv")).to_csv(tmp_path / "new.csv", index=False)
    result = json.loads(slan("evaluate", *options, "--format", "json").out)
    assert (result["split"], result["stays"]) == ("test", 80)


def test_a_model_is_not_calibrated_to_a_label_that_it_cannot_rank(model_file, tmp_path):
    measurements, labels = simulate(300, seed=3)
    save(tmp_path, measurements, labels.assign(death=labels.index % 2))
    files = tmp_path / "measurements.csv", "--labels", tmp_path / "labels.csv"
    outcome = slan("calibrate", *files, "--model", model_file, "--out", tmp_path / "new.onnx")
    assert ("better than chance" in outcome.err, (tmp_path / "new.onnx").exists()) == (True, False)


def test_python_callers_are_warned_of_values_that_do_not_count(model):
    table = pd.DataFrame({"time": [0, 1, 1], "HR": ["None", 90, 90]})
    with warnings.catch_warnings(action="error"):
        model.score(table)
    with pytest.warns(LeftOutWarning, match="as no input of the model: Mood 3"):
        model.score(table.assign(Mood=1))
