"""Which split each label is in."""

import numpy as np
import pandas as pd

from ..clock import NEVER
from ..errors import SlanError
from ..outcomes.splits import Split, SplitRule, split_by_date, split_by_patient
from .records import Records


def labelled_patients(records: Records) -> np.ndarray:
    """The patient of each label, also where the labels name only stays."""
    labels, stays = records.require_labels(), records.stays
    stay = labels.match(stays.patient, stays.name)
    return np.where(stay >= 0, stays.patient[stay], np.asarray(labels.patient, object))


def split_labels(records: Records, rule: SplitRule) -> np.ndarray:
    """The `Split` of each label: by date if asked, else the table's own, else a seeded one.

    If the table names no validation patients, a fifth of its training patients become those.
    """
    labels, patient = records.require_labels(), labelled_patients(records)
    if rule.by == "date":
        return split_by_date(patient, _admissions(records))
    if labels.split is None:
        return split_by_patient(patient, labels.value, rule.seed)
    straddles = pd.Series(labels.split).groupby(patient).transform("nunique").to_numpy() > 1
    if straddles.any():
        row = int(np.argmax(straddles))
        raise SlanError(
            f"{labels.sheet.where(row)}: patient {patient[row]} is in two splits; put all of a "
            "patient's stays in one, or remove the split column."
        )
    split = labels.split.copy()
    if not (split == Split.VALIDATION).any():
        training = np.flatnonzero(split == Split.TRAIN)
        drawn = split_by_patient(patient[training], labels.value[training], rule.seed)
        split[training[drawn == Split.TEST]] = Split.VALIDATION
    return split


def _admissions(records: Records) -> np.ndarray:
    """The start of each label's stay. Labels of no stay are never used, and get the earliest."""
    if not records.dated:
        raise SlanError("A split by date needs dates; give --stays with each stay's start.")
    start, owned = records.stays.start.copy(), records.owner >= 0
    if (start == NEVER).any():
        np.minimum.at(start, records.owner[owned], records.rows.time[owned])
    stay = records.require_labels().match(records.stays.patient, records.stays.name)
    return np.where(stay >= 0, start[stay], start.min())
