"""Training, validation and test splits, always by patient."""

import enum
import hashlib
import math
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ..arrays import run_starts
from ..clock import NEVER

HELD_OUT = 0.2


class Split(enum.IntEnum):
    """The part of the data that a patient belongs to."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class SplitRule(msgspec.Struct, frozen=True):
    """How patients are split where the labels do not say."""

    by: Literal["random", "date"] = "random"
    seed: int = 0


class PatientSplit(NamedTuple):
    """The patient and the `Split` of each row of a labels table."""

    patient: np.ndarray
    split: np.ndarray


def number_patients(patient: np.ndarray) -> np.ndarray:
    """Number each row's patient from 0, in the order of the sorted identifiers."""
    # Sorting text is slow, and a patient's rows mostly follow each other.
    starts = run_starts(patient)
    _, number = np.unique(patient[starts], return_inverse=True)
    return number[starts.cumsum() - 1]


def stratified_split(positive: np.ndarray, seed: int) -> np.ndarray:
    """Draw a `Split` per patient: a fifth for testing, then a fifth of the rest for validation.

    The draws are those of scikit-learn's `train_test_split`, applied twice with one RandomState,
    because that is how the published split of PhysioNet 2012 was made.
    """
    random = np.random.RandomState(seed)
    split = np.full(len(positive), Split.TRAIN, np.int8)
    rest = np.arange(len(positive))
    for part in (Split.TEST, Split.VALIDATION):
        negatives = random.permutation(rest[~positive[rest]])
        positives = random.permutation(rest[positive[rest]])
        kept = len(rest) - math.ceil(HELD_OUT * len(rest))
        kept_negatives = round(kept * len(negatives) / max(len(rest), 1))
        kept_positives = kept - kept_negatives
        held_out = np.append(negatives[kept_negatives:], positives[kept_positives:])
        rest = random.permutation(np.append(negatives[:kept_negatives], positives[:kept_positives]))
        split[random.permutation(held_out)] = part
    return split


def split_by_patient(patient: np.ndarray, value: np.ndarray, seed: int) -> np.ndarray:
    """Draw a `Split` per label, stratified by whether its patient ever has the rarest output."""
    number = number_patients(patient)
    counts = value.sum(0)
    rarest = value[:, np.where(counts > 0, counts, np.inf).argmin()]
    return stratified_split(np.bincount(number, rarest) > 0, seed)[number]


def split_by_date(patient: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Give each label a `Split` by its patient's first admission: training first, testing last."""
    number = number_patients(patient)
    first_admission = np.full(number.max() + 1, NEVER)
    np.minimum.at(first_admission, number, start)
    admitted_by_then = np.searchsorted(np.sort(first_admission), first_admission, side="right")
    share = admitted_by_then[number] / len(first_admission)
    return np.digitize(share, [(1 - HELD_OUT) ** 2, 1 - HELD_OUT], right=True).astype(np.int8)


def split_digest(patient: np.ndarray, split: np.ndarray) -> str:
    """A digest that tells whether two splits are the same, without holding any identifier."""
    pairs = sorted(set(zip(map(str, patient), split.tolist(), strict=True)))
    return hashlib.sha256(repr(pairs).encode()).hexdigest()


def patients_digest(patient: np.ndarray) -> str:
    """A digest that tells whether two sets of patients are the same, however they are split."""
    return split_digest(patient, np.zeros(len(patient), int))
