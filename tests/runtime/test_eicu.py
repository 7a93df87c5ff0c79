"""The eICU adapter, on made-up tables and on the public demo."""

import gzip

import numpy as np
import pandas as pd
import pytest

from slan_runtime import SlanError
from slan_runtime.clock import HOUR, NEVER
from slan_runtime.datasets import published_tables
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.task import Task
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.timeline.measurements import valid_readings

MINUTE = HOUR // 60
OUTPUT = "flowsheet|Flowsheet Cell Labels|I&O|Output (ml)|"
COLUMNS = {
    "lab": "labresultoffset labresultrevisedoffset labname labresult labresulttext",
    "nurseCharting": "nursingchartoffset nursingchartentryoffset nursingchartcelltypevallabel "
    "nursingchartcelltypevalname nursingchartvalue",
    "respiratoryCharting": "respchartoffset respchartentryoffset respchartvaluelabel "
    "respchartvalue",
    "intakeOutput": "intakeoutputoffset intakeoutputentryoffset cellpath cellvaluenumeric",
    "vitalAperiodic": "observationoffset noninvasivesystolic noninvasivediastolic noninvasivemean",
    "vitalPeriodic": "observationoffset temperature sao2 heartrate respiration etco2 "
    "systemicsystolic systemicdiastolic systemicmean",
    "apachePatientResult": "apacheversion predictedicumortality predictedhospitalmortality",
}


def patient(stay, **changes):
    """A row of the patient table: by default a survivor who spent 100 h in the unit."""
    row = {
        "patientunitstayid": stay,
        "patienthealthsystemstayid": 100 + stay,
        "uniquepid": f"900-{stay}",
        "age": "",
        "gender": "",
        "unittype": "Med-Surg ICU",
        "admissionheight": "",
        "admissionweight": "",
        "dischargeweight": 55,
        "unitdischargeoffset": 6000,
        "unitdischargestatus": "Alive",
        "hospitaldischargeoffset": 9000,
        "hospitaldischargestatus": "Alive",
    }
    return row | changes


def write(folder, patients=None, **tables):
    """Each table's rows are a stay's id, then its `COLUMNS`. By default each stay has one lab."""
    patients = patients or [patient(1)]
    pd.DataFrame(patients).to_csv(folder / "patient.csv", index=False)
    if tables.keys() <= {"apachePatientResult"}:
        tables["lab"] = [(row["patientunitstayid"], 0, 0, "sodium", 140, "") for row in patients]
    for name, rows in tables.items():
        frame = pd.DataFrame(rows, columns=["patientunitstayid", *COLUMNS[name].split()])
        frame.to_csv(folder / f"{name}.csv.gz", index=False)
    return folder


def load(folder, **options):
    report = IngestReport()
    records = Reader(icu_schema(), report, None).records([folder], **options)
    return records, records.cohort(icu_schema(), report), report


def readings(folder):
    """Sorted (stay, minute, sensor, value), and the report, whose counts must add up."""
    _, cohort, report = load(folder)
    assert not np.isinf(cohort.measurements.value).any(), "a value is doubtful"
    rows = valid_readings(cohort.measurements, cohort.schema, report)
    assert report.read == report.used + sum(c.total() for c in report.left_out.values())
    found = zip(rows.stay, rows.time.tolist(), rows.sensor, rows.value.tolist(), strict=True)
    return sorted(
        (cohort.stays.name[stay], time // MINUTE, cohort.schema.names[sensor], round(value, 3))
        for stay, time, sensor, value in found
    ), report


def outcomes(folder, **options):
    """{stay: (label, minute of death)}"""
    records, cohort, report = load(folder, **options)
    labels = records.labels.attach(cohort, np.zeros(len(records.labels.value)), report)
    return {
        cohort.stays.name[stay]: (int(value[0]), None if event == NEVER else event // MINUTE)
        for stay, value, event in zip(labels.stay, labels.value, labels.event, strict=True)
    }


def test_monitor_columns_become_sensors_over_the_whole_stay(tmp_path):
    write(
        tmp_path,
        vitalPeriodic=[("1.0", "5.0", 37.5, "96.0", 81, 17, 33, 121, 61, 82)],
        vitalAperiodic=[(1, 5999, 110, 70, "")],
    )
    assert readings(tmp_path)[0] == [
        ("1", 5, "DiasABP", 61),
        ("1", 5, "EtCO2", 33),
        ("1", 5, "HR", 81),
        ("1", 5, "MAP", 82),
        ("1", 5, "RespRate", 17),
        ("1", 5, "SpO2", 96),
        ("1", 5, "SysABP", 121),
        ("1", 5, "Temp", 37.5),
        ("1", 5999, "NIDiasABP", 70),
        ("1", 5999, "NISysABP", 110),
    ]


@pytest.mark.parametrize(
    ("table", "cells", "expected"),
    [
        ("lab", ("platelets x 1000", "212.0", "212"), ("Platelets", 212)),
        ("lab", ("O2 Sat (%)", 93, "93"), ("SaO2", 93)),
        ("lab", ("pH", 7.312, "7.312"), ("pH", 7.312)),
        ("lab", ("troponin - I", "", "<0.05"), ("TroponinI", 0.05)),
        ("lab", ("Base Deficit", 4, "4"), ("BaseExcess", -4)),
        ("lab", ("FiO2", 45, "0.45"), ("FiO2", 0.45)),
        ("lab", ("FiO2", 0.45, "0.45"), ("FiO2", 0.45)),
        ("lab", ("FiO2", "", "45%"), ("FiO2", 0.45)),
        ("lab", ("FiO2", 4, "4"), None),
        ("lab", ("glucose", 6, "6"), None),  # impossible in mg/dL, and not taken for mmol/L
        ("lab", ("potassium", "", "see note 2"), None),
        ("lab", ("urinary sodium", 130, "130"), None),
        ("nurseCharting", ("Temperature", "Temperature (C)", "38.5"), ("Temp", 38.5)),
        ("nurseCharting", ("Temperature", "Temperature (C)", "104"), ("Temp", 40)),
        ("nurseCharting", ("Temperature", "Temperature (F)", "104"), None),
        ("nurseCharting", ("Invasive BP", "Invasive BP Mean", "71"), ("MAP", 71)),
        ("nurseCharting", ("Non-Invasive BP", "Non-Invasive BP Mean", "71"), ("NIMAP", 71)),
        ("nurseCharting", ("O2 Saturation", "O2 Saturation", "91"), ("SpO2", 91)),
        ("nurseCharting", ("Score (Glasgow Coma Scale)", "Value", "3.0"), ("GCS", 3)),
        ("nurseCharting", ("Glasgow coma score", "GCS Total", "Unable to score"), None),
        ("nurseCharting", ("Best Eye Response", "Value", "2-->(E2) to pain"), ("GCS eye", 2)),
        ("nurseCharting", ("RASS", "Value", "3"), None),
        ("respiratoryCharting", ("FIO2 (%)", "60"), ("FiO2", 0.6)),
        ("respiratoryCharting", ("Tidal Volume (set)", "460"), ("MechVent", 1)),
        ("respiratoryCharting", ("Vent Rate", "0"), None),
        ("intakeOutput", (OUTPUT + "URINE CATHETER", 0), ("Urine", 0)),
        ("intakeOutput", (OUTPUT + "Output (mL)-Urethral Catheter 12 Fr.", 85), ("Urine", 85)),
        ("intakeOutput", (OUTPUT + "Urine Count", 1), None),
        ("intakeOutput", (OUTPUT + "Urine Occurrence", 1), None),
        ("intakeOutput", (OUTPUT.replace("Output", "Intake") + "Foley flush", 30), None),
    ],
)
def test_a_charted_row_gives_its_sensors_value_or_none(tmp_path, table, cells, expected):
    write(tmp_path, vitalAperiodic=[(1, 0, 120, "", "")], **{table: [(1, 30, 30, *cells)]})
    found = [(sensor, value) for _, minute, sensor, value in readings(tmp_path)[0] if minute == 30]
    assert found == ([expected] if expected else [])


def test_a_value_is_available_from_its_entry_but_never_before_its_time(tmp_path):
    entered = {10: 55, 20: 5, 30: ""}
    write(tmp_path, lab=[(1, time, entry, "sodium", 140, "") for time, entry in entered.items()])
    assert (load(tmp_path)[1].measurements.delay // MINUTE).tolist() == [45, 0, 0]


def test_rows_that_are_not_used_are_accounted_for(tmp_path):
    times = [(1, -1), (1, 0), (1, 6000), (2, 0), (3, 0)]
    write(
        tmp_path,
        [patient(1), patient(2, unitdischargeoffset=0)],
        lab=[(stay, time, time, "sodium", 140, "") for stay, time in times]
        + [(1, 0, 0, "MCV", 90, "")],
        vitalAperiodic=[(1, 0, "", "", "")],
    )
    found, report = readings(tmp_path)
    assert found == [("1", 0, "Na", 140)]
    assert report.left_out == {
        "as outside their stay": {"Na": 2},
        "of stays that are left out or not in the patient table": {"lab.csv.gz": 2},
        "of items that are not read": {"lab.csv.gz": 1, "vitalAperiodic.csv.gz": 1},
    }
    assert any(note.startswith("1 stays") and "not above 0" in note for note in report.notes)


def test_stays_have_their_person_their_end_and_only_facts_from_the_admission(tmp_path):
    first = patient(1, age="> 89", gender="Female", unittype="CTICU", admissionweight=61.5)
    second = patient(2, age="47", gender="Unknown", admissionheight=181, unitdischargeoffset=90)
    write(tmp_path, [first, second | {"uniquepid": "900-1"}])
    stays = load(tmp_path)[1].stays
    assert stays.patient.tolist() == ["900-1", "900-1"]
    assert stays.length.tolist() == [100 * HOUR, 90 * MINUTE]
    assert [row for row in readings(tmp_path)[0] if row[2] != "Na"] == [
        ("1", 0, "Age", 90),
        ("1", 0, "Gender", 0),
        ("1", 0, "ICUType", 2),
        ("1", 0, "Weight", 61.5),
        ("2", 0, "Age", 47),
        ("2", 0, "Height", 181),
    ]


def test_each_task_has_its_deaths_and_their_times(tmp_path):
    write(
        tmp_path,
        [
            patient(1),
            patient(2, unitdischargestatus="Expired", hospitaldischargestatus="Expired"),
            patient(3, hospitaldischargestatus="Expired"),
            patient(4, unitdischargestatus="Expired"),
            patient(5, patienthealthsystemstayid=104),  # earlier in the hospital stay of 4
            patient(6, hospitaldischargestatus=""),
            patient(7, unitdischargestatus=""),
        ],
    )
    alive = (0, None)
    in_unit = {"1": alive, "2": (1, 6000), "4": (1, 6000)}
    assert outcomes(tmp_path) == in_unit | {"3": (1, 9000), "5": (1, 9000), "7": alive}
    assert outcomes(tmp_path, outcome="icu-mortality") == in_unit | dict.fromkeys("356", alive)


@pytest.mark.parametrize(
    ("predicted", "task"), [("In-hospital_death", "mortality"), ("icu-mortality", "icu-mortality")]
)
def test_a_models_outcome_picks_the_task(tmp_path, predicted, task):
    assert load(write(tmp_path), expected=Task(predicted, 48))[0].labels.outcome == task


@pytest.mark.parametrize(("task", "risk"), [("mortality", 0.4), ("icu-mortality", 0.3)])
def test_apache_iva_is_the_existing_score_and_no_input(tmp_path, task, risk):
    results = [(1, "IV", 0.1, 0.2), (1, "IVa", 0.3, 0.4), (2, "IV", 0.1, 0.2), (2, "IVa", -1, -1)]
    write(tmp_path, [patient(1), patient(2), patient(3)], apachePatientResult=results)
    records = load(tmp_path, outcome=task)[0]
    np.testing.assert_equal(records.labels.scores(()), {"APACHE IVa": [risk, np.nan, np.nan]})
    assert records.names() <= {"", "Na", "Age", "Gender", "Height", "ICUType", "Weight"}


def test_the_users_labels_replace_the_databases(tmp_path):
    write(tmp_path, [patient(1), patient(2)])
    labels = pd.DataFrame({"stay": [1, 2], "delirium": [0, 1]})
    assert outcomes(tmp_path, labels=labels) == {"1": (0, None), "2": (1, None)}


def test_files_and_columns_may_be_named_in_any_case_and_spacing(tmp_path):
    write(tmp_path)
    for old, new in {"patient.csv": "Patient.CSV", "lab.csv.gz": "LAB.CSV.GZ"}.items():
        table = pd.read_csv(tmp_path / old).rename(columns=lambda name: f" {name.title()}")
        (tmp_path / old).unlink()
        table.to_csv(tmp_path / new, index=False)
    assert readings(tmp_path)[0] == [("1", 0, "Na", 140)]


def test_a_table_of_many_blocks_keeps_every_row_and_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(published_tables, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(published_tables, "_BATCH_ROWS", 50)
    unread = [(1, 0, 0, "MCV", 90, "")] * 100
    sodium = [(1, time, time, "sodium", 140, "") for time in range(100)]
    write(tmp_path, lab=[*unread, *sodium, (1, 100, 100, "sodium", 999, "")])
    found, report = readings(tmp_path)
    assert found == [("1", time, "Na", 140) for time in range(100)]
    assert "lab.csv.gz, line 202: Na = 999" in report.examples["as impossible"][0]


def test_a_table_without_rows_adds_nothing(tmp_path):
    write(tmp_path, lab=[(1, 0, 0, "sodium", 140, "")], nurseCharting=[], apachePatientResult=[])
    assert readings(tmp_path)[0] == [("1", 0, "Na", 140)]


def test_ordinary_files_with_the_same_names_are_not_taken_for_eicu(tmp_path):
    for name, sensor in {"patient": "Weight", "lab": "Na"}.items():
        (tmp_path / f"{name}.csv").write_text(f"patient,time,sensor,value\na,1,{sensor},130\n")
    assert readings(tmp_path)[0] == [("", 60, "Na", 130), ("", 60, "Weight", 130)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: packed[:-20], "not that table of eICU"),
        (lambda packed: gzip.compress(gzip.decompress(packed).replace(b",", b";")), "with commas"),
        (lambda packed: b"<html>Please log in</html>", "not that table of eICU"),
        (lambda packed: gzip.compress(gzip.decompress(packed) + b"1,5"), "Expected 6 columns"),
        (
            lambda packed: gzip.compress(gzip.decompress(packed).replace(b"labname", b"name")),
            "no column labname",
        ),
        (
            lambda packed: gzip.compress(gzip.decompress(packed) + b"1,,5,sodium,140,\n"),
            "line 3: the row has no labresultoffset",
        ),
    ],
)
def test_a_damaged_table_is_refused_by_name(tmp_path, damage, message):
    lab = write(tmp_path) / "lab.csv.gz"
    lab.write_bytes(damage(lab.read_bytes()))
    with pytest.raises(SlanError, match=rf"lab\.csv\.gz.*{message}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("patients", "message"),
    [
        ([patient(1), patient(1, age="50")], "line 3: an earlier row has the same"),
        ([patient(1, unitdischargestatus="Dead")], "line 2: 'Dead' is no unitdischargestatus"),
        ([patient(1, unitdischargeoffset=-5)], "no stay that ends after it starts"),
        ([patient(1), patient(2, uniquepid="")], r"patient\.csv, line 3: the row has no uniquepid"),
    ],
)
def test_a_patient_table_without_clear_stays_is_refused(tmp_path, patients, message):
    with pytest.raises(SlanError, match=message):
        load(write(tmp_path, patients))


def test_the_patient_table_is_needed(tmp_path):
    (write(tmp_path) / "patient.csv").unlink()
    with pytest.raises(SlanError, match=r"no patient\.csv"):
        load(tmp_path)


def test_the_demo_has_its_stays_and_deaths_and_no_doubtful_value(real_data):
    records, cohort, _ = load(real_data / "eicu-demo", outcome="icu-mortality")
    assert len(records.stays.name) == 1268 - 8
    assert records.labels.value.sum() == 65
    assert list(records.labels.scores(())) == ["APACHE IVa"]
    rows = cohort.measurements
    assert not np.isinf(rows.value).any()
    assert rows.time.max() > 7 * 24 * HOUR
    absent = np.delete(cohort.schema.names, np.unique(rows.sensor))
    assert absent.tolist() == ["CapillaryRefill"]
