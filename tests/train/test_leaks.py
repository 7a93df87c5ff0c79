"""A hospital's own extract, with the traps that such extracts hold."""

import json

import numpy as np
import pandas as pd
import pytest
from support import save, slan
from support.training import SMALL, Quiet, dataset_of, train_run

from slan_export.export import export
from slan_runtime import SlanError
from slan_runtime.clock import HOUR
from slan_runtime.simulator.cohort import simulate
from slan_train.fitting.batches import Epochs
from slan_train.settings import make_settings


@pytest.fixture(scope="module")
def tables():
    return simulate(300, seed=5)


def with_sensor(tables, name, value, time=5.0):
    measurements, labels = tables
    extra = labels.assign(time=time, sensor=name, value=value).dropna(subset="value")
    return pd.concat([measurements, extra[measurements.columns]]), labels


@pytest.mark.parametrize(
    "name",
    [
        "MEDS_DEATH",
        "Comfort Measures Only",
        "HOSPITAL_DISCHARGE//HOME",
        "icd9_code",
        "DRG",
        "CodeStatus",
    ],
)
def test_death_discharge_and_billing_codes_are_out_unless_allowed(tables, tmp_path, name):
    folder, progress = save(tmp_path, *with_sensor(tables, name, 1.0)), Quiet()
    assert not dataset_of(folder, progress).schema.find(name)
    assert any(name in note and "--allow" in note for note in progress.notes)
    assert dataset_of(folder, data={"allow": [name]}).schema.find(name)


@pytest.mark.parametrize(
    "name", ["Dead space", "Expired minute volume", "Blood loss", "Glucose (point of care)x"]
)
def test_ordinary_names_stay_in(tables, tmp_path, name):
    assert dataset_of(save(tmp_path, *with_sensor(tables, name, 1.0))).schema.find(name)


@pytest.mark.parametrize("kind", ["value", "presence"])
def test_training_stops_at_an_input_that_nearly_determines_the_label(tables, tmp_path, kind):
    death, random = tables[1]["death"], np.random.default_rng(0)
    value = (
        death + random.normal(0, 0.2, 300)
        if kind == "value"
        else np.where(death & (random.random(300) < 0.85), 1, np.nan)
    )
    folder = save(tmp_path, *with_sensor(tables, "Chaplain", value))
    with pytest.raises(
        SlanError, match=r"Chaplain nearly determines the label.*--exclude.*--allow"
    ):
        dataset_of(folder)
    assert not dataset_of(folder, data={"exclude": ["chap*"]}).schema.find("Chaplain")
    assert dataset_of(folder, data={"allow": ["Chaplain"]}).schema.find("Chaplain")


def test_inputs_are_chosen_by_name_and_a_name_that_matches_none_is_refused(tables, tmp_path):
    folder = save(tmp_path, *tables)
    schema = dataset_of(
        folder, data={"include": ["heart rate", "NI*", "Age"], "exclude": ["NIMAP"]}
    ).schema
    assert [sensor.name for sensor in schema.inputs] == ["HR", "NIDiasABP", "NISysABP", "Age"]
    with pytest.raises(SlanError, match="'Lactat' matches no input"):
        dataset_of(folder, data={"exclude": ["Lactat"]})


def test_a_result_enters_training_when_it_became_available(tables, tmp_path):
    measurements, labels = tables
    late = measurements["sensor"] == "Lactate"
    dataset = dataset_of(
        save(tmp_path, measurements.assign(available=measurements["time"] + 30 * late), labels)
    )
    lactate = dataset.schema.names.index("Lactate")
    epochs = Epochs(dataset, make_settings("bedside").training_for(dataset.stays))
    drawn = epochs.draw_examples(np.random.default_rng(0))
    steps = drawn.snapshots.steps
    first_lactate = np.full(len(steps), len(steps.time))
    rows = steps.sensor == lactate
    np.minimum.at(first_lactate, steps.stay_of_row[rows], steps.step_of_row[rows])
    has_seen = first_lactate[steps.stay_of_step[drawn.snapshots.step]] <= drawn.snapshots.step
    hours = dataset.examples.time[drawn.example[has_seen]] / HOUR
    assert 30 <= hours.min() <= hours.max() <= 48


def test_records_that_end_at_death_give_chance_figures(tmp_path):
    """Only the last hour before death tells anything, and no stays table says when a stay ends."""
    random, stays = np.random.default_rng(0), 6000
    end, death = random.uniform(4, 72, stays), random.random(stays) < 0.3
    patient = np.repeat(np.arange(stays), np.ceil(end).astype(int))
    hours_left = np.concatenate([np.arange(np.ceil(hours)) for hours in end])
    dying = death[patient] & (hours_left == 0)
    frame = pd.DataFrame(
        {
            "patient": patient,
            "time": end[patient] - hours_left,
            "MAP": random.normal(80 - 50 * dying, 5),
            "HR": random.normal(85 - 50 * dying, 8),
        }
    )
    folder = save(tmp_path, frame, pd.DataFrame({"patient": range(stays), "death": death}))
    progress = Quiet()
    run = train_run(
        folder, tmp_path / "run", progress=progress, model=SMALL, training={"epochs": 2}
    )
    export(run, tmp_path / "m.onnx")
    arguments = [
        folder / "measurements.csv",
        "--labels",
        folder / "labels.csv",
        "--model",
        tmp_path / "m.onnx",
    ]
    result = json.loads(slan("evaluate", *arguments, "--format", "json").out)

    assert any("the record had ended" in note for note in progress.notes)
    for figures in (result, *result["by_hour"], run.card.metrics["test"]):
        assert figures["auroc"] == pytest.approx(0.5, abs=0.07)
        assert figures["auprc"] < 0.4


def test_a_stays_length_is_neither_a_labels_time_nor_an_input(tables, tmp_path):
    measurements, labels = tables
    length = pd.Series(np.random.default_rng(0).uniform(10, 48, 300), labels["patient"])
    measurements = measurements[measurements["time"] < length[measurements["patient"]].to_numpy()]
    labels = labels.drop(columns="end")
    with pytest.raises(SlanError, match="gives the outcome away"):
        dataset_of(save(tmp_path, measurements, labels.assign(hours=length.to_numpy())))
    with pytest.raises(SlanError, match="ventdays follows the length"):
        dataset_of(
            save(
                tmp_path,
                *with_sensor((measurements, labels), "ventdays", length.to_numpy() / 24, 0),
            )
        )
