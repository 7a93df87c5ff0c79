"""Training, validation and test splits, always by patient."""

import enum
import hashlib
import math
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

HELD_OUT = 0.2


class Split(enum.IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class SplitRule(msgspec.Struct, frozen=True):
    """How patients are split where the labels do not say."""

    by: Literal["random", "date"] = "random"
    seed: int = 0


def stratified_split(positive: np.ndarray, seed: int) -> np.ndarray:
    """A `Split` per patient: a fifth for testing, then a fifth of the rest for validation.

    The draws are those of scikit-learn's `train_test_split`, applied twice with one RandomState,
    because that is how the published split of PhysioNet 2012 was made.
    """
    random = np.random.RandomState(seed)
    split = np.full(len(positive), Split.TRAIN, np.int8)
    rest = np.arange(len(positive))
    for part in (Split.TEST, Split.VALIDATION):
        size = len(rest) - math.ceil(HELD_OUT * len(rest))
        classes = [rest[~positive[rest]], rest[positive[rest]]]
        negatives = round(size * len(classes[0]) / max(len(rest), 1))
        shuffled = [members[random.permutation(len(members))] for members in classes]
        held = np.concatenate([shuffled[0][negatives:], shuffled[1][size - negatives :]])
        rest = random.permutation(
            np.concatenate([shuffled[0][:negatives], shuffled[1][: size - negatives]])
        )
        split[random.permutation(held)] = part
    return split


def split_by_patient(patient: np.ndarray, value: np.ndarray, seed: int) -> np.ndarray:
    """A `Split` per label, stratified by whether its patient ever has the rarest output."""
    (codes, patients), counts = pd.factorize(patient, sort=True), value.sum(0)
    rarest = value[:, np.where(counts > 0, counts, np.inf).argmin()]
    return stratified_split(np.bincount(codes, rarest, len(patients)) > 0, seed)[codes]


def split_by_date(patient: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A `Split` per label, by its patient's first admission: training first, and testing last."""
    first = pd.Series(start).groupby(patient).min()
    through = (first.rank(method="max") / len(first))[patient].to_numpy()
    return np.digitize(through, [(1 - HELD_OUT) ** 2, 1 - HELD_OUT], right=True).astype(np.int8)


def split_digest(patient: np.ndarray, split: np.ndarray) -> str:
    """Tells whether two splits are the same one, without holding any identifier."""
    pairs = sorted(set(zip(map(str, patient), split.tolist(), strict=True)))
    return hashlib.sha256(repr(pairs).encode()).hexdigest()


def patients_digest(patient: np.ndarray) -> str:
    """Likewise, whether two sets of patients are the same one."""
    return split_digest(patient, np.zeros(len(patient), int))
