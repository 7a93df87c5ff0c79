"""Files to steps. Expected values are worked out by hand."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INPUTS, read

from slan_runtime import SlanError
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import SplitRule
from slan_runtime.records.reader import Reader
from slan_runtime.records.splitting import labelled_patients, split_labels
from slan_runtime.schema.sensors import icu_schema


@pytest.fixture
def file(tmp_path):
    def write(text, name="p.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(line.strip() for line in text.strip().splitlines()) + "\n")
        return path

    return write


def test_long_and_wide_tables_give_the_same_steps(file):
    expected = {
        ("007", 0, "Age"): 71,
        ("007", 0, "HR"): 96,
        ("007", 1.5, "Temp"): 38.2,
        ("7", 2, "HR"): 80,
    }
    long = file(
        "patient,time,sensor,value\n007,0,Age,71\n007,0,HR,96\n7,2,HR,80\n007,1.5,Temp,38.2"
    )
    wide = file(
        "Patient ID,Hours,Age,Heart Rate,Temp\n007,0,71,96,\n007,1.5,,,38.2\n7,2,,80,NA", "w.csv"
    )
    assert read(long)[0] == read(wide)[0] == expected


def test_a_dataframe_reads_like_its_file():
    frame = pd.read_csv(INPUTS / "timestamps.csv", parse_dates=["time"]).assign(
        patient="timestamps"
    )
    assert read(frame)[0] == read(INPUTS / "timestamps.csv")[0]


def test_readings_in_one_step_merge_by_their_sensors_rule_at_the_latest_time(file):
    path = file(
        "time,sensor,value\n1,HR,90\n1.4,HR,100\n1.2,Urine,30\n1.3,Urine,50\n1.3,Urine,50\n1.5,HR,70"
    )
    assert read(path, resolution=0.5)[0] == {
        ("p", 1.4, "HR"): 95,
        ("p", 1.4, "Urine"): 80,
        ("p", 1.5, "HR"): 70,
    }


def test_the_latest_correction_stands_even_after_a_withdrawal(file):
    path = file("""
        time,sensor,value,status,available
        1,K,4.4,corrected,3
        1,K,4.1,corrected,5
        1,K,7.9,final,9
        2,K,,withdrawn,2
        2,K,5.0,corrected,4
        3,K,6.0,final,
        3,K,hemolysed,corrected,""")
    assert read(path)[0] == {("p", 1, "K"): 4.1, ("p", 2, "K"): 5.0}


def test_a_static_feature_applies_from_its_own_time_and_contradictions_are_left_out(file):
    found, report = read(
        file("time,sensor,value\n0,HR,80\n0,Sex,F\n0,Sex,male\n5,Height,170\n6,HR,81")
    )
    assert found == {("p", 0, "HR"): 80, ("p", 5, "Height"): 170, ("p", 6, "HR"): 81}
    assert report.left_out["as contradicting each other"] == {"Gender": 2}


def test_a_dated_stay_starts_at_its_earliest_valid_row(file):
    path = file("""
        time,sensor,value,status
        2026-03-01 08:00,HR,9000,
        2026-03-01 09:00,HR,70,withdrawn
        2026-03-01 10:00,Age,50,
        2026-03-01 12:30,HR,80,""")
    assert read(path)[0] == {("p", 0, "Age"): 50, ("p", 2.5, "HR"): 80}


def test_a_stays_table_assigns_rows_by_patient_and_time(file):
    rows = file("""
        patient,time,sensor,value
        A,2026-01-01 07:00,Lactate,9
        A,2026-01-01 09:00,HR,90
        A,2026-01-02 08:00,HR,91
        A,2026-02-01 02:00,HR,92
        B,2026-01-01 09:00,HR,93""")
    stays = file(
        "patient,stay,start,end,Age\nA,second,2026-02-01,,61\nA,first,2026-01-01 "
        "08:00,2026-01-02 08:00,60",
        "stays.csv",
    )
    found, report = read(rows, stays=stays)
    assert found == {
        ("first", 0, "Age"): 60,
        ("first", 1, "HR"): 90,
        ("second", 0, "Age"): 61,
        ("second", 2, "HR"): 92,
    }
    assert sum(counts.total() for counts in report.left_out.values()) == 3


def test_rows_that_name_their_stay_are_not_merged_into_one(file):
    path = file("patient,stay,time,HR\nA,x,1,70\nA,y,1,120")
    assert read(path)[0] == {("x", 1, "HR"): 70, ("y", 1, "HR"): 120}


def test_files_of_one_name_in_two_folders_are_two_patients(file, tmp_path):
    file("time,HR\n1,70", "a/vitals.csv")
    file("time,HR\n1,120", "b/vitals.csv")
    assert sorted(read(tmp_path)[0].values()) == [70, 120]


def test_folders_and_archives_read_like_the_files_in_them(tmp_path):
    record = (INPUTS / "challenge-2012.txt").read_bytes()
    records = {
        "set/900001.txt": record,
        "set/900002.txt": record.replace(b"900001", b"900002"),
        "set/README": b"?",
    }
    with (
        zipfile.ZipFile(tmp_path / "z", "w") as archive,
        tarfile.open(tmp_path / "t", "w:gz") as tar,
    ):
        for name, content in records.items():
            archive.writestr(name, content)
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    zipfile.ZipFile(tmp_path / "z").extractall(tmp_path)
    clean = read(INPUTS / "clean.csv")[0]
    expected = {(p, *key[1:]): value for key, value in clean.items() for p in ("900001", "900002")}
    for name in ("z", "t", "set"):
        assert read(tmp_path / name)[0] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,sensor,value\n1,HR,80\nnoon,HR,81", r"p.csv, line 3: 'noon' is not a time"),
        ("time,sensor,value\n1,HR,80\n\n,HR,81", r"line 4: the row has no time"),
        ("time,sensor,value\n1,HR,80\n2,HR,81,82", r"line 3.*4 cells under 3 columns"),
        ("time,sensor,value\n1,HR,80\n2026-01-01,HR,81", r"line 3.*mix elapsed hours with dates"),
        ("time,sensor,value,status\n1,HR,80,maybe", r"line 2: 'maybe'.*status"),
        ("time,HR,HR\n1,80,90", r"more than one column is named HR"),
        ("when,HR\n1,80", r"no time column"),
        ("time,Shoe size\n1,42", r"no measurement that the model can use"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(file, text, words):
    with pytest.raises(SlanError, match=words):
        read(file(text))


def test_a_cut_archive_is_refused(tmp_path):
    (tmp_path / "p.gz").write_bytes(gzip.compress((INPUTS / "clean.csv").read_bytes())[:-20])
    with pytest.raises(SlanError, match="archive cannot be read"):
        read(tmp_path / "p.gz")


@given(
    st.lists(
        st.tuples(
            st.sampled_from("AB"),
            st.sampled_from([-1, 0, 0.5, 1]),
            st.sampled_from(["HR", "Urine", "Age", "Unheard of", ""]),
            st.sampled_from(["70", "80", "-5", "", "clotted"]),
            st.sampled_from(["final", "final", "corrected", "withdrawn"]),
        ),
        max_size=30,
    )
)
def test_every_value_is_used_or_accounted_for(rows):
    frame = pd.DataFrame(
        [*rows, ("C", 3, "K", "4", "")], columns=["patient", "time", "sensor", "value", "status"]
    )
    _, report = read(frame)
    assert report.read == len(frame)
    assert report.used + sum(counts.total() for counts in report.left_out.values()) == len(frame)


def test_physionet_2012_has_the_published_split_and_size(real_data):
    from sklearn.model_selection import train_test_split

    report, folder = IngestReport(), real_data / "physionet2012"
    records = Reader(icu_schema(), report).records([folder])
    split = split_labels(records, SplitRule())
    assert np.bincount(split).tolist() == [7671, 1917, 2400]

    outcomes = pd.concat(pd.read_csv(folder / f"Outcomes-{part}.txt") for part in "abc")
    random = np.random.RandomState(145469037)
    rest, test = train_test_split(
        outcomes, test_size=0.2, stratify=outcomes.iloc[:, -1], random_state=random
    )
    _, validation = train_test_split(
        rest, test_size=0.2, stratify=rest.iloc[:, -1], random_state=random
    )
    for number, part in ((1, validation), (2, test)):
        assert set(labelled_patients(records)[split == number]) <= set(part["RecordID"].astype(str))
    assert records.cohort(icu_schema(), report).steps(0).lengths.mean() == pytest.approx(
        74.9, abs=0.1
    )
