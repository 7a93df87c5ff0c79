"""Invariant 6: for an adverse outcome, a reading further from normal does not lower the risk."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FORMAT_1, INPUTS, save, slan
from support.training import SMALL, Quiet, dataset_of, random_steps, train_run

import slan_runtime
from slan_export.export import export
from slan_runtime import SlanError
from slan_runtime.clock import HOUR, MINUTE
from slan_runtime.rules.values import Measurement
from slan_runtime.schema.sensors import Schema, icu_schema
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.measurements import Measurements
from slan_runtime.timeline.steps import build_steps
from slan_train.fitting.twins import draw_twins

CLEAN = pd.read_csv(INPUTS / "clean.csv")


@pytest.fixture(scope="module")
def simulated(cohort):
    """Each patient's rows."""
    rows = pd.read_csv(cohort / "measurements.csv").groupby("patient")
    return {patient: stay.drop(columns="patient") for patient, stay in rows}


@given(
    st.dictionaries(
        st.integers(0, 20) | st.integers(50, 70) | st.integers(0, 300),
        st.tuples(st.integers(20, 200), st.sampled_from([0, 0, 1, 20])),
        min_size=1,
    )
)
def test_a_reading_further_from_normal_never_brings_a_step_closer_to_it(readings):
    schema = icu_schema()
    sensor = schema.names.index("HR")
    healthiest = schema.healthiest[sensor]

    def distances(scale):
        rows = Measurements.of(
            [
                Measurement(
                    minute * MINUTE, sensor, value + np.sign(value - healthiest) * scale * by, 0, 0
                )
                for minute, (value, by) in sorted(readings.items())
            ]
        )
        steps = build_steps(rows, 1, schema, HOUR)
        offset = steps.value - healthiest
        return np.stack([offset.clip(0), (-offset).clip(0)]) + steps.scatter

    assert (distances(1) >= distances(0) - 1e-4).all()


@given(seed=st.integers(0, 999))
def test_twins_differ_only_in_one_sensor_that_is_further_from_normal(seed):
    schema = Schema(s for s in icu_schema().series if s.name in ("HR", "GCS", "Lactate", "Weight"))
    steps = random_steps([1, 9, 30], sensors=4, seed=seed)
    better, worse, margin = draw_twins(steps, schema, 20, np.random.default_rng(seed))
    differs = better.value != worse.value
    assert np.array_equal(better.sensor, worse.sensor)
    assert (margin >= 0).all()
    for pair in np.unique(better.stay_of_row[differs]):
        rows = differs & (better.stay_of_row == pair)
        (index,) = set(better.sensor[rows])
        sensor = schema.series[index]
        assert better.step_of_row[rows][-1] == better.stay_bounds[pair + 1] - 1
        assert sensor.is_abnormal(worse.value[rows]).all()
        assert sensor.accepts(worse.value[rows]).all()
        further = abs(worse.value[rows] - sensor.healthiest) - abs(
            better.value[rows] - sensor.healthiest
        )
        assert (further > 0).all()


@given(
    data=st.data(), patient=st.integers(1, 400), until=st.integers(1, 47), span=st.integers(1, 48)
)
def test_a_crisis_never_scores_lower_than_normal_readings(
    shipped, simulated, data, patient, until, span
):
    sensor = data.draw(st.sampled_from([s for s in shipped.schema.series if s.critical]))
    crisis = data.draw(st.sampled_from([*sensor.critical.values()]))
    stay, times = simulated[f"sim-{patient:04d}"], np.arange(max(until - span, 0), until) + 0.5
    stay = stay[
        (stay["time"] < until) & ((stay["sensor"] != sensor.name) | (stay["time"] < times[0] - 0.5))
    ]
    sick, well = (
        shipped.score(
            pd.concat([stay, pd.DataFrame({"time": times, "sensor": sensor.name, "value": value})])
        )["risk"].iloc[-1]
        for value in (crisis, sensor.mid_normal)
    )
    assert sick >= well


@pytest.mark.parametrize("hours", [[20], [20, 21, 22], range(23)], ids=["once", "3 h", "all along"])
def test_the_shipped_model_ranks_each_critical_value_above_a_normal_one(shipped, hours):
    cases = [
        (sensor.name, limit, sensor.mid_normal)
        for sensor in shipped.schema.series
        for limit in sensor.critical.values()
    ]
    assert {("Glucose", 40, 105), ("Creatinine", 8, 0.9)} <= {
        (n, c, round(m, 2)) for n, c, m in cases
    }
    stays = [
        pd.concat(
            [
                CLEAN[CLEAN["sensor"] != name],
                pd.DataFrame({"time": hours, "sensor": name, "value": v}),
            ]
        )
        for name, *values in cases
        for v in values
    ]
    table = pd.concat(stay.assign(patient=number) for number, stay in enumerate(stays))
    critical, normal = shipped.score(table, last=True)["risk"].to_numpy().reshape(-1, 2).T
    assert (critical > normal).all()


def test_three_hours_of_arrest_are_a_likely_death(shipped):
    well = pd.DataFrame(
        {"time": range(24), "HR": 75, "MAP": 85, "GCS": 15, "Temp": 37, "Urine": 90}
    )
    arrest = pd.DataFrame({"time": [24, 25, 26], "HR": 0, "MAP": 15})
    risks = shipped.score(pd.concat([well, arrest]))["risk"]
    assert risks[23] < 0.15 < 0.6 < risks[26]


def test_evaluation_reports_how_often_a_model_breaks_the_order(cohort, tmp_path):
    def order(file, *options):
        data = cohort / "measurements.csv", "--labels", cohort / "labels.csv", "--split", "all"
        return slan("evaluate", *data, "--model", file, *options).out

    assert json.loads(order("physionet2012", "--format", "json"))["order"]["worst"]["share"] <= 0.02
    unordered = FORMAT_1 / "model.onnx"
    assert json.loads(order(unordered, "--format", "json"))["order"]["worst"]["share"] > 0.5
    assert "Sicker looked safer" in order(unordered, "--report", tmp_path / "card.html")
    assert "Sicker looked safer" in (tmp_path / "card.html").read_text()


def test_the_training_data_decides_whether_an_outcome_is_adverse_unless_a_setting_does(tmp_path):
    measurements, labels = simulate(400, seed=2)
    survival = save(tmp_path / "survival", measurements, labels.assign(death=1 - labels["death"]))
    death = save(tmp_path / "death", measurements, labels)
    for folder, setting, adverse, words in [
        (death, None, True, "is adverse by the training data"),
        (survival, None, False, "not adverse by the training data"),
        (death, False, False, "not adverse by the settings"),
        (survival, True, True, "is adverse by the settings"),
    ]:
        dataset = dataset_of(folder, notes := Quiet(), data={"adverse": setting})
        assert any(sensor.worse for sensor in dataset.schema.series) == adverse
        assert words in " ".join(notes.notes)


def test_the_papers_recipe_has_no_order(cohort):
    assert not any(sensor.worse for sensor in dataset_of(cohort, recipe="paper").schema.series)


def test_a_users_own_sensor_keeps_an_order_that_the_data_lacks(tmp_path):
    random = np.random.default_rng(0)
    drain, pain = random.normal(100, 30, (2, 300))
    frame = pd.DataFrame({"patient": np.arange(300).repeat(6), "time": np.tile(range(6), 300)})
    frame = frame.assign(Drain=drain.repeat(6), Pain=pain.repeat(6))
    labels = pd.DataFrame({"patient": range(300), "event": pain - drain / 2 > 70})
    sensors = [{"name": "Drain", "normal": [0, 50], "worse": "high", "critical": {"high": 400}}]
    run = train_run(
        save(tmp_path, frame, labels),
        tmp_path / "run",
        model=SMALL,
        data={"sensors": sensors, "adverse": True},
        training={"epochs": 12},
    )
    export(run, tmp_path / "m.onnx")
    probe = pd.DataFrame(
        {"patient": range(4), "time": 1, "Drain": [20, 100, 160, 450], "Pain": 100}
    )
    risk = slan_runtime.load(tmp_path / "m.onnx").score(probe)["risk"]
    assert risk.is_monotonic_increasing
    assert risk[3] > risk[0]


def test_a_redefined_sensor_keeps_its_order_in_its_own_unit_only(cohort):
    sensors = [{"name": "HR", "unit": "/min", "range": [1, 250]}, {"name": "BUN", "unit": "mmol/L"}]
    schema = dataset_of(cohort, data={"sensors": sensors}).schema
    assert [schema.inputs[schema.names.index(name)].worse for name in ("HR", "BUN")] == [
        "both",
        None,
    ]


@pytest.mark.parametrize(
    "order",
    [
        {"worse": "high"},
        {"normal": [2, 1]},
        {"normal": [1, 2], "worse": "low", "critical": {"high": 9}},
    ],
)
def test_an_order_that_makes_no_sense_is_refused(cohort, order):
    with pytest.raises(SlanError, match="Drain"):
        dataset_of(cohort, data={"sensors": [{"name": "Drain"} | order]})


def test_each_normal_range_and_critical_limit_is_possible():
    for sensor in icu_schema().series:
        assert all(map(sensor.accepts, [*(sensor.normal or ()), *sensor.critical.values()]))
