"""Inputs that nearly determine the label. On real data that is a leak, not a discovery."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from slan_runtime import SlanError
from slan_runtime.arrays import narrowed, run_starts
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.outcomes.task import Examples, Labels, follow_up
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import Measurements

from .inputs import matches

_AUROC, _PRECISION = 0.98, 0.97
_FEWEST = 10
"""Stays of each class, below which a perfect split may well be chance."""


def refuse_giveaways(
    readings: Measurements,
    examples: Examples,
    judged: np.ndarray,
    schema: Schema,
    allow: Sequence[str],
) -> None:
    """Look at each stay as it was at the last of its `judged` examples."""
    examples = examples[judged]
    examples = examples[np.roll(run_starts(examples.stay), -1)]
    until = np.full(readings.stay.max() + 1, -1)
    outcomes = np.full((examples.value.shape[1], len(until)), -1)
    outcomes[:, examples.stay], until[examples.stay] = examples.value.T, examples.time
    readings = readings[readings.time <= until[readings.stay]]
    readings = readings[narrowed(readings.sensor).argsort(kind="stable")]
    bounds = np.searchsorted(readings.sensor, np.arange(len(schema.inputs) + 1))
    for index, sensor in enumerate(schema.inputs):
        own = readings[bounds[index] : bounds[index + 1]]
        if not len(own) or matches(sensor, allow):
            continue
        summary = (
            pd.Series(own.value).groupby(own.stay).agg(["last", "mean", "min", "max", "count"])
        )
        for evidence in filter(
            None, (_evidence(summary, o, bool(sensor.categories)) for o in outcomes)
        ):
            raise SlanError(
                f"{sensor.name} nearly determines the label: {evidence}. It was probably recorded "
                f"with the outcome in view. Give --exclude '{sensor.name}' to leave it out, or "
                f"--allow '{sensor.name}' if it really is known that early."
            )


def refuse_lengths(cohort: Cohort, labels: Labels, allow: Sequence[str]) -> None:
    """A static feature that follows the stay's length, such as days ventilated, is hindsight."""
    end = pd.Series(follow_up(cohort, labels)[0], labels.stay).groupby(level=0).first()
    rows = cohort.measurements[cohort.measurements.sensor >= len(cohort.schema.series)]
    for index, sensor in enumerate(cohort.schema.static, len(cohort.schema.series)):
        own = rows[rows.sensor == index]
        both = pd.DataFrame(
            {"value": pd.Series(own.value).groupby(own.stay).first(), "end": end}
        ).dropna()
        if (
            both.nunique().min() >= _FEWEST
            and not matches(sensor, allow)
            and (both.corr("spearman").abs() >= 0.9).all(axis=None)
        ):
            raise SlanError(
                f"{sensor.name} follows the length of the stay, so it cannot be known at its "
                f"start. Give --exclude '{sensor.name}' to leave it out, or --allow "
                f"'{sensor.name}' if it is."
            )


def _evidence(summary: pd.DataFrame, outcome: np.ndarray, categorical: bool) -> str | None:
    everyone, positives = np.flatnonzero(outcome >= 0), (outcome == 1).sum()
    labels = outcome[summary.index]
    views = {"count": (outcome[everyone], summary["count"].reindex(everyone, fill_value=0))}
    if 2 * labels.sum() >= positives:
        views |= {
            f"{name} value": (labels, summary[name]) for name in ("last", "mean", "min", "max")
        }
    for name, (classes, feature) in views.items():
        if np.bincount(classes, minlength=2).min() >= _FEWEST:
            auroc = ranking(classes, feature.to_numpy(np.float64))["auroc"]
            if max(auroc, 1 - auroc) >= _AUROC:
                return f"its {name} alone has an AUROC of {max(auroc, 1 - auroc):.3f}"

    # A mark that only the positive stays get gives those away, even if many others lack it.
    marks = {"that have it": labels}
    if categorical or summary["last"].nunique() <= 2:
        marks |= {
            f"where it is {v:g}": labels[summary["last"] == v] for v in summary["last"].unique()
        }
    for name, marked in marks.items():
        if (
            len(marked) >= max(2 * _FEWEST, positives / 5)
            and marked.mean() >= _PRECISION
            and 2 * positives <= len(everyone)
        ):
            return f"{marked.sum():,} of the {len(marked):,} stays {name} are positive"
    return None
