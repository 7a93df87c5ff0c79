"""Splits, and the moments at which a stay's label counts."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slan_runtime import SlanError
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split, SplitRule, split_by_patient
from slan_runtime.outcomes.task import Task, default_window
from slan_runtime.records.reader import Reader
from slan_runtime.records.splitting import split_labels
from slan_runtime.schema.sensors import icu_schema


def labelled(last_readings, **columns):
    """Patient n has a reading each hour up to last_readings[n]."""
    rows = [(n, hour, 80) for n, last in enumerate(last_readings) for hour in range(last + 1)]
    labels = pd.DataFrame({"patient": range(len(last_readings))} | columns)
    records = Reader(icu_schema(), IngestReport()).records(
        [pd.DataFrame(rows, columns=["patient", "time", "HR"])], labels=labels
    )
    cohort = records.cohort(icu_schema(), IngestReport())
    return cohort, records.labels.attach(cohort, split_labels(records, SplitRule()), IngestReport())


def listed(examples):
    return list(
        zip(
            examples.stay.tolist(),
            (examples.time / HOUR).tolist(),
            examples.value[:, 0].tolist(),
            strict=True,
        )
    )


@given(
    st.lists(st.tuples(st.integers(0, 40), st.booleans()), min_size=1),
    st.integers(0, 9),
    st.randoms(),
)
def test_no_patient_is_in_two_splits_whatever_the_order_of_the_labels(rows, seed, random):
    def split(rows):
        patient = np.array([str(p) for p, _ in rows], object)
        value = np.array([v for _, v in rows], float)
        return set(zip(patient, split_by_patient(patient, value[:, None], seed), strict=True))

    assert len(split(rows)) == len({patient for patient, _ in rows})
    assert split(rows) == split(random.sample(rows, len(rows)))


def test_the_split_is_stratified():
    value = np.arange(1000) < 100
    split = split_by_patient(np.arange(1000), value[:, None], seed=3)
    assert np.bincount(split).tolist() == [640, 160, 200]
    assert np.bincount(split, value).tolist() == [64, 16, 20]


def test_a_split_by_date_tests_on_the_latest_patients():
    days = pd.date_range("2026-01-01", periods=25)[::-1]
    rows = pd.DataFrame({"patient": range(25), "time": days, "HR": 80})
    records = Reader(icu_schema(), IngestReport()).records(
        [rows], labels=rows[["patient"]].assign(death=0)
    )
    assert (
        split_labels(records, SplitRule("date")).tolist()
        == [Split.TEST] * 5 + [Split.VALIDATION] * 4 + [Split.TRAIN] * 16
    )


def test_a_patient_in_two_of_the_given_splits_is_refused():
    rows = pd.DataFrame({"patient": ["A", "A"], "stay": [1, 2], "time": 0, "HR": 80})
    labels = pd.DataFrame({"stay": [1, 2], "death": [0, 1], "split": ["train", "test"]})
    with pytest.raises(SlanError, match="patient A is in two splits"):
        split_labels(
            Reader(icu_schema(), IngestReport()).records([rows], labels=labels), SplitRule()
        )


def test_a_stay_counts_only_while_its_record_goes_on_and_before_its_event():
    excluded = Counter()
    cohort, labels = labelled([30, 12, 20], death=[0, 1, 1], event_time=[None, None, 11.5])
    examples = Task("death", 24).examples(cohort, labels, [6, 12, 24])
    Task("death", 24).examples(cohort, labels, [24], excluded)
    assert listed(examples) == [(0, 6, 0), (0, 12, 0), (0, 24, 0), (1, 6, 1), (2, 6, 1)]
    assert excluded == {"the record had ended": 1, "the event had happened": 1}


def test_a_horizon_and_a_gap_bound_the_event_from_both_sides():
    cohort, labels = labelled([40, 25], death=[1, 0], event_time=[20, None])
    examples = Task("death", 24, horizon=12, gap=3).examples(cohort, labels, [6, 8, 16, 18])
    assert listed(examples)[:4] == [(0, 6, 0), (0, 8, 1), (0, 16, 1), (1, 6, 0)]
    with pytest.raises(SlanError, match="event_time"):
        Task("death", 24, horizon=12).examples(*labelled([40, 25], death=[1, 0]), [6])


def test_an_extract_that_was_cut_at_one_hour_keeps_its_stays_at_risk_there():
    cohort, labels = labelled([48, 47, 48, 48, 20], death=[0, 1, 0, 1, 1])
    assert default_window(cohort, labels) == 48
    assert Task("death", 48).examples(cohort, labels, [48]).stay.tolist() == [0, 1, 2, 3]


def test_otherwise_the_default_window_is_one_that_half_of_the_stays_outlast():
    assert default_window(*labelled([10, 20, 31, 60, 90], death=[0, 1, 0, 1, 1])) == 30


def test_labels_that_change_are_asked_for_at_their_own_times():
    cohort, labels = labelled(
        [9, 9],
        patient=[0, 0, 1, 0],
        time=[2, 5, 3, 8],
        sepsis=[0, 1, 0, 1],
        event_time=[7, 7, None, 7],
    )
    assert listed(Task("sepsis", 24).examples(cohort, labels, [24])) == [
        (0, 2, 0),
        (0, 5, 1),
        (1, 3, 0),
    ]


def test_opposite_labels_for_one_stay_are_refused():
    with pytest.raises(SlanError, match="opposite label"):
        labelled([9, 9], patient=[0, 1, 0], death=[0, 1, 1])
