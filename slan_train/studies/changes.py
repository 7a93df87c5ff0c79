"""What a study does to the data before a model sees it."""

import dataclasses
from typing import Literal

import msgspec
import numpy as np

from slan_runtime.arrays import offsets
from slan_runtime.datasets.informative_gaps import informative_gaps
from slan_runtime.outcomes.splits import Split
from slan_runtime.timeline.steps import Steps

from ..data.labelled_cohort import LabelledCohort

Imputation = Literal["forward", "mean", "interpolation"]


class Change(msgspec.Struct, frozen=True):
    dropped: float = 0.0
    """The share of readings that is dropped at random, in every split."""
    gaps: float | None = None
    """Half of the readings are dropped, at rates with this correlation to the label."""
    patients: float = 1.0
    """The share of training patients that is kept."""
    imputation: Imputation | None = None

    def apply(self, material: LabelledCohort, seed: int) -> LabelledCohort:
        """All but the imputation, which works on steps. Static features are never dropped."""
        cohort, labels, random = material.cohort, material.labels, np.random.default_rng(seed)
        rows = cohort.measurements
        gone = random.random(len(rows)) < self.dropped
        if self.gaps is not None:
            label, value = np.zeros(len(cohort.stays)), labels.value
            np.maximum.at(
                label, labels.stay, value.argmax(1) if material.task.exclusive else value[:, 0]
            )
            gone |= informative_gaps(label, rows.stay, rows.sensor, self.gaps, seed)
        rows = rows[~gone | (rows.sensor >= len(cohort.schema.series))]

        patient, training = cohort.stays.patient[labels.stay], labels.split == Split.TRAIN
        names, owner = np.unique(patient[training], return_inverse=True)
        kept = ~training
        kept[training] = random.permutation(len(names))[owner] < round(self.patients * len(names))
        cohort = dataclasses.replace(cohort, measurements=rows)
        return dataclasses.replace(material, cohort=cohort, labels=labels[kept])


NONE = Change()


def imputed(steps: Steps, how: Imputation, mean: np.ndarray) -> Steps:
    """Every sensor at every step. Where a stay offers no reading to use, it is the `mean` [S]."""
    count, stay = len(steps.time), steps.stay_of_step
    number, first, stop = np.arange(count), steps.stay_bounds[stay], steps.stay_bounds[stay + 1]
    values, mask, scatter = steps.dense(number, len(mean))
    for column, measured, usual in zip(values.T, mask.T, mean, strict=True):
        before = np.maximum.accumulate(np.where(measured, number, -1))
        guess = np.where((before >= first) & (how != "mean"), column[before], np.nan)
        if how == "interpolation":
            after = np.minimum.accumulate(np.where(measured, number, count)[::-1])[::-1]
            coming, after = after < stop, after.clip(max=count - 1)
            through = (steps.time - steps.time[before]) / (
                steps.time[after] - steps.time[before]
            ).clip(1)
            line = np.where(
                before >= first, guess + through * (column[after] - guess), column[after]
            )
            guess = np.where(coming, line, guess)
        column[~measured] = np.where(np.isnan(guess), usual, guess)[~measured]
    return dataclasses.replace(
        steps,
        step_bounds=offsets(np.full(count, len(mean))),
        sensor=np.tile(np.arange(len(mean), dtype=np.int32), count),
        value=values.ravel(),
        scatter=scatter.ravel(),
    )
