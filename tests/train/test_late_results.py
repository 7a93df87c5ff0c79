"""Training gives the network what the bedside gives it, also when results come late."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import save
from support.training import SMALL, dataset_of, train_run

import slan_runtime
from slan_export.export import export
from slan_runtime.clock import HOUR
from slan_runtime.outcomes.splits import Split
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.steps import build_steps
from slan_train.baselines import classical
from slan_train.data import held_out
from slan_train.data.late_results import DRAWN_PER_STAY, draw_per_stay
from slan_train.fitting.batches import Epochs
from slan_train.scans.scan import predict

LABS = ["Lactate", "BUN", "Creatinine"]
NO_AUGMENTATION = {
    "drop_readings": 0,
    "drop_sensors": 0,
    "drop_static": 0,
    "monitored": 0,
    "joined": 0,
    "prolonged": 0,
    "shift_steps": False,
}
TABLES = {"model": SMALL, "data": {"resolution": 1}, "training": NO_AUGMENTATION | {"epochs": 8}}


@pytest.fixture(scope="module")
def rows():
    """Labs that take hours, lactates that are corrected later, and creatinine in another unit."""
    random = np.random.default_rng(0)
    rows, _ = simulate(150, seed=4)
    rows = rows[rows["sensor"].isin(["HR", "GCS", "Age", *LABS])].astype({"sensor": str})
    # Off the full hour, so that no example falls in a step that is still open.
    rows["time"] = rows["time"].round(2) + np.where(rows["time"] > 0, 0.001, 0)
    delay = np.where(rows["sensor"].isin(LABS), random.uniform(0.5, 6, len(rows)).round(2), 0)
    rows = rows.assign(status="final", available=rows["time"] + delay)
    corrected = rows[rows["sensor"] == "Lactate"][::3]
    corrected = corrected.assign(status="corrected", value=9, available=corrected["available"] + 4)
    other_unit = [
        rows.drop_duplicates("patient")[::25].assign(
            sensor="Creatinine", value=150, time=time, available=time
        )
        for time in (0.011, 0.021)
    ]
    return pd.concat([rows, corrected, *other_unit])


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    _, labels = simulate(150, seed=4)
    return save(tmp_path_factory.mktemp("late"), rows, labels)


@pytest.fixture(scope="module")
def dataset(folder):
    return dataset_of(folder, **TABLES)


@pytest.fixture(scope="module")
def run(folder):
    run = train_run(folder, folder / "run", **TABLES)
    assert run.card.calibration.scale[0] > 0.2
    return run


@pytest.fixture(scope="module")
def bedside_risks(rows, folder, run):
    """What `score` gives for some examples, each from only the rows that were available then."""
    export(run, folder / "model.onnx")
    model = slan_runtime.load(folder / "model.onnx", "cpu")
    patients = pd.read_csv(folder / "labels.csv")["patient"].to_numpy()

    def score(examples):
        asked = pd.DataFrame({"patient": patients[examples.row], "hour": examples.time / HOUR})
        known = asked.reset_index(names="example").merge(rows).query("available <= hour")
        table = known.assign(patient=known["example"]).drop(columns=["example", "hour"])
        scores = model.score(table, last=True)
        return scores.set_index(scores["patient"].astype(int))["risk"].sort_index().to_numpy()

    return score


def risks(run, logits):
    return run.predictor().calibrated(torch.tensor(logits)).numpy()[:, 0]


def network(run):
    model = run.predictor()
    return lambda snapshots: predict(model, model.members, snapshots)


def test_every_training_example_gets_the_risk_of_the_bedside(dataset, run, bedside_risks):
    epochs = Epochs(dataset, run.settings.training_for(dataset.stays))
    drawn = epochs.draw_examples(np.random.default_rng(0))
    assert dataset.late.awaited[drawn.example].sum() > dataset.stays
    np.testing.assert_allclose(
        risks(run, network(run)(drawn.snapshots)),
        bedside_risks(dataset.examples[drawn.example]),
        atol=1e-5,
    )


def test_held_out_examples_get_the_risk_of_the_bedside(dataset, run, bedside_risks, monkeypatch):
    monkeypatch.setattr(held_out, "_COPIED_STEPS", 300)
    for part in (dataset.validation, dataset.validation_sample, dataset.test):
        np.testing.assert_allclose(
            risks(run, part.logits(network(run))), bedside_risks(part.examples), atol=1e-5
        )
    has_risk = dataset.hourly_bedside.has_risk
    logits = held_out.predict_in_parts(dataset.hourly_bedside.select(has_risk), network(run))
    np.testing.assert_allclose(
        risks(run, logits), bedside_risks(dataset.hourly_examples[has_risk]), atol=1e-5
    )


def test_a_baseline_learns_only_from_results_that_were_available(tmp_path, monkeypatch):
    """A lactate from hour 1.5 comes at hour 3.5, and the labels are 1 from hour 4 on."""
    patients = pd.DataFrame({"patient": range(30)})
    pulse = pd.DataFrame({"time": np.arange(6) + 0.5, "sensor": "HR", "value": 80})
    lactate = pd.DataFrame({"time": [1.5], "sensor": "Lactate", "value": 2, "available": 3.5})
    hours = pd.DataFrame({"time": range(1, 7), "label": [0, 0, 0, 1, 1, 1]})
    rows = patients.merge(pd.concat([pulse, lactate]), "cross")
    dataset = dataset_of(save(tmp_path, rows, patients.merge(hours, "cross")), **TABLES)
    given = []

    def record(training, validation, seed):
        given.extend([training, validation])

    monkeypatch.setitem(classical.CLASSICAL, "record", record)
    steps = build_steps(dataset.readings, dataset.stays, dataset.schema, HOUR)
    classical.fit_classical("record", dataset, steps, seed=0)
    assert len(given) == 2
    for features, label in given:
        hours_since_lactate = features[:, -1]
        hour = features[:, 0]  # the count of pulses
        assert set(hour) == {1, 2, 3, 4, 5, 6}
        np.testing.assert_array_equal(hours_since_lactate, np.where(label, hour - 2, np.nan))


def test_a_sensor_in_a_doubtful_unit_is_switched_off_in_training(rows, dataset):
    doubtful = rows.loc[rows["value"].eq(150) & rows["sensor"].eq("Creatinine"), "patient"]
    trained_on = dataset.patients.patient[dataset.patients.split == Split.TRAIN]
    assert set(doubtful) & set(trained_on)
    readings = dataset.readings
    creatinine = readings[readings.sensor == dataset.schema.names.index("Creatinine")]
    stays = np.flatnonzero(np.isin(dataset.late.cohort.stays.patient, doubtful))
    measured = rows[rows["patient"].isin(set(doubtful) & set(trained_on))]
    valid = measured.query("sensor == 'Creatinine' and value < 150 and available <= 48")
    assert np.isin(creatinine.stay, stays).sum() < len(valid)


def test_late_results_add_a_bounded_number_of_sequences_and_no_batch(dataset, run):
    epochs = Epochs(dataset, run.settings.training_for(dataset.stays))
    drawn = epochs.draw_examples(np.random.default_rng(0))
    assert len(drawn.snapshots.steps) <= (1 + DRAWN_PER_STAY) * dataset.stays
    batches = list(epochs.draw(np.random.default_rng(0)))
    assert len(batches) == epochs.batches
    total = sum(batch["weight"].sum() for batch in batches)
    assert total == pytest.approx(dataset.stays / 16, rel=0.01)


def test_each_example_that_awaited_a_result_gets_its_full_weight_on_average():
    stay = np.repeat([0, 1, 2, 3], [9, 2, 3, 4])
    marked = np.array([1, 0, 1, 1, 1, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0], bool)
    random = np.random.default_rng(0)
    total = np.zeros(len(stay))
    for _ in range(4000):
        drawn = draw_per_stay(stay, marked, random)
        total[drawn.example] += drawn.stands_for
    np.testing.assert_allclose(total / 4000, marked, atol=0.08)


def test_data_without_late_results_gets_one_sequence_per_stay(cohort):
    assert dataset_of(cohort).late is None


def test_the_validation_sample_of_a_rolling_outcome_stands_for_all_examples(rows, tmp_path):
    hours = pd.DataFrame({"time": range(1, 49)})
    labels = rows[["patient"]].drop_duplicates().merge(hours, "cross")
    labels["label"] = np.random.default_rng(0).random(len(labels)) < 0.2
    dataset = dataset_of(save(tmp_path, rows, labels), **TABLES)
    everyone = len(dataset.validation.examples)
    assert len(dataset.validation_sample.examples) < 0.8 * everyone
    assert dataset.validation_sample.stands_for.sum() == pytest.approx(everyone)
