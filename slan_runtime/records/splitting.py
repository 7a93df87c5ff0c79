"""Which split each label is in."""

import numpy as np
import pandas as pd

from ..clock import NEVER
from ..errors import SlanError
from ..outcomes.splits import Split, SplitRule, split_by_date, split_by_patient
from ..timeline.forks import take_or
from .records import Records


def labelled_patients(records: Records) -> np.ndarray:
    """The patient of each label, also where the labels name only stays."""
    labels = records.require_labels()
    stay = labels.match(records.stays.patient, records.stays.name)
    patient = np.array(labels.patient, object)
    patient[stay >= 0] = records.stays.patient[stay[stay >= 0]]
    return patient


def split_labels(records: Records, rule: SplitRule) -> np.ndarray:
    """The `Split` of each label: by date if asked, else the table's own, else a seeded one.

    If the table names no validation patients, a fifth of its training patients become those.
    """
    labels = records.require_labels()
    patient = labelled_patients(records)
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
    start = records.stays.start.copy()
    if (start == NEVER).any():
        owned = records.stay_of_row >= 0
        np.minimum.at(start, records.stay_of_row[owned], records.rows.time[owned])
    stay = records.require_labels().match(records.stays.patient, records.stays.name)
    return take_or(start, stay, start.min())
