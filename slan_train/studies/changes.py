"""What a study does to the data before a model sees it."""

import dataclasses
from typing import Literal

import msgspec
import numpy as np

from slan_runtime.datasets.informative_gaps import informative_gaps
from slan_runtime.outcomes.splits import Split
from slan_runtime.timeline.forks import NOWHERE, take_or
from slan_runtime.timeline.steps import Steps

from ..data.labelled_cohort import LabelledCohort

Imputation = Literal["forward", "mean", "interpolation"]


class Change(msgspec.Struct, frozen=True):
    """A change to the data. The default changes nothing."""

    dropped: float = 0.0
    """The share of readings that is dropped at random, in every split."""
    gaps: float | None = None
    """Half of the readings are dropped, at rates with this correlation to the label."""
    patients: float = 1.0
    """The share of training patients that is kept."""
    imputation: Imputation | None = None

    def apply(self, labelled: LabelledCohort, seed: int) -> LabelledCohort:
        """Drop readings and patients. Imputation is not done here, since it works on steps."""
        random = np.random.default_rng(seed)
        cohort = labelled.cohort
        rows = cohort.measurements
        dropped = random.random(len(rows)) < self.dropped
        if self.gaps is not None:
            dropped |= informative_gaps(
                _stay_classes(labelled), rows.stay, rows.sensor, self.gaps, seed
            )
        is_static = rows.sensor >= len(cohort.schema.series)
        cohort = dataclasses.replace(cohort, measurements=rows[is_static | ~dropped])

        labels = labelled.labels
        training = labels.split == Split.TRAIN
        names, patient = np.unique(cohort.stays.patient[labels.stay[training]], return_inverse=True)
        kept = ~training
        kept[training] = random.permutation(len(names))[patient] < round(self.patients * len(names))
        return dataclasses.replace(labelled, cohort=cohort, labels=labels[kept])


NO_CHANGE = Change()


def _stay_classes(labelled: LabelledCohort) -> np.ndarray:
    """The highest class among each stay's labels."""
    labels = labelled.labels
    classes = np.zeros(len(labelled.cohort.stays))
    np.maximum.at(classes, labels.stay, labelled.task.outcome_kind.class_of(labels.value))
    return classes


def imputed(steps: Steps, how: Imputation, mean: np.ndarray) -> Steps:
    """Give every sensor a value at every step.

    Where a stay offers no reading to use, that is the sensor's `mean`.
    """
    values, mask, scatter = steps.dense(np.arange(len(steps.time)), len(mean))
    for column, measured, sensor_mean in zip(values.T, mask.T, mean, strict=True):
        if how != "mean":
            column[~measured] = _from_neighbours(steps, column, measured, how)[~measured]
        column[np.isnan(column)] = sensor_mean
    return steps.with_every_sensor(values, scatter)


def _from_neighbours(
    steps: Steps, value: np.ndarray, measured: np.ndarray, how: Imputation
) -> np.ndarray:
    """Guess one sensor's value at each step from its readings in the same stay, or NaN."""
    number = np.arange(len(value))
    stay = steps.stay_of_step
    before = np.maximum.accumulate(np.where(measured, number, NOWHERE))
    before[before < steps.stay_bounds[stay]] = NOWHERE
    earlier = take_or(value, before, np.nan)
    if how == "forward":
        return earlier

    after = np.minimum.accumulate(np.where(measured, number, len(value))[::-1])[::-1]
    after[after >= steps.stay_bounds[stay + 1]] = NOWHERE
    later = take_or(value, after, np.nan)
    start = take_or(steps.time, before, 0)
    share = (steps.time - start) / (take_or(steps.time, after, 0) - start).clip(1)
    on_line = earlier + share * (later - earlier)
    return np.select([np.isnan(earlier), np.isnan(later)], [later, earlier], on_line)
