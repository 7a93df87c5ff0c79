"""State between calls, and streams."""

import io
import json
import os
import queue
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FORMAT_1, INPUTS, ROOT, slan
from support.readings import readings, table

import slan_runtime
from slan_runtime import SlanError
from slan_runtime.readers.files import File
from slan_runtime.ward.replay import Slice

CLEAN = pd.read_csv(INPUTS / "clean.csv").assign(patient="007")
DATED = pd.read_csv(INPUTS / "timestamps.csv", parse_dates=["time"]).assign(patient="007")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def latest(result):
    return pytest.approx(result["risk"].iloc[-1], abs=1e-5)


@pytest.fixture
def ward(model, tmp_path):
    with model.ward(tmp_path / "ward.db") as ward:
        yield ward


@pytest.fixture
def command(model_file, tmp_path):
    def run(frame, *more):
        frame.to_csv(tmp_path / "new.csv", index=False)
        return slan(
            "score",
            tmp_path / "new.csv",
            "--state",
            tmp_path / "ward.db",
            "--model",
            model_file,
            "--format",
            "csv",
            *more,
        )

    return run


def test_a_second_call_continues_the_patient_and_prints_only_what_changed(model, command, tmp_path):
    command(CLEAN[CLEAN["time"] < 7])
    result = pd.read_csv(
        io.StringIO(command(CLEAN[CLEAN["time"] >= 7], "--explain").out), dtype={"patient": str}
    )
    assert (result["patient"][0], result["hours"].tolist()) == ("007", [7, 11, 19.5])
    assert result["risk"].iloc[-1] == latest(model.score(CLEAN))
    assert result["drivers"].iloc[-1].startswith(model.explain(CLEAN)["sensor"][0])
    assert os.name != "posix" or stat.S_IMODE((tmp_path / "ward.db").stat().st_mode) == 0o600


def test_rows_that_name_no_patient_need_the_option(command):
    assert "--patient" in command(CLEAN.drop(columns="patient")).err
    assert "\nbed 4," in command(CLEAN.drop(columns="patient"), "--patient", "bed 4").out


def test_a_store_takes_no_date_that_needs_guessing(ward):
    text = b"patient,time,HR\nA,03/04/2026 14:00,80\nA,25/04/2026 14:00,80\n"
    with pytest.raises(SlanError, match="date_order"):
        ward.score(File("p.csv", text))
    assert ward.patients() == []


def test_an_on_time_update_runs_one_step_and_a_late_one_replays_from_a_checkpoint(
    model, ward, monkeypatch
):
    stay = pd.DataFrame({"patient": "A", "time": range(200), "sensor": "HR", "value": 70.0})
    ward.score(stay)
    steps, step = [], model.session.step
    monkeypatch.setattr(model.session, "step", lambda *inputs: steps.append(1) or step(*inputs))
    for hour, count in ((199.5, 1), (200, 2), (200.5, 1), (170, 41)):
        steps.clear()
        stay = pd.concat([stay, stay[:1].assign(time=hour, sensor="BUN")])
        result = ward.score(stay[-1:])
        assert len(steps) == count
        assert result["risk"].iloc[-1] == latest(model.score(stay))


def test_a_new_model_takes_over_by_replay(model, ward, tmp_path):
    ward.score(CLEAN[:-1])
    other = slan_runtime.load(FORMAT_1 / "model.onnx", "cpu")
    with other.ward(tmp_path / "ward.db") as again:
        assert again.score(CLEAN[-1:])["risk"].iloc[-1] == latest(other.score(CLEAN))
    assert ward.score(CLEAN[-1:])["risk"].iloc[-1] == latest(model.score(CLEAN))


@pytest.mark.parametrize("dated", [False, True])
def test_a_readmission_starts_afresh(model, ward, dated):
    first = DATED if dated else CLEAN
    second = first[4:12].assign(
        time=lambda rows: rows["time"] + (pd.Timedelta(days=9) if dated else 0)
    )
    ward.score(first)
    ward.discharge("007")
    pd.testing.assert_frame_equal(ward.score(second), model.score(second), atol=1e-5)
    assert [stay.discharged for stay in ward.patients()] == [True, False]
    if dated:  # a late result of the first stay stays out of the second
        ward.score(first[12:13].assign(value=12))
        assert ward.score(second[-1:])["risk"].iloc[-1] == latest(model.score(second))


def test_a_stays_table_counts_in_later_calls_and_may_come_after_its_rows(model, ward):
    starts = pd.to_datetime(["2026-03-25 12:00", "2026-03-25 20:00"])
    stays = pd.DataFrame(
        {"patient": "007", "stay": ["a", "b"], "start": starts, "Height": [170, 171]}
    )
    rows = DATED[DATED["sensor"] != "Height"]
    ward.score(rows[:20])
    ward.score(rows[20:30], stays=stays)
    pd.testing.assert_frame_equal(
        ward.score(rows.iloc[[0, *range(30, 38), 24]], last=True),
        model.score(rows, stays=stays, last=True),
        atol=1e-5,
    )


def test_patients_are_listed_discharged_and_erased_without_a_trace(command, tmp_path):
    command(pd.concat([CLEAN, CLEAN.assign(patient="Zebedee")]))
    store = "--state", tmp_path / "ward.db"
    assert slan("patients", "discharge", "007", *store).code == 0
    assert slan("patients", *store, "erase", "Zebedee").code == 0
    [listed] = json.loads(slan("patients", "list", *store, "--format", "json").out)
    assert (listed["patient"], listed["last"], listed["values"], listed["state"]) == (
        "007",
        19.5,
        39,
        "discharged",
    )
    assert not any(b"Zebedee" in path.read_bytes() for path in tmp_path.glob("ward.db*"))
    assert "no patient Zebedee" in slan("patients", "erase", "Zebedee", *store).err


@pytest.mark.parametrize(
    ("pragma", "words"),
    [("user_version = 99", "upgrade slan"), ("application_id = 1", "other program")],
)
def test_a_newer_or_foreign_database_is_refused(model, ward, tmp_path, pragma, words):
    with closing(sqlite3.connect(tmp_path / "ward.db")) as connection:
        connection.execute(f"PRAGMA {pragma}")
    with pytest.raises(SlanError, match=words):
        model.ward(tmp_path / "ward.db")


def test_a_file_that_is_no_database_is_refused_and_left_alone(model, tmp_path):
    CLEAN.to_csv(tmp_path / "p.csv")
    before = (tmp_path / "p.csv").read_bytes()
    with pytest.raises(SlanError, match="not a database"):
        model.ward(tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_bytes() == before


def test_a_second_store_in_one_process_leaves_the_firsts_writes_visible(model, ward, tmp_path):
    def listed():
        command = [sys.executable, "-m", "slan_cli", "patients", "--state", tmp_path / "ward.db"]
        return subprocess.check_output(command, text=True)

    ward.score(CLEAN)
    with model.ward(tmp_path / "ward.db"):
        assert "007" in listed()
    ward.score(CLEAN.assign(patient="008"))
    assert "008" in listed()


def test_an_erasure_that_a_reader_holds_up_is_not_called_done(ward, tmp_path, monkeypatch):
    ward.score(CLEAN)
    monkeypatch.setattr("slan_runtime.store.database.WAIT_SECONDS", 0.2)
    with closing(sqlite3.connect(tmp_path / "ward.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM charts").fetchall()
        with pytest.raises(SlanError, match="stays in its -wal file"):
            ward.erase("007")


def test_a_backup_of_an_open_store_is_whole_private_and_overwrites_nothing(model, ward, tmp_path):
    ward.score(CLEAN[:20])
    command = "patients", "backup", tmp_path / "copy.db", "--state", tmp_path / "ward.db"
    assert [slan(*command).code for _ in range(2)] == [0, 1]
    assert os.name != "posix" or stat.S_IMODE((tmp_path / "copy.db").stat().st_mode) == 0o600
    with model.ward(tmp_path / "copy.db") as copy:
        assert copy.score(CLEAN[20:])["risk"].iloc[-1] == latest(model.score(CLEAN))


def test_commits_are_synced_to_disk(ward):
    assert ward.store.database.execute("PRAGMA synchronous").fetchone() == (3,)


@posix
def test_kills_and_two_writers_lose_nothing_that_was_printed(model_file):
    """The same check as in the documentation, with fewer kills."""
    script = ROOT / "benchmarks" / "durability.py"
    subprocess.run([sys.executable, script, "--model", model_file, "--kills", "6"], check=True)


class Follower:
    def __init__(self, model_file, source):
        command = [
            sys.executable,
            "-m",
            "slan_cli",
            "score",
            source,
            "--follow",
            "--model",
            model_file,
            "--format",
            "json",
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._rows = queue.Queue()
        threading.Thread(
            target=lambda: [self._rows.put(json.loads(line)) for line in self.process.stdout],
            daemon=True,
        ).start()

    def next(self):
        return self._rows.get(timeout=60)


@posix
def test_follow_waits_for_a_half_written_line_and_survives_rotation(model, model_file, tmp_path):
    path, patient = tmp_path / "feed.csv", model.admit(0)
    path.write_text("Monitor log\ntime,sensor,value\n0,HR,80\n1,HR,1")
    follower = Follower(model_file, path)

    def expect(hour, sensor, value):
        row = follower.next()
        assert (row["hours"], row["risk"]) == (
            hour,
            pytest.approx(patient.update(hour, {sensor: value}).risk, abs=1e-5),
        )

    try:
        expect(0, "HR", 80)
        with path.open("a") as file:
            file.write("25\n")
        expect(1, "HR", 125)
        path.rename(tmp_path / "feed.1")
        path.write_text("value,time,sensor\n9,2,GCS\n")
        expect(2, "GCS", 9)
        # Emptied in place, longer than before, and with no header.
        path.write_text("4.5,3,Lactate\n" + "\n" * 40)
        expect(3, "Lactate", 4.5)
    finally:
        follower.process.kill()
        follower.process.wait()


def test_a_bad_line_in_a_pipe_is_named_and_its_neighbours_are_scored(model, model_file):
    lines = (INPUTS / "clean.csv").read_text().splitlines()
    text = "\n".join([*lines[:20], "3,Lactat,9", *lines[20:]])
    command = [
        sys.executable,
        "-m",
        "slan_cli",
        "score",
        "-",
        "--follow",
        "--model",
        model_file,
        "--format",
        "csv",
    ]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 3
    assert "stdin, line 21: 'Lactat'" in done.stderr
    assert pd.read_csv(io.StringIO(done.stdout))["risk"].iloc[-1] == latest(model.score(CLEAN))


@pytest.mark.parametrize("dated", [False, True])
def test_rows_that_name_only_their_stay_reach_its_patient(model, ward, dated):
    times = pd.to_datetime(["2026-03-25 10:00", "2026-03-25 11:00"]) if dated else [0, 1]
    stays = pd.DataFrame({"patient": [2, 1], "stay": [1, 2], "start": times[0], "Age": [90, 30]})
    rows = pd.DataFrame({"stay": [1, 2], "time": times[1], "HR": [160, 70]})
    expected = [
        model.admit(0, Age=age).update(1, {"HR": rate}).risk for age, rate in ((90, 160), (30, 70))
    ]
    ward.declare(stays)
    for result in (model.score(rows, stays=stays, last=True), ward.score(rows, last=True)):
        assert result["patient"].tolist() == ["2", "1"]
        assert result["risk"].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "later", [(90, "withdrawn"), (None, ""), (999, ""), (30, ""), (30, "corrected")]
)
def test_a_static_row_without_a_time_is_revised_as_in_one_call(model, ward, later):
    rows = pd.DataFrame(
        [(1, "HR", 80, ""), (None, "Age", 90, ""), (None, "Age", *later)],
        columns=["time", "sensor", "value", "status"],
    ).assign(patient="A")
    ward.score(rows[:2])
    assert ward.score(rows[2:])["risk"].iloc[-1] == latest(model.score(rows))


@pytest.mark.parametrize(
    "text", [b"bed,time,HR\n1,1,80\n", b"patient,time,code,name,value\nA,1,51082,Creatinine,14\n"]
)
def test_a_stream_refuses_what_only_other_rows_could_have_shown(model, text):
    with model.ward(None) as ward, pytest.raises(SlanError, match="--site"):
        ward.score(File("p.csv", text))


def test_a_rows_meaning_in_a_store_does_not_depend_on_its_neighbours(model, ward):
    header, urine, comma = (
        b"patient\ttime\tsensor\tvalue\n",
        b"A\t1\tUrine\t1.200\n",
        b"A\t1\tTemp\t37,5\n",
    )
    with pytest.raises(SlanError, match="decimal"):
        ward.score(File("p.tsv", header + urine + comma))
    assert ward.patients() == []
    assert ward.score(File("p.tsv", header + urine))["risk"].item() == pytest.approx(
        model.admit(0).update(1, {"Urine": 1.2}).risk, abs=1e-5
    )
    unclear = header + urine.replace(b"1.200", b"1,200").replace(b"A", b"B")
    with pytest.raises(SlanError, match='decimal = ","'):
        ward.score(File("p.tsv", unclear + comma))
    assert "Urine" in ward.score(File("p.tsv", unclear))["cautions"].item()


def test_a_later_stays_table_replaces_the_start_and_the_features_of_an_earlier(model, ward):
    rows = DATED[DATED["sensor"] != "Height"]
    for start, height in (
        ("2026-03-25 09:00", 150),
        ("2026-03-25 12:00", 190),
        ("2026-03-25 12:00", 150),
    ):
        stays = pd.DataFrame({"patient": ["007"], "stay": "a", "start": start, "Height": height})
        pd.testing.assert_frame_equal(
            ward.score(rows, stays=stays, last=True),
            model.score(rows, stays=stays, last=True),
            atol=1e-5,
        )
    assert len(ward.patients()) == 1


@given(readings, st.randoms())
def test_work_in_the_smallest_slices_gives_what_work_at_once_gives(model, rows, random):
    """As on a store that a server uses, where no transaction may take long."""
    whole = table(rows)
    with mock.patch("slan_runtime.ward.ward.SHORT", Slice(2, 2)), model.ward(None) as ward:
        ward.store.audit_log.register_model("served", model.card.task)
        ward.store.database.let_others_write = lambda: None
        shuffled = whole.sample(frac=1, random_state=random.randrange(99))
        ward.score(shuffled[: len(whole) // 2 + 1])
        result = ward.score(shuffled, last=True)
    pd.testing.assert_frame_equal(result, model.score(whole, last=True), atol=1e-5)


def test_a_discharge_before_the_last_elapsed_row_leaves_no_one_admitted(ward, tmp_path):
    ward.score(CLEAN)
    assert (
        slan("patients", "discharge", "007", "--time", 4, "--state", tmp_path / "ward.db").code == 0
    )
    assert [stay.discharged for stay in ward.patients()] == [True]


def test_a_call_in_parts_is_refused_whole(model, ward):
    ward.store.audit_log.register_model("served", model.card.task)
    ward.score(DATED)
    many = pd.DataFrame({"patient": ["A"] * 2000 + ["007"], "time": range(2001), "HR": 80})
    with pytest.raises(SlanError, match="mix"):
        ward.score(many)
    assert [stay.patient for stay in ward.patients()] == ["007"]


@posix
@pytest.mark.parametrize("file", ["ward.db", "ward.db-wal"])
def test_a_deleted_store_takes_nothing_more(ward, tmp_path, file):
    ward.score(CLEAN[:20])
    (tmp_path / file).unlink()
    with pytest.raises(SlanError, match="deleted or replaced"):
        ward.score(CLEAN[20:])


def test_a_backup_of_a_damaged_store_fails_and_leaves_no_file(model, tmp_path):
    with model.ward(tmp_path / "ward.db") as ward:
        ward.score(pd.DataFrame({"patient": "A", "time": range(2000), "HR": 80}))
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'rows'"
        (page,) = ward.store.database.execute(query).fetchone()
    with (tmp_path / "ward.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(100))
    outcome = slan("patients", "backup", tmp_path / "copy.db", "--state", tmp_path / "ward.db")
    assert (outcome.code, "damaged" in outcome.err) == (1, True)
    assert not list(tmp_path.glob("*copy*"))


@posix
def test_a_backup_that_is_cut_short_is_absent(ward, tmp_path):
    ward.score(pd.DataFrame({"patient": "A", "time": range(2000), "HR": 80}))
    command = f"ulimit -f 100; {sys.executable} -m slan_cli patients backup copy.db"
    assert subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True).returncode
    assert not (tmp_path / "copy.db").exists()


def test_others_write_while_an_erasure_waits_for_a_reader(model, ward, tmp_path):
    ward.score(pd.concat([CLEAN, CLEAN.assign(patient="Zebedee")]))
    ward.store.database.execute("PRAGMA busy_timeout = 5000")
    command = [sys.executable, "-m", "slan_cli", "patients", "erase", "Zebedee"]
    with closing(sqlite3.connect(tmp_path / "ward.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM charts").fetchall()
        erasure = subprocess.Popen(command, cwd=tmp_path)
        while len(ward.patients()) > 1:
            assert erasure.poll() is None
        for hour in range(20, 60):
            ward.score(CLEAN[-1:].assign(time=hour))
        assert erasure.poll() is None
    assert erasure.wait(60) == 0
    assert not any(b"Zebedee" in path.read_bytes() for path in tmp_path.glob("ward.db*"))


def test_the_log_is_copied_into_the_file_only_while_no_one_can_write(ward, tmp_path, monkeypatch):
    """Which keeps clear of SQLite's WAL-reset bug."""
    monkeypatch.setattr("slan_runtime.store.database._LOG_BYTES", 0)
    database = ward.store.database
    execute = database.execute
    refusals = []

    def watched(statement, *parameters):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(tmp_path / "ward.db", timeout=0)) as other:
                with pytest.raises(sqlite3.OperationalError, match="locked"):
                    other.execute("BEGIN IMMEDIATE")
                refusals.append(statement)
        return execute(statement, *parameters)

    monkeypatch.setattr(database, "execute", watched)
    ward.score(CLEAN)
    assert refusals
    assert execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
