"""Inputs that nearly determine the label. On real data that is a leak, not a discovery."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from slan_runtime import SlanError
from slan_runtime.arrays import narrowed, run_starts
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.outcomes.at_risk import follow_up
from slan_runtime.outcomes.labels import Examples, Labels
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import Measurements

from .inputs import matches

_SUSPECT_AUROC = 0.98
_SUSPECT_PRECISION = 0.97
_SUSPECT_CORRELATION = 0.9
_FEWEST = 10
"""Stays of each class, below which a perfect split may well be chance."""
_STATISTICS = ["last", "mean", "min", "max"]


def refuse_leaks(
    readings: Measurements, examples: Examples, schema: Schema, allow: Sequence[str]
) -> None:
    """Stop at an input that nearly determines the label of each stay's last example."""
    last = examples[np.roll(run_starts(examples.stay), -1)]
    until = np.full(max(readings.stay.max(), last.stay.max()) + 1, -1)
    until[last.stay] = last.time
    outcomes = [pd.Series(column.astype(int), last.stay) for column in last.value.T]
    readings = readings[readings.time <= until[readings.stay]]
    readings = readings[narrowed(readings.sensor).argsort(kind="stable")]
    bounds = np.searchsorted(readings.sensor, np.arange(len(schema.inputs) + 1))
    for index, sensor in enumerate(schema.inputs):
        rows = readings[bounds[index] : bounds[index + 1]]
        if not len(rows) or matches(sensor, allow):
            continue
        by_stay = pd.Series(rows.value).groupby(rows.stay).agg([*_STATISTICS, "count"])
        for outcome in outcomes:
            evidence = _ranks_perfectly(by_stay, outcome) or _marks_positives(
                by_stay, outcome, categorical=bool(sensor.categories)
            )
            if evidence:
                raise SlanError(
                    f"{sensor.name} nearly determines the label: {evidence}. It was probably "
                    f"recorded with the outcome in view. Give --exclude '{sensor.name}' to leave "
                    f"it out, or --allow '{sensor.name}' if it really is known that early."
                )


def refuse_stay_lengths(cohort: Cohort, labels: Labels, allow: Sequence[str]) -> None:
    """Stop at a static feature that follows the stay's length, such as days ventilated."""
    end = pd.Series(follow_up(cohort, labels).end, labels.stay).groupby(level=0).first()
    series = len(cohort.schema.series)
    static = cohort.measurements[cohort.measurements.sensor >= series]
    for index, sensor in enumerate(cohort.schema.static, series):
        rows = static[static.sensor == index]
        value = pd.Series(rows.value).groupby(rows.stay).first()
        both = pd.DataFrame({"value": value, "end": end}).dropna()
        if both.nunique().min() < _FEWEST or matches(sensor, allow):
            continue
        if (both.corr("spearman").abs() >= _SUSPECT_CORRELATION).all(axis=None):
            raise SlanError(
                f"{sensor.name} follows the length of the stay, so it cannot be known at its "
                f"start. Give --exclude '{sensor.name}' to leave it out, or --allow "
                f"'{sensor.name}' if it is."
            )


def _ranks_perfectly(by_stay: pd.DataFrame, outcome: pd.Series) -> str | None:
    """Name a statistic of the input that alone ranks the stays almost perfectly, if one does."""
    features = {"count": by_stay["count"].reindex(outcome.index, fill_value=0)}
    most_positives_have_it = 2 * outcome[by_stay.index].sum() >= outcome.sum()
    if most_positives_have_it:
        features |= {f"{name} value": by_stay[name] for name in _STATISTICS}
    for name, feature in features.items():
        classes = outcome[feature.index].to_numpy()
        if np.bincount(classes, minlength=2).min() >= _FEWEST:
            auroc = ranking(classes, feature.to_numpy(np.float64))["auroc"]
            auroc = max(auroc, 1 - auroc)
            if auroc >= _SUSPECT_AUROC:
                return f"its {name} alone has an AUROC of {auroc:.3f}"
    return None


def _marks_positives(by_stay: pd.DataFrame, outcome: pd.Series, *, categorical: bool) -> str | None:
    """Name a mark that only positive stays get. It gives those away, even if others lack it."""
    positives = outcome.sum()
    if 2 * positives > len(outcome):
        return None
    having = outcome[by_stay.index]
    last = by_stay["last"]
    marks = {"that have it": having}
    if categorical or last.nunique() <= 2:
        marks |= {f"where it is {value:g}": having[last == value] for value in last.unique()}
    for name, marked in marks.items():
        is_common = len(marked) >= max(2 * _FEWEST, positives / 5)
        if is_common and marked.mean() >= _SUSPECT_PRECISION:
            return f"{marked.sum():,} of the {len(marked):,} stays {name} are positive"
    return None
