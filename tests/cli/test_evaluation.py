import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn import metrics as sklearn
from support import INPUTS, save, slan

import slan_runtime
from slan_runtime.evaluation import metrics
from slan_runtime.evaluation.calibration import calibrate
from slan_runtime.evaluation.thresholds import Hourly, choose_alerts
from slan_runtime.outcomes.labels import Examples
from slan_runtime.outcomes.task import Task
from slan_runtime.simulator.cohort import simulate


def arguments(folder, model_file):
    return folder / "measurements.csv", "--labels", folder / "labels.csv", "--model", model_file


def evaluated(folder, model_file, *more):
    outcome = slan("evaluate", *arguments(folder, model_file), "--format", "json", *more)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 19)), min_size=2))
def test_figures_agree_with_scikit_learn_also_with_ties(rows):
    outcome, risk = np.array([o for o, _ in rows], float), np.array([r / 20 for _, r in rows])
    assume(0 < outcome.sum() < len(outcome))
    precision, recall, _ = sklearn.precision_recall_curve(outcome, risk)
    figures = metrics.figures(outcome, risk)
    assert figures["auroc"] == pytest.approx(sklearn.roc_auc_score(outcome, risk))
    assert figures["auprc"] == pytest.approx(sklearn.average_precision_score(outcome, risk))
    assert figures["brier"] == pytest.approx(sklearn.brier_score_loss(outcome, risk))
    assert figures["min_sensitivity_precision"] == pytest.approx(
        np.minimum(precision, recall).max()
    )


def test_a_weighted_ranking_agrees_with_scikit_learn():
    outcome, logit = overconfident(300)
    weight = np.random.default_rng(1).uniform(1, 9, 300)
    found = metrics.ranking(outcome, logit, weight)
    auroc = sklearn.roc_auc_score(outcome, logit, sample_weight=weight)
    auprc = sklearn.average_precision_score(outcome, logit, sample_weight=weight)
    assert (found["auroc"], found["auprc"]) == pytest.approx((auroc, auprc))


def overconfident(count=4000):
    """Outcomes, and logits that are twice the true ones plus one."""
    random = np.random.default_rng(0)
    true = random.normal(-2, 1.5, count)
    return (random.random(count) < 1 / (1 + np.exp(-true))).astype(float), 2 * true + 1


def test_calibration_error_and_slope_agree_with_their_definitions():
    outcome, logit = overconfident()
    risk = 1 / (1 + np.exp(-logit))
    tenths = pd.Series(risk - outcome).groupby(pd.qcut(risk, 10)).mean()
    slope = (
        linear_model.LogisticRegression(C=1e9, tol=1e-8).fit(logit[:, None], outcome).coef_.item()
    )
    figures = metrics.figures(outcome, risk)
    assert figures["calibration_error"] == pytest.approx(tenths.abs().mean())
    assert figures["calibration_slope"] == pytest.approx(slope, abs=1e-3)


def test_intervals_have_the_textbook_width_and_resample_patients_not_rows():
    outcome, logit = overconfident(1000)
    risk, patient = 1 / (1 + np.exp(-logit)), np.arange(1000)
    low, high = metrics.intervals(outcome, risk, patient)["brier"]
    assert high - low == pytest.approx(
        2 * 1.96 * np.std((risk - outcome) ** 2) / np.sqrt(1000), rel=0.15
    )
    repeated = metrics.intervals(*(column.repeat(4) for column in (outcome, risk, patient)))[
        "brier"
    ]
    assert repeated == pytest.approx((low, high), rel=0.05)


def test_calibration_recovers_the_true_logit_and_thresholds_give_what_they_claim():
    outcome, logit = overconfident()
    stay = np.arange(len(outcome))
    examples = Examples(stay, stay * 0, outcome[:, None], stay)
    fitted = calibrate(logit[:, None], examples, Task("y", 1), None)
    assert (*fitted.scale, *fitted.shift) == pytest.approx((0.5, -0.5), abs=0.08)
    risk = 1 / (1 + np.exp(-fitted.scale[0] * logit - fitted.shift[0]))
    never_false = Hourly(examples, risk * 0, stay < 0)
    for alert, aim in zip(
        choose_alerts(examples, risk, never_false, None), (0.8, 0.5), strict=True
    ):
        flagged = risk >= alert.threshold
        assert alert.sensitivity == pytest.approx(sklearn.recall_score(outcome, flagged))
        assert alert.precision == pytest.approx(sklearn.precision_score(outcome, flagged))
        assert alert.sensitivity == pytest.approx(aim, abs=0.01)


def test_evaluate_defaults_to_the_test_split_and_agrees_with_training(cohort, model_file, run):
    result = evaluated(cohort, model_file)
    assert (result["split"], result["stays"]) == ("test", 80)
    for name in ("auroc", "auprc", "brier"):
        assert result[name] == pytest.approx(run.card.metrics["test"][name], abs=1e-4)
        assert result["intervals"][name][0] < result[name] < result["intervals"][name][1]
    assert [row["hour"] for row in result["by_hour"]] == [6, 12, 24, 48]
    assert (
        sum(row["stays"] for row in result["subgroups"] if row["group"].startswith("Gender")) == 80
    )
    assert evaluated(cohort, model_file, "--split", "all")["includes_training_patients"]


def test_each_hours_figures_are_those_of_scoring_the_data_cut_there(cohort, model_file, model):
    measurements, labels = (
        pd.read_csv(cohort / name) for name in ("measurements.csv", "labels.csv")
    )
    at_twelve = model.score(measurements[measurements["time"] <= 12], last=True).merge(labels)
    row = evaluated(cohort, model_file, "--split", "all")["by_hour"][1]
    assert row["auroc"] == pytest.approx(
        sklearn.roc_auc_score(at_twelve["death"], at_twelve["risk"]), abs=1e-4
    )


@pytest.fixture(scope="module")
def other_site(tmp_path_factory):
    """Sicker than its charts suggest, with a low-reading glucose meter, no lactate and a score."""
    measurements, labels = simulate(700, seed=11)
    measurements.loc[measurements["sensor"] == "Glucose", "value"] *= 0.6
    random = np.random.default_rng(0)
    death = labels["death"] | (random.random(700) < 0.25)
    labels = labels.assign(death=death, SOFA=random.integers(0, 10, 700) + 3 * death)
    return save(
        tmp_path_factory.mktemp("site"), measurements[measurements["sensor"] != "Lactate"], labels
    )


def test_another_site_gets_its_differences_and_its_own_score_beside(
    other_site, model_file, tmp_path
):
    result = evaluated(other_site, model_file, "--report", tmp_path / "card.html")
    labels = pd.read_csv(other_site / "labels.csv")
    assert result["split"] == "all"
    assert {row["sensor"] for row in result["differences"]} == {"Glucose", "Lactate"}
    assert result["compared"][0]["auroc"] == pytest.approx(
        sklearn.roc_auc_score(labels["death"], labels["SOFA"])
    )
    assert f"{result['auroc']:.3f}" in (tmp_path / "card.html").read_text()
    assert "never measured" in slan("evaluate", *arguments(other_site, model_file)).out
    assert (
        "names no test split"
        in slan("evaluate", *arguments(other_site, model_file), "--split", "test").err
    )


def test_a_patient_who_stays_above_a_threshold_is_one_alert(shipped, tmp_path):
    sick = pd.read_csv(INPUTS / "clean.csv").assign(time=0).drop_duplicates("sensor", keep="last")
    rows = pd.concat(
        sick.assign(patient=patient, time=hour) for patient in "AB" for hour in range(0, 49, 4)
    )
    assert (shipped.score(rows)["alert"] != "none").all()
    folder = save(tmp_path, rows, pd.DataFrame({"patient": ["A", "B"], "death": [0, 1]}))
    assert evaluated(folder, "physionet2012")["alerts"][0]["per_100_patient_days"] == pytest.approx(
        100 * 2 / 4
    )


def test_calibrate_mends_the_risks_in_a_new_file_that_still_verifies(
    other_site, model_file, run, tmp_path
):
    new, original = tmp_path / "site.onnx", model_file.read_bytes()
    outcome = slan("calibrate", *arguments(other_site, model_file), "--out", new)
    assert "140 held-out stays" in outcome.out
    assert model_file.read_bytes() == original

    before, after = evaluated(other_site, model_file), evaluated(other_site, new)
    assert before["prevalence"] - before["mean_risk"] > 0.15
    assert (after["split"], after["stays"]) == ("test", 140)
    assert after["mean_risk"] == pytest.approx(after["prevalence"], abs=0.05)
    assert slan_runtime.load(new).card.calibration.alerts != run.card.calibration.alerts
    assert slan("verify", new, "--run", run.folder).code == 0
    assert "exists already" in slan("calibrate", *arguments(other_site, new), "--out", new).err


def test_a_stay_whose_only_early_reading_was_withdrawn_gets_nobodys_risk(tmp_path):
    measurements, labels = simulate(40, seed=2)
    measurements = measurements.assign(status="final", available=measurements["time"])
    withdrawn = pd.DataFrame(
        {
            "patient": "W",
            "time": [1, 1, 30, 47],
            "sensor": "HR",
            "value": [80, 80, 85, 90],
            "status": ["final", "entered-in-error", "final", "final"],
            "available": [1, 2, 30, 47],
        }
    )
    labels_with = pd.concat([labels, labels[:1].assign(patient="W", death=1)])
    without = evaluated(save(tmp_path / "a", measurements, labels), "physionet2012")
    result = evaluated(
        save(tmp_path / "b", pd.concat([measurements, withdrawn]), labels_with), "physionet2012"
    )
    assert result["excluded"]["no reading stood at that hour"] == 3
    *early, last = result["by_hour"]
    assert last["stays"] == 41
    for row, expected in zip(early, without["by_hour"], strict=False):
        assert row["stays"] == 40
        assert row["mean_risk"] == pytest.approx(expected["mean_risk"], abs=1e-6)
