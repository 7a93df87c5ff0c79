"""Rolling outcomes, alerts judged by event, NEWS2, and how thresholds are chosen."""

import json

import numpy as np
import pandas as pd
import pytest
from support import save, slan
from support.training import SMALL, dataset_of, train_run

from slan_export.export import export
from slan_runtime.clock import HOUR
from slan_runtime.evaluation.by_event import Events
from slan_runtime.evaluation.news2 import News2
from slan_runtime.evaluation.thresholds import Hourly, choose_alerts
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.labels import Examples
from slan_runtime.outcomes.task import Task
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.forks import Moments

HORIZON = {"horizon": 12, "allow": ["HR"]}


def read(rows, labels=None):
    records = Reader(icu_schema(), IngestReport()).records([rows], labels=labels)
    return records, records.cohort(icu_schema(), IngestReport())


def test_news2_follows_the_published_chart_with_each_inputs_latest_value():
    rows = pd.DataFrame(
        {
            "time": [0, 1, 2, 3, 4],
            "RespRate": [12, 21, 8, 25, 20],
            "SpO2": [96, 94, 92, 91, 100],
            "NISysABP": [111, 101, 91, 220, None],
            "SysABP": [None, None, None, None, 90],
            "HR": [51, 91, 111, 131, 40],
            "Temp": [36.1, 38.1, 39.1, 35, None],
            "FiO2": [0.21, None, 0.4, None, None],
            "GCS": [15, None, None, 14, 15],
        }
    )
    records, cohort = read(rows)
    moments = Moments(np.zeros(5, int), np.arange(5) * HOUR)
    assert News2.of(records, cohort).at(moments).tolist() == [0, 6, 13, 20, 11]
    assert News2.of(*read(rows.drop(columns="SpO2"))) is None


def test_events_are_caught_in_their_last_hours_and_false_hours_are_the_others_stays():
    rows = pd.DataFrame({"patient": np.repeat([*"ABC"], 101), "time": [*range(101)] * 3, "HR": 80})
    labels = pd.DataFrame(
        {
            "patient": [*"ABC"],
            "death": [1, 1, 0],
            "event_time": [80.5, 60.5, None],
            "end": [80.5, 60.5, 100.5],
        }
    )
    records, cohort = read(rows, labels)
    events = Events.of(
        Task("death", 48), cohort, records.labels.attach(cohort, np.zeros(3), IngestReport())
    )
    stay, hour = events.hours.stay, events.hours.time / HOUR
    assert np.bincount(stay).tolist() == [80, 60, 100]
    alerted = np.choose(
        stay, [(hour == 5) | (hour >= 60), (hour >= 20) & (hour < 48), (hour > 10) & (hour <= 14)]
    )
    assert events.alert_figures(alerted, events.hours, alerted) == {
        "events": 2,
        "caught": 1,
        "lead_hours": [20.5] * 3,
        "hours_under_alert": 0.04,
        "alerts": 4,
        "per_100_patient_days": pytest.approx(40),
    }


def test_evaluation_counts_the_alerts_that_scoring_shows(shipped, cohort):
    data = cohort / "measurements.csv", "--labels", cohort / "labels.csv"
    result = json.loads(slan("evaluate", *data, "--model", "physionet2012", "--format", "json").out)
    table = shipped.score(cohort / "measurements.csv")
    for alert, levels in zip(result["alerts"], (["watch", "high"], ["high"]), strict=True):
        alerted = table["alert"].isin(levels)
        before = alerted.groupby(table["patient"]).shift(fill_value=False)
        assert alert["alerts"] == (alerted & ~before).sum() > 20
    names = [alert["name"] for alert in result["by_event"]["alerts"]]
    assert names == ["watch", "high", "NEWS2 of 7 or more", "NEWS2 of 10 or more"]


def one_hour_each(risk, outcome):
    stay = np.arange(len(risk))
    examples = Examples(stay, stay * 0, np.array(outcome, float)[:, None], stay)
    return examples, risk, Hourly(examples, risk, np.zeros(len(risk), bool))


@pytest.mark.parametrize(("budget", "expected"), [(None, 0.48), (1, 0.495), (20, 0.4)])
def test_the_high_alert_keeps_to_its_budget(budget, expected):
    risk = np.concatenate([np.linspace(0, 0.5, 1000), np.linspace(0.3, 0.6, 100)])
    watch, high = choose_alerts(*one_hour_each(risk, [0] * 1000 + [1] * 100), budget)
    assert high.threshold == pytest.approx(expected, abs=1e-3)
    assert (watch.threshold, watch.sensitivity) == pytest.approx((0.36, 0.8), abs=0.011)


def test_a_model_that_may_be_no_better_than_chance_gets_no_alerts(tmp_path):
    assert not choose_alerts(*one_hour_each(np.linspace(0, 1, 200), [0] * 199 + [1]), None)

    measurements, labels = simulate(400, seed=1)
    labels["death"] = np.random.default_rng(0).random(400) < 0.15
    folder = save(tmp_path, measurements, labels)
    run = train_run(folder, tmp_path / "run", model=SMALL, training={"epochs": 2})
    assert run.card.calibration.alerts == ()
    text = " ".join(run.card.result_lines())
    assert "No alerts" in text
    assert "too few events" in text


@pytest.fixture(scope="module")
def whole_stays(tmp_path_factory):
    """Stays of 20 to 150 h. Each death comes with a pulse that climbs over its last day."""
    random, parts, labels = np.random.default_rng(0), [], []
    for patient in range(300):
        end, dies = random.integers(20, 150) + 0.5, random.random() < 0.3
        time = np.arange(0, end, 2)
        pulse = random.normal(80, 6, len(time)) + dies * 2 * (time - end + 24).clip(0)
        parts.append(pd.DataFrame({"patient": patient, "time": time, "HR": pulse}))
        labels.append((patient, dies, end, end if dies else None))
    table = pd.DataFrame(labels, columns=["patient", "death", "end", "event_time"])
    return save(tmp_path_factory.mktemp("whole"), pd.concat(parts), table)


def test_a_horizon_is_learnt_at_every_hour_at_risk_of_whole_stays(whole_stays):
    dataset = dataset_of(whole_stays, data=HORIZON)
    assert dataset.task.window > 140
    assert dataset.resolution == 1
    for examples in (dataset.examples, dataset.validation.examples):
        assert set(np.diff(examples.time[examples.stay == examples.stay[0]])) == {HOUR}
        assert set(np.bincount(examples.stay, examples.value[:, 0])) == {0, 12}


def test_a_horizon_is_judged_over_all_hours_and_by_event(whole_stays, tmp_path):
    run = train_run(
        whole_stays, tmp_path / "run", model=SMALL, data=HORIZON, training={"epochs": 6}
    )
    export(run, tmp_path / "m.onnx")
    data = whole_stays / "measurements.csv", "--labels", whole_stays / "labels.csv"
    command = "evaluate", *data, "--model", tmp_path / "m.onnx"
    result = json.loads(slan(*command, "--format", "json").out)
    assert (result["hour"], result["stays"]) == (None, 60)
    assert result["auroc"] == pytest.approx(run.card.metrics["test"]["auroc"], abs=1e-3)
    assert result["auroc"] > 0.95
    assert result["mean_risk"] == pytest.approx(result["prevalence"], rel=0.3)
    high = result["alerts"][1]
    assert high["caught"] == high["events"] == result["events"] < 20
    assert "* Uncertain" in slan(*command).out
