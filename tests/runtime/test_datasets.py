"""The adapters, on made-up files in each layout and on the public data."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, read, slan

import slan_runtime
from slan_runtime import SlanError
from slan_runtime.clock import HOUR
from slan_runtime.datasets.physionet2019 import gain
from slan_runtime.evaluation.utility import UtilityScore
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split, SplitRule
from slan_runtime.records.reader import Reader
from slan_runtime.records.splitting import split_labels
from slan_runtime.schema.sensors import icu_schema

EXAMPLES = ROOT / "examples"


def records(*data, site=None, **options):
    return Reader(icu_schema(), IngestReport(), site).records(data, **options)


def test_the_four_tasks_of_physionet_2012_withhold_the_unit(tmp_path):
    outcomes = ["RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death"]
    for unit, days in enumerate([2, 3, 9, 1, -1], 1):
        lines = f"00:00,RecordID,{unit}\n00:00,ICUType,{min(unit, 4)}\n01:00,HR,80\n"
        (tmp_path / f"{unit}.txt").write_text("Time,Parameter,Value\n" + lines)
        outcomes.append(f"{unit},1,1,{days},-1,{int(unit == 3)}")
    (tmp_path / "Outcomes-a.txt").write_text("\n".join(outcomes))
    table = records(tmp_path, outcome="four-tasks").labels
    assert table.parts == ("In-hospital_death", "short-stay", "cardiac", "surgery")
    assert table.value.tolist() == [[0, 1, 1, 0], [0, 0, 1, 1], [1, 0, 0, 0], [0, 1, 0, 1]]
    withheld = [
        records(tmp_path, outcome=t).labels.withheld for t in ("surgery", "short-stay", None)
    ]
    assert withheld == [("ICUType",), (), ()]
    with pytest.raises(SlanError, match=r"no task 'sepsis'.*four-tasks"):
        records(tmp_path, outcome="sepsis")


def challenge_utility(labels, warned):
    """The table of Reyna et al., one hour at a time."""
    total = 0.0
    onset = labels.index(1) + 6 if 1 in labels else None
    for hour, warning in enumerate(warned):
        if onset is None:
            total -= 0.05 * warning
        elif (t := hour - onset) <= -6:
            total += max((t + 12) / 6, -0.05) * warning
        elif t <= 3:
            total += (3 - t) / 9 if warning else -2 * (t + 6) / 9
    return total


def write_psv(path, labels, first=1):
    header = "HR|O2Sat|SBP|Bilirubin_total|Age|Gender|Unit1|Unit2|HospAdmTime|ICULOS|SepsisLabel\n"
    rows = (
        f"{80 + n}|NaN|120|NaN|70.5|1|NaN|NaN|-3|{first + n}|{y}\n" for n, y in enumerate(labels)
    )
    path.write_text(header + "".join(rows))


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(0, 12)).filter(sum), min_size=1, max_size=4),
    st.randoms(),
)
def test_the_utility_is_the_challenges(tmp_path_factory, shapes, random):
    folder = tmp_path_factory.mktemp("sepsis")
    stays = [[0] * a + [1] * b for a, b in [(9, 9), *shapes]]
    for number, labels in enumerate(stays):
        write_psv(folder / f"p{number}.psv", labels, first=1 + number)
    found = records(folder)
    cohort = found.cohort(icu_schema(), IngestReport(), check_spelling=False)
    labels = found.labels.attach(cohort, split_labels(found, SplitRule()), IngestReport())
    warned = [[random.random() < 0.5 for _ in stay] for stay in stays]
    best = [[1 in y and -12 <= t - y.index(1) - 6 <= 3 for t in range(len(y))] for y in stays]
    ours, none, most = (
        sum(map(challenge_utility, stays, choice))
        for choice in (warned, [[0] * len(y) for y in stays], best)
    )
    utility = UtilityScore.of(found.labels.gain, labels, labels).utility(
        np.concatenate(warned), 0.5
    )
    assert utility == pytest.approx((ours - none) / (most - none))
    assert gain(np.array([-np.inf, -6])).tolist() == [-0.05, 1]


def test_an_hours_sepsis_risk_uses_no_later_row_and_never_the_label(tmp_path):
    model = slan_runtime.load("physionet2012", "cpu")
    write_psv(tmp_path / "whole.psv", [0, 0, 0, 1, 1, 1])
    write_psv(tmp_path / "early.psv", [1, 1, 1])
    whole, early = (model.score(tmp_path / f"{name}.psv") for name in ("whole", "early"))
    assert (whole["hours"].tolist(), whole["patient"][0]) == ([1, 2, 3, 4, 5, 6], "whole")
    np.testing.assert_allclose(whole["risk"][:3], early["risk"], atol=1e-6)
    assert "SepsisLabel" not in records(tmp_path).names()


def write_mimic(folder, case):
    stay = {"first_careunit": "MICU", "last_careunit": "MICU", "first_wardid": 1, "last_wardid": 1}
    day = "2150-01-0{} {:02}:00:00".format
    event = {"row_id": 1, "subject_id": 1, "hadm_id": 11, "storetime": None, "error": 0}
    tables = {
        "ICUSTAYS": pd.DataFrame(
            {"subject_id": [1, 2, 3], "hadm_id": [11, 12, 13], "icustay_id": [21, 22, 23]}
        ).assign(intime=day(1, 6), outtime=[day(5, 0), day(2, 0), day(5, 0)], **stay),
        "PATIENTS": pd.DataFrame(
            {"subject_id": [1, 2, 3], "dob": ["1850-01-01", "2100-01-01", "2140-01-01"]}
        ),
        "ADMISSIONS": pd.DataFrame(
            {"hadm_id": [11, 12, 13], "deathtime": day(6, 0), "hospital_expire_flag": 1}
        ),
        "DIAGNOSES_ICD": pd.DataFrame({"hadm_id": 11, "icd9_code": ["0389", "V5861", "42731"]}),
        "CHARTEVENTS": pd.DataFrame(
            [
                (211, day(1, 7), "88"),
                (678, day(1, 7), "98.6"),
                (220739, day(1, 8), "None"),
                (723, day(1, 8), "1.0 ET/Trach"),
                (807, day(1, 8), "1..2"),
                (211, day(4, 7), "99"),
                (1, day(1, 7), 'a "long",\nnote'),
            ],
            columns=["itemid", "charttime", "value"],
        ).assign(**event),
        "LABEVENTS": pd.DataFrame(
            {
                "row_id": [1],
                "hadm_id": 11,
                "itemid": 50820,
                "charttime": day(1, 9),
                "value": "7.312",
            }
        ),
    }
    for name, frame in tables.items():
        frame.rename(columns=case).to_csv(folder / f"{name}.csv.gz", index=False)


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_mimics_tables_give_the_benchmarks_stays_variables_and_hours(tmp_path, case):
    write_mimic(tmp_path, case)
    found, report = read(tmp_path)
    assert found == {
        ("21", 1, "HR"): 88,
        ("21", 1, "Temp"): 37,
        ("21", 2, "GCS eye"): 1,
        ("21", 2, "GCS verbal"): 1,
        ("21", 3, "pH"): 7.312,
    }
    assert (report.read, sum(counts.total() for counts in report.left_out.values())) == (8, 3)
    assert records(tmp_path).labels.value.tolist() == [[1]]
    groups = records(tmp_path, outcome="icd9-groups").labels
    assert len(groups.parts) == 20
    assert np.array(groups.parts)[groups.value[0] == 1].tolist() == [
        "infectious",
        "circulatory",
        "supplementary",
    ]

    (tmp_path / "CHARTEVENTS.csv.gz").write_bytes(gzip.compress(b"row_id\n1\n"))
    with pytest.raises(SlanError, match=r"CHARTEVENTS.*not that table"):
        records(tmp_path)


EPISODE = (
    "Hours,Capillary refill rate,Glascow coma scale eye opening,Glascow coma scale motor response,"
    "Glascow coma scale total,Glascow coma scale verbal response,Heart Rate\n"
    "0.5,0.0,4 Spontaneously,Flex-withdraws,,No Response-ETT,71\n1.25,,None,2 Abnorm extensn,7,,\n"
)
EPISODE_VALUES = {
    (0.5, "CapillaryRefill"): 0,
    (0.5, "GCS eye"): 4,
    (0.5, "GCS motor"): 4,
    (0.5, "GCS verbal"): 1,
    (0.5, "HR"): 71,
    (1.25, "GCS eye"): 1,
    (1.25, "GCS motor"): 2,
    (1.25, "GCS"): 7,
}


@pytest.mark.parametrize("per_subject", [False, True])
def test_episode_folders_are_read_with_their_words_labels_and_splits(tmp_path, per_subject):
    for part, subject, died in (("train", 7, 0), ("test", 8, 1)):
        folder = tmp_path / part / (str(subject) if per_subject else "")
        folder.mkdir(parents=True)
        series = "episode2_timeseries.csv" if per_subject else f"{subject}_episode2_timeseries.csv"
        (folder / series).write_text(EPISODE)
        if per_subject:
            (folder / "episode2.csv").write_text(
                f"Icustay,Age,Length of Stay,Mortality\n1,60,2.5,{died}\n"
            )
        else:
            (folder / "listfile.csv").write_text(f"stay,y_true\n{series},{died}\n")
    expected = {
        (f"{n}_episode2", *key): value for n in (7, 8) for key, value in EPISODE_VALUES.items()
    }
    assert read(tmp_path)[0] == expected
    labels = records(tmp_path).labels
    found = dict(
        zip(labels.patient, zip(labels.value[:, 0], labels.split, strict=True), strict=True)
    )
    assert found == {"7": (0, Split.TRAIN), "8": (1, Split.TEST)}


def write_meds(folder):
    day = pd.Timestamp("2100-01-01")
    events = [
        (None, "GENDER//F", None),
        (-30.2 * 8766, "MEDS_BIRTH", None),
        (0, "IN//MICU", None),
        (1, "HR", 70),
        (2, "HR", None),
        (5, "OUT", None),
        (9000, "IN//CCU", None),
        (9002, "HR", 90),
    ]
    frame = pd.DataFrame(events, columns=["time", "code", "numeric_value"])
    frame["time"] = day + pd.to_timedelta(frame["time"], "h")
    for name in ("data/a", "metadata", "labels"):
        (folder / name).mkdir(parents=True)
    for subject in (1, 2):
        frame.assign(subject_id=subject).to_parquet(folder / f"data/a/{subject}.parquet")
        times = day + pd.to_timedelta([3, 9004], "h")
        labels = {"subject_id": subject, "prediction_time": times, "boolean_value": [False, True]}
        pd.DataFrame(labels | {"integer_value": None}).to_parquet(
            folder / f"labels/{subject}.parquet"
        )
    splits = pd.DataFrame({"subject_id": [2, 1], "split": ["held_out", "tuning"]})
    splits.to_parquet(folder / "metadata/subject_splits.parquet")
    (folder / "site.toml").write_text('[stays]\nstart = "IN"\nend = "OUT"\n[names]\nIN = "ICUType"')


def test_meds_gives_stays_facts_labels_at_their_times_and_splits(tmp_path):
    write_meds(tmp_path)
    assert read(tmp_path, site=tmp_path / "site.toml")[0] == {
        (stay, hours, name): value
        for stay, age, unit, hour, rate in (("1", 30, 3, 1, 70), ("2", 31, 1, 2, 90))
        for hours, name, value in (
            (0, "Age", age),
            (0, "Gender", 0),
            (0, "ICUType", unit),
            (hour, "HR", rate),
        )
    }
    found = records(tmp_path, site=tmp_path / "site.toml", labels=tmp_path / "labels")
    cohort = found.cohort(icu_schema(), IngestReport())
    labels = found.labels.attach(cohort, found.labels.split, IngestReport())
    assert (labels.time / HOUR).tolist() == [3, 4, 3, 4]
    assert cohort.stays.name[labels.stay].tolist() == ["1", "2", "1", "2"]
    assert labels.split.tolist() == [Split.VALIDATION] * 2 + [Split.TEST] * 2
    assert read(tmp_path / "data/a/1.parquet")[0][("1", 9002, "HR")] == 90


def test_the_shipped_model_scores_every_icu_stay_of_the_meds_demo(real_data):
    folder = real_data / "mimic4-demo-meds"
    site = EXAMPLES / "mimic4-meds-site.toml"
    outcome = slan(
        "score", folder, "--site", site, "--model", "physionet2012", "--last", "--format", "json"
    )
    codes = pd.read_parquet(folder / "data", columns=["code"])["code"]
    assert outcome.code == 0
    assert len(json.loads(outcome.out)) == codes.str.startswith("ICU_ADMISSION").sum()


@pytest.mark.parametrize("correlation", [0, 0.2, 0.5, 0.8])
def test_gesture_gaps_have_the_stated_correlation_with_the_label(real_data, correlation):
    whole, thinned = (
        records(real_data / "gesture", outcome=t) for t in ("phase", f"phase-gaps-{correlation}")
    )
    kept = pd.crosstab(thinned.rows.stay, thinned.rows.name) / pd.crosstab(
        whole.rows.stay, whole.rows.name
    )
    order = ["rest", "preparation", "stroke", "hold", "retraction"]
    number = whole.labels.value @ [order.index(name) for name in whole.labels.parts]
    found = kept.corrwith(pd.Series(number, list(whole.labels.stay)))
    assert kept.mean(axis=None) == pytest.approx(0.5, abs=0.01)
    assert found.abs().mean() == pytest.approx(correlation, abs=0.05)


def test_a_model_is_not_evaluated_on_another_outcome_unasked(tmp_path):
    write_psv(tmp_path / "p1.psv", [0, 0, 1])
    outcome = slan("evaluate", tmp_path, "--model", "physionet2012")
    assert "this data's label is sepsis" in outcome.err


def test_a_parquet_file_is_read_in_a_fresh_process(tmp_path):
    write_meds(tmp_path)
    command = [sys.executable, "-m", "slan_cli", "score", tmp_path, "--model", "physionet2012"]
    assert subprocess.run(command, capture_output=True).returncode == 0
