"""Invariant 7, an alert is never lost to bookkeeping; and a crisis shows within minutes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INPUTS
from support.messages import Live, adt, as_json

from slan_runtime.model_file.card import Alert
from slan_runtime.scoring.alerts import levels_along

NORMAL = {"HR": 78, "SysABP": 122, "DiasABP": 68, "MAP": 85, "RespRate": 15}
WELL = {"GCS": 15, "Temp": 37, "Urine": 120, "BUN": 14}
SICK = {"GCS": 3, "Lactate": 12, "BUN": 110, "HR": 135, "Temp": 34.5, "Urine": 0, "pH": 7.1}
CRISES = {
    "shock": {"HR": 168, "SysABP": 52, "DiasABP": 28, "MAP": 36, "RespRate": 15},
    "arrest": {"HR": 0, "SysABP": 20, "DiasABP": 12, "MAP": 15, "RespRate": 0},
    "bradycardia": NORMAL | {"HR": 28, "SysABP": 58, "DiasABP": 30, "MAP": 39},
}


def monitored(model, minutes, changed):
    """A well patient's result at each minute of a monitor that sends `changed` at some of them."""
    patient = model.admit(0, Age=60)
    patient.update(0, WELL)
    return [patient.update(n / 60, changed.get(n, NORMAL)) for n in range(minutes)]


@pytest.mark.parametrize("crisis", CRISES)
@pytest.mark.parametrize("onset", [170, 178, 180])
def test_a_collapse_is_high_at_once_and_its_risk_follows_within_minutes(shipped, crisis, onset):
    results = monitored(shipped, onset + 5, dict.fromkeys(range(onset, 300), CRISES[crisis]))
    assert {result.alert for result in results[:onset]} == {"none"}
    assert {result.alert for result in results[onset:]} == {"high"}
    assert "HR" in results[onset].rule
    assert results[-1].risk > 1.5 * results[onset - 1].risk


@pytest.mark.parametrize(
    ("fault", "minutes"),
    [
        ({"HR": 0}, 1),
        ({"HR": 0}, 30),
        ({"HR": 250}, 2),
        ({"HR": 0, "RespRate": 0}, 3),
        ({"SysABP": 280, "DiasABP": 270, "MAP": 275}, 1),
        ({"SysABP": 15, "DiasABP": 10, "MAP": 12}, 2),
    ],
)
@pytest.mark.parametrize("onset", [150, 180])
def test_a_loose_lead_or_a_flushed_line_raises_no_high(shipped, fault, minutes, onset):
    changed = dict.fromkeys(range(onset, onset + minutes), NORMAL | fault)
    assert "high" not in {result.alert for result in monitored(shipped, 220, changed)}


def test_one_critical_vital_sign_is_high_once_it_has_lasted_and_until_it_ends(shipped):
    results = monitored(shipped, 75, dict.fromkeys(range(60, 70), NORMAL | {"HR": 25}))
    assert [n for n, result in enumerate(results) if result.rule] == list(range(64, 70))


def test_an_alert_rises_at_its_threshold_and_holds_until_a_fifth_below_it():
    alerts = [Alert("watch", 0.1, 0, 0), Alert("high", 0.3, 0, 0)]
    risk = np.array([0.09, 0.3, 0.25, 0.23, 0.29, 0.085, 0.079, 0.09, 0.25, 0.25])
    levels = levels_along(alerts, risk, np.array([0, 9, 10]))
    assert levels.tolist() == [0, 2, 2, 1, 1, 1, 0, 0, 1, 1]


BOOKKEEPING = st.lists(
    st.tuples(
        st.floats(4, 2000),
        st.sampled_from(
            [
                {},
                {"Age": 60},
                {"Creatinine": 150},
                {"Lactate": "9 furlongs"},
                {"GCS": "3-15"},
                {"Temp": 300},
                {"BUN": 5000},
            ]
        ),
    ),
    max_size=12,
)


@given(BOOKKEEPING)
def test_neither_the_clock_nor_a_doubtful_value_ends_an_alert(shipped, later):
    patient = shipped.admit(0, Age=60)
    high = [patient.update(hour, SICK) for hour in (1, 2, 3)][-1]
    assert (high.alert, high.rule) == ("high", "")
    for hour, values in later:
        result = patient.update(hour, values)
        assert (result.alert, result.risk) == ("high", pytest.approx(high.risk, abs=1e-6))


def test_a_file_the_api_and_the_server_alert_alike_past_the_window(shipped):
    course = [(hour, SICK if 40 <= hour < 100 else NORMAL | WELL) for hour in range(0, 130, 5)]
    table = shipped.score(
        pd.DataFrame([{"time": hour, "Age": 71, "Gender": "M"} | values for hour, values in course])
    )
    assert table.set_index("hours").loc[95, ["status", "alert"]].tolist() == ["past_window", "high"]

    patient, live, issued = shipped.admit(0, Age=71, Gender="M"), Live(shipped), []
    live.send(adt("A01", "A", 0))
    for hour, values in course:
        live.send(as_json("A", hour, values))
        issued.append(live.issue().alert)
    assert issued == table["alert"].tolist() == [patient.update(*step).alert for step in course]


def test_a_later_row_in_another_unit_changes_no_earlier_row(shipped):
    clean = pd.read_csv(INPUTS / "clean.csv")
    odd = pd.DataFrame({"time": range(21, 27), "sensor": "Creatinine", "value": [160] * 5 + [12]})
    with pytest.warns(match="another unit"):
        result = shipped.score(pd.concat([clean, odd]))
    expected = shipped.score(clean)
    pd.testing.assert_frame_equal(result[: len(expected)], expected)
    later = result[len(expected) :]
    assert set(later["risk"]) == {expected["risk"].iloc[-1]}
    assert later["cautions"].str.contains("Creatinine").all()


def test_a_late_result_gets_a_row_when_it_arrives_and_none_before(shipped):
    rows = pd.DataFrame(
        [
            *((hour, name, value, hour) for hour in (1, 2, 3) for name, value in WELL.items()),
            (1, "Lactate", 14, 4.5),
        ],
        columns=["time", "sensor", "value", "available"],
    )
    result = shipped.score(rows)
    assert result["hours"].tolist() == [1, 2, 3, 4.5]
    assert result["risk"][:3].tolist() == pytest.approx(shipped.score(rows[:-1])["risk"].tolist())
    in_place = shipped.score(rows.drop(columns="available"), last=True)
    assert result["risk"][3] == pytest.approx(in_place["risk"][0], abs=1e-6)


def test_an_oximeter_counts_by_its_critical_values_though_the_training_data_had_none(shipped):
    without = monitored(shipped, 70, {})[-1]
    good, bad = (
        monitored(shipped, 70, dict.fromkeys(range(60, 70), NORMAL | {"SpO2": value}))[-1]
        for value in (97, 70)
    )
    assert good.risk == pytest.approx(without.risk, abs=1e-6)
    assert (bad.alert, bad.rule) == ("high", "Critical SpO2")
    assert bad.risk > good.risk


def test_a_likely_death_does_not_wait_for_more_sensors(shipped):
    patient = shipped.admit(0, Age=90)
    assert patient.update(0.5, {"HR": 120}).alert == "none"
    result = [patient.update(hour, {"GCS": 3, "Lactate": 20, "pH": 6.8}) for hour in (1, 2)][-1]
    assert (result.status, result.alert, result.rule) == ("insufficient_data", "high", "")
