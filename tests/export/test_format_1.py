"""What version 0.1.0 wrote must open whole in every later one. Never write those files again.

The model is a tiny one of the simulated cohort. The store has the patients 007 (the first 20 rows
of clean.csv, and a height from a stays table), 008 (all of it, discharged) and A (the HL7 stay of
messages.py, of which the first message came under an identifier that was then merged).
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support import FORMAT_1, INPUTS, slan
from support.messages import STAY, Live, as_table, oru

import slan_runtime
from slan_runtime.rules.site import Site
from slan_runtime.store import formats

CLEAN = pd.read_csv(INPUTS / "clean.csv").assign(patient="007")
RISKS = [0.285143, 0.273497, 0.284818, 0.255030, 0.343536, 0.454387, 0.516893]
"""Of clean.csv, as 0.1.0 gave them."""


@pytest.fixture(scope="module")
def old():
    return slan_runtime.load(FORMAT_1 / "model.onnx", "cpu")


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copy(FORMAT_1 / "ward.db", tmp_path))


def test_the_model_file_gives_the_risks_that_it_gave(old):
    assert old.score(CLEAN)["risk"].tolist() == pytest.approx(RISKS, abs=1e-5)


def test_the_run_folder_verifies_that_file_and_exports_its_like(tmp_path):
    assert slan("verify", FORMAT_1 / "model.onnx", "--run", FORMAT_1 / "run").code == 0
    assert slan("export", FORMAT_1 / "run", "--out", tmp_path / "new.onnx").code == 0
    risks = slan_runtime.load(tmp_path / "new.onnx", "cpu").score(CLEAN)["risk"]
    assert risks.tolist() == pytest.approx(RISKS, abs=1e-5)


@pytest.mark.parametrize("which", ["old", "shipped"])
def test_the_store_continues_a_patient_from_its_cache_and_from_its_rows(which, store, request):
    model = request.getfixturevalue(which)
    expected = model.score(CLEAN, stays=pd.DataFrame({"patient": ["007"], "Height": [180]}))
    with model.ward(store) as ward:
        listed = [(chart.patient, chart.rows, chart.discharged) for chart in ward.patients()]
        risk = ward.score(CLEAN[20:])["risk"].iloc[-1]
    assert listed == [("007", 20, False), ("008", 39, True), ("A", 18, False)]
    assert risk == pytest.approx(expected["risk"].iloc[-1], abs=1e-5)


def test_the_store_keeps_its_stays_merges_and_audit_trail(old, store):
    live = Live(old, store, Site(wards=("ICU",)))
    with live:
        trail = live.store.audit_log.of_patient(live.ward.census.find("A"))
        assert (len(trail), trail[-1].alert, live.stays()) == (9, "high", [(0, None, "ICU 4")])
        assert trail[-1].risks == pytest.approx([0.512898], abs=1e-6)
        live.send(oru("old", 12, {"HR": 70}))
        expected = old.score(as_table([*STAY, (12, {"HR": 70}, "final")]))["risk"].iloc[-1]
        assert live.issue().risks == pytest.approx([expected], abs=1e-5)


@pytest.fixture
def cases(tmp_path):
    """Each patient of this store is named for what is special about it."""
    return Path(shutil.copy(FORMAT_1.with_name("format-1-cases") / "cases.db", tmp_path))


def dated(hours):
    return pd.Timestamp("2026-05-01") + pd.Timedelta(hours=hours)


def test_withdrawals_stays_tables_and_discharges_mean_what_they_meant(old, cases):
    """The expected values are what 0.1.0 gave for the same calls."""
    calls = [
        ("withdrawn", 9, {}, 0.477882),
        ("untimed", 9, {}, 0.477464),
        ("elapsed", 9, {}, 0.406851),
        ("dated", dated(99), {}, 0.407699),
        ("listed", dated(9), {}, 0.459538),
        ("listed", dated(59), {}, 0.480224),
        ("named", 9, {"stay": "a"}, 0.459538),
        ("named", 9, {"stay": "b"}, 0.479109),
    ]
    with old.ward(cases) as ward:
        assert [
            (each.patient, each.stay, each.rows, each.discharged) for each in ward.patients()
        ] == [
            ("dated", "", 2, True),
            ("dated", "", 1, False),
            ("elapsed", "", 2, True),
            ("elapsed", "", 1, False),
            ("fed", "1", 4, False),
            ("listed", "a", 1, False),
            ("listed", "b", 1, False),
            ("named", "a", 1, False),
            ("named", "b", 1, False),
            ("untimed", "", 1, False),
            ("withdrawn", "", 3, False),
        ]
        for patient, time, more, risk in calls:
            row = pd.DataFrame({"patient": [patient], "time": time, "BUN": 40} | more)
            assert ward.score(row)["risk"].iloc[-1] == pytest.approx(risk, abs=1e-5), patient
    with Live(old, cases) as live:
        live.catch_up()
        assert live.issue("alias").risks == pytest.approx([0.351976], abs=1e-5)
    assert "merged by slan 0.1" in slan("patients", "unmerge", "alias", "--state", cases).err


def test_a_copy_is_kept_until_the_migration_is_whole(old, cases, monkeypatch):
    def contents(path):
        with closing(sqlite3.connect(path)) as connection:
            return list(connection.iterdump())

    before = contents(cases)
    copy = cases.with_name("cases.db.before-migration")
    with monkeypatch.context() as patch:
        patch.setitem(formats._KEPT_FROM_FORMAT_1, "old_issued", "issued WHERE id > 1")
        with pytest.raises(slan_runtime.SlanError, match="left as it was"):
            old.ward(cases)
    assert contents(cases) == contents(copy) == before
    with old.ward(cases):
        assert not copy.exists()
