"""Invariant 1, one answer; and the scoring half of invariant 2, no peeking."""

import datetime as dt
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INPUTS
from support.readings import ANCHOR, COLUMNS, readings, table

from slan_runtime import SlanError
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.scoring.alerts import LEVELS
from slan_runtime.scoring.assessments import assess
from slan_runtime.scoring.batches import run_steps
from slan_runtime.timeline.forks import Moments

SHOWN = ["hours", "status", "alert", "rule", "cautions"]


def assert_same(shown, expected):
    assert shown["risk"] == pytest.approx(expected["risk"], abs=1e-5, nan_ok=True)
    assert [shown[name] for name in SHOWN] == [expected[name] for name in SHOWN]


@given(readings, st.randoms())
def test_order_resends_and_the_split_across_calls_change_nothing(model, rows, random):
    expected = model.score(table(rows), last=True).iloc[0]
    arrivals = [ANCHOR, *rows, *random.sample(rows, len(rows) // 2)]
    random.shuffle(arrivals)

    patient = model.admit(0)
    for time, sensor, value, status, available in arrivals:
        result = patient.update(time, {sensor: value}, status=status, available=available)
    assert_same(result._asdict(), expected)
    assert_same(model.score(table(arrivals), last=True).iloc[0], expected)


@given(rows=readings, random=st.randoms(), dated=st.booleans())
def test_a_store_gives_the_same_across_any_split_of_calls_and_restarts(
    model, tmp_path_factory, rows, random, dated
):
    arrivals = pd.DataFrame(
        [(2.0, *ANCHOR[1:]), *rows, *random.sample(rows, len(rows) // 3)], columns=COLUMNS
    )
    arrivals = arrivals.assign(
        patient="007", error=[random.random() < 0.1 < n for n in range(len(arrivals))]
    )
    if dated:  # then hour 0 moves with each earlier, or withdrawn, reading
        for column in ("time", "available"):
            arrivals[column] = pd.Timestamp("2026-05-01") + pd.to_timedelta(arrivals[column], "h")
    arrivals = arrivals.sample(frac=1, random_state=random.randrange(99))
    expected = model.score(arrivals)

    path = tmp_path_factory.mktemp("ward") / "ward.db"
    cuts = sorted(random.sample(range(len(arrivals)), min(4, len(arrivals))))
    for first, stop in itertools.pairwise(sorted({0, *cuts, len(arrivals)})):
        with model.ward(path) as ward:
            result = ward.score(arrivals[first:stop])
    pd.testing.assert_frame_equal(
        result, expected[-len(result) :].reset_index(drop=True), atol=1e-5, rtol=0
    )


@given(readings, st.lists(readings, min_size=1, max_size=3))
def test_batch_neighbours_change_nothing(model, rows, neighbours):
    together = model.score(
        pd.concat([*(table(other, str(n)) for n, other in enumerate(neighbours)), table(rows)])
    )
    np.testing.assert_allclose(
        together[together["patient"] == "A"]["risk"], model.score(table(rows))["risk"], atol=1e-5
    )


@given(readings)
def test_each_row_shows_what_was_known_then_and_nothing_later(model, rows):
    whole = model.score(table(rows))
    for _, step in whole.iloc[:: max(len(whole) // 5, 1)].iterrows():
        known = [row for row in rows if row[-1] <= step["hours"] + 1e-9]
        assert_same(model.score(table(known), last=True).iloc[0], step)


@given(readings, st.sets(st.sampled_from([0, 0.3, 0.5, 1, 1.9, 2, 2.1, 4, 9, 30]), min_size=1))
def test_evaluation_and_training_see_exactly_what_was_available_then(model, rows, hours):
    cohort = (
        Reader(model.schema, IngestReport())
        .records([table(rows)])
        .cohort(model.schema, IngestReport())
    )
    times = np.array([round(hour * HOUR) for hour in sorted(hours)])
    moments = Moments(np.zeros(len(times), np.int32), times)
    bedside = cohort.at(moments, model.resolution)
    shown, _ = assess(model.session, moments, bedside)
    snapshots = bedside.unforked()
    unforked = np.append(run_steps(model.session, snapshots.steps)["risk"], np.nan)[snapshots.step]
    np.testing.assert_allclose(unforked, shown.risk[:, 0], atol=1e-5)
    for number, hour in enumerate(sorted(hours)):
        known = [row for row in rows if row[-1] <= hour + 1e-9]
        expected = model.score(table(known), last=True).iloc[0]
        assert shown.risk[number, 0] == pytest.approx(expected["risk"], abs=1e-5, nan_ok=True)
        assert LEVELS[shown.level[number]] == expected["alert"]


@given(readings)
def test_a_store_explains_a_risk_as_a_file_does(model, rows):
    with model.ward(None) as ward:
        stored = ward.run(table(rows)).drivers().set_index("sensor").sort_index()
    expected = model.explain(table(rows)).set_index("sensor").sort_index()
    pd.testing.assert_frame_equal(stored, expected, atol=1e-4, check_dtype=False)


def test_a_late_result_replays_a_long_stay(model):
    rows = [(hour, "HR", 70.0 + hour % 40, "final", hour) for hour in range(150)]
    patient = model.admit(0, Temp=37.0)
    for hour, _, value, *_ in rows:
        patient.update(hour, {"HR": value})
    for hour in (140, 64, 63, 0):
        before = patient.update(149, {}).risk
        rows.append((hour, f"{'BUN' if hour % 2 else 'Na'}", 100.0 + hour / 2, "final", hour))
        after = patient.update(hour, {rows[-1][1]: rows[-1][2]}).risk
        assert after != before
        assert after == pytest.approx(
            model.score(table(rows), last=True)["risk"][0], abs=1e-5, nan_ok=True
        )


def test_patients_on_threads_share_a_model_and_nothing_else(model):
    def course(rate):
        patient = model.admit(dt.datetime(2026, 3, 1, 8), Age=71, Gender="M")
        return [
            patient.update(dt.datetime(2026, 3, 1, hour), {"HR": rate}).risk
            for hour in range(9, 20)
        ]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(course, range(50, 150, 10))) == list(map(course, range(50, 150, 10)))


def test_an_update_reports_what_it_left_out_and_a_refused_one_changes_nothing(model):
    patient = model.admit(0, Age=60)
    result = patient.update(1, {"HR": 90, "pH": 735, "K": "hemolysed", "Na": math.nan})
    assert set(result.left_out) == {"pH", "K", "Na"}
    with pytest.raises(SlanError, match="'Lactat' is no input"):
        patient.update(2, {"HR": 150, "Lactat": 9})
    with pytest.raises(SlanError, match="mix elapsed hours with dates"):
        patient.update("2026-01-01 10:00", {"HR": 150})
    assert patient.update(2, {}).risk == result.risk
    with pytest.raises(SlanError, match="Age = 300"):
        model.admit(0, Age=300)


def test_too_little_data_and_a_late_hour_are_marked_and_only_the_first_is_silent(model):
    frame = pd.read_csv(INPUTS / "clean.csv")
    frame["time"] += 1
    extra = pd.DataFrame({"time": [0, 49], "sensor": ["GCS", "Lactate"], "value": [3, 15]})
    result = model.score(pd.concat([frame, extra]))
    assert result["status"].iloc[[0, -2, -1]].tolist() == ["insufficient_data", "ok", "past_window"]
    assert result["risk"].iloc[-1] > model.card.calibration.alerts[1].threshold
    assert result["alert"].iloc[[0, -1]].tolist() == ["none", "high"]


def test_time_alone_does_not_move_the_risk(model):
    patient = model.admit(0, Age=70)
    before = patient.update(1, {"HR": 100, "GCS": 9}).risk
    assert [patient.update(hour, {"Age": 70}).risk for hour in (12, 48, 240)] == [before] * 3


def test_sharing_the_rows_among_threads_changes_nothing(model, cohort, monkeypatch):
    rows = pd.read_csv(cohort / "measurements.csv", nrows=6000)
    rows = pd.concat([rows, rows[::50]]).sort_values("patient", kind="stable")
    alone = model.score(rows)
    monkeypatch.setattr("slan_runtime.scoring.assessments.MANY_ROWS", 100)
    monkeypatch.setattr("slan_runtime.scoring.assessments._ROWS_AT_ONCE", 200)
    shared = model.score(rows)
    pd.testing.assert_frame_equal(shared, alone, atol=1e-6)
    assert shared.attrs["account"][0] == alone.attrs["account"][0]
