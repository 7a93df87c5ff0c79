"""The studies' runner, the changes that they make to the data, and the baselines."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from support import save, slan
from support.training import random_predictor, random_steps, settings_for

from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.snapshots import Snapshots
from slan_runtime.timeline.steps import Steps
from slan_train.baselines.summaries import summaries
from slan_train.data.labelled_cohort import read_labelled_cohort
from slan_train.model.encoders import ENCODERS
from slan_train.scans.scan import predict
from slan_train.settings import make_settings
from slan_train.studies import tuning
from slan_train.studies.attention import attention_by_sensor
from slan_train.studies.changes import Change, imputed
from slan_train.studies.trials import Trials


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows, labels = simulate(150, seed=5)
    rows = rows[rows["sensor"].isin(["HR", "GCS", "Lactate", "BUN", "Age"])]
    rows = rows.assign(sensor=rows["sensor"].astype(str).replace("BUN", "=$x^$"))
    folder = save(tmp_path_factory.mktemp("study"), rows, labels)
    (folder / "small.toml").write_text(
        "[model]\nhidden = 16\nhead_width = 16\n[training]\nepochs = 2"
    )
    return folder


def study(folder, name, *more):
    data = folder / "measurements.csv", "--labels", folder / "labels.csv"
    outcome = slan(
        "study", name, *data, "--config", folder / "small.toml", "--out", folder / "out", *more
    )
    assert outcome.code == 0, outcome.err
    if "--only" in more:
        name += f"-{more[-1]}"
    assert "<svg" in (folder / "out" / f"{name}.svg").read_text()
    return pd.read_csv(folder / "out" / f"{name}.csv")


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("compare", 12),
        ("aggregation", 3),
        ("head", 3),
        ("imputation", 4),
        ("drop", 8),
        ("data-size", 4),
        ("missingness", 20),
    ],
)
def test_each_variant_of_a_study_is_another_experiment(folder, name, rows):
    table = study(folder, name, "--seeds", 1)
    assert len(table) == rows
    results = [
        path.read_text().partition('"seconds"')[0] for path in (folder / "out/trials").iterdir()
    ]
    assert len(set(results)) == len(results)


def test_a_study_resumes_and_gives_what_train_gives(folder, monkeypatch, tmp_path):
    one = study(folder, "head", "--seeds", 1, "--only", "both")
    data = (
        folder / "measurements.csv",
        "--labels",
        folder / "labels.csv",
        "--config",
        folder / "small.toml",
    )
    assert (
        f"Test, 30 stays at hour 48: AUROC {one['auroc'][0]:.4f}"
        in slan("train", *data, "--out", tmp_path / "run").out
    )
    seeds = []
    train = Trials._train

    def recording(trials, variant, settings, seed):
        seeds.append(seed)
        return train(trials, variant, settings, seed)

    monkeypatch.setattr(Trials, "_train", recording)
    assert study(folder, "head", "--seeds", 2, "--only", "both")["auroc_sd"][0] > 0
    assert seeds == [2025]


def test_importance_lists_each_sensor_as_text(folder):
    table = study(folder, "importance", "--seeds", 1).set_index("sensor")
    assert set(table.index) == {"HR", "GCS", "Lactate", "'=$x^$"}
    assert table["per_day"].idxmax() == table["missing_rate"].idxmin() == "HR"


def test_tuning_writes_the_settings_that_were_best_on_validation(folder, monkeypatch):
    monkeypatch.setitem(tuning.SPACE, "model", {"hidden": [16], "time_size": [4, 16]})
    table = study(folder, "tune", "--seeds", 1, "--trials", 3)
    best = make_settings("bedside", folder / "out" / "tune.toml").training_for(100)
    assert (len(table), best.rate) == (4, table.loc[table["auprc"].idxmax(), "rate"])


def test_attention_weights_of_a_step_add_up_to_one():
    steps = random_steps([9, 30, 4], density=0.5)
    weight, _ = np.array(attention_by_sensor(random_predictor(5, "attention"), steps)).T
    assert weight @ np.bincount(steps.sensor) == pytest.approx(
        np.count_nonzero(np.diff(steps.step_bounds)), rel=1e-5
    )


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("forward", [9, 2, 2, 8, 8, 9, 9]),
        ("mean", [9, 2, 9, 8, 9, 9, 9]),
        ("interpolation", [2, 2, 3.5, 8, 8, 9, 9]),
    ],
)
def test_imputation_fills_gaps_from_the_same_stay_only(how, expected):
    bounds, time = np.array([0, 0, 1, 1, 2, 2, 2, 2]), np.array([0, 1, 2, 5, 6, 0, 1]) * HOUR
    steps = Steps(
        np.array([0, 5, 7]),
        time,
        np.empty((7, 0)),
        bounds,
        np.zeros(2, np.int32),
        np.float32([2, 8]),
        np.zeros(2, np.float32),
    )
    assert imputed(steps, how, np.array([9])).value.tolist() == expected


def test_dropping_and_shrinking_take_their_share_and_spare_the_rest(folder):
    whole = read_labelled_cohort(settings_for(folder), IngestReport())
    less = Change(dropped=0.75, patients=0.5).apply(whole, 0)
    before, after = (np.bincount(m.cohort.measurements.sensor) for m in (whole, less))
    assert (after[:-1].sum() / before[:-1].sum(), after[-1]) == (
        pytest.approx(0.25, abs=0.02),
        before[-1],
    )
    shares = np.bincount(less.labels.split) / np.bincount(whole.labels.split)
    assert dict(zip(Split, shares, strict=True)) == {
        Split.TRAIN: 0.5,
        Split.VALIDATION: 1,
        Split.TEST: 1,
    }


def test_a_summary_knows_its_stays_past_and_nothing_else():
    steps, at = random_steps([20, 25], density=0.6), 37
    values = steps.dense(np.arange(20, at + 1), 5)[0][:, 2]
    measured = values[~np.isnan(values)]
    age = (steps.time[at] - steps.time[20 + np.flatnonzero(~np.isnan(values))[-1]]) / HOUR
    expected = [
        len(measured),
        measured[-1],
        measured[-6:].mean(),
        measured.mean(),
        measured.std(),
        measured[-1] - measured[0],
        measured[-1] - measured[-2],
        measured.min(),
        measured.max(),
        age,
    ]
    np.testing.assert_allclose(
        summaries(Snapshots(steps, np.array([at])), 5)[0, 20:30], expected, atol=1e-5
    )


@pytest.mark.parametrize("arch", ENCODERS)
def test_a_baseline_ignores_its_batch_neighbours_and_is_never_read_early(arch):
    model, steps = random_predictor(arch=arch), random_steps([12, 3, 20])

    def at_ends(steps):
        return predict(model, model.members, Snapshots(steps, steps.stay_bounds[1:] - 1))

    alone = np.concatenate([at_ends(steps[np.array([stay])]) for stay in range(3)])
    torch.testing.assert_close(at_ends(steps), alone, atol=1e-4, rtol=0)
    assert (at_ends(dataclasses.replace(steps, value=-steps.value)) != alone).all()
    with pytest.raises(ValueError, match="ends only"):
        predict(model, model.members, Snapshots(steps, np.array([4])))


def test_a_baseline_trains_but_does_not_export(folder, tmp_path):
    data = folder / "measurements.csv", "--labels", folder / "labels.csv"
    assert (
        slan("train", *data, "--arch", "seft", "--epochs", 1, "--out", tmp_path / "run").code == 0
    )
    assert "no step to export" in slan("export", tmp_path / "run", "--out", tmp_path / "m.onnx").err
