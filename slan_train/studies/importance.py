"""Is a sensor important because it is measured often, and does its absence tell the label?"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from slan_runtime.evaluation.drift import days_covered
from slan_runtime.timeline.steps import build_steps

from .findings import Findings, logarithmic
from .trials import Trials, Variant

_ATTENTION = Variant("attention", None, {"model": {"arch": "slan", "aggregation": "attention"}})
_NAMED = 40
"""The most sensors that the plot names."""


def importance(trials: Trials) -> Findings:
    """Set each sensor's attention beside how often it is measured, and what its gaps tell."""
    dataset = trials.dataset
    attention, relative = np.mean([result.attention for result in trials.run(_ATTENTION)], 0).T
    sensors = len(dataset.schema.series)
    steps = build_steps(dataset.readings, dataset.stays, dataset.schema, resolution=0)
    count = np.zeros((dataset.stays, sensors))
    np.add.at(count, (steps.stay_of_row, steps.sensor), 1)
    missing = pd.DataFrame(1 - count / steps.lengths.clip(1)[:, None])
    label = pd.Series(dataset.stay_classes())
    table = pd.DataFrame(
        {
            "sensor": dataset.schema.names[:sensors],
            "per_day": count.sum(0) / days_covered(dataset.examples),
            "attention": attention,
            "relative_attention": relative,
            "missing_rate": missing.mean(),
            "missing_label_correlation": missing.loc[:, missing.std() > 0].corrwith(label),
        }
    ).sort_values("attention", ascending=False)
    ranks = table[["per_day", "attention", "relative_attention"]].corr("spearman")["per_day"]
    notes = [
        "attention is a sensor's mean weight per reading on validation, and relative_attention "
        "that over an equal share of its step. The other columns are from the training stays.",
        f"Rank correlation with readings per day: attention {ranks['attention']:.2f}, "
        f"relative_attention {ranks['relative_attention']:.2f}.",
    ]
    return Findings(__doc__, notes, table, _plot(table))


def _plot(table: pd.DataFrame) -> Figure:
    plot = Figure(figsize=(12, 7), layout="constrained")
    left, right = plot.subplots(1, 2, width_ratios=[3, 2])
    left.scatter(table["per_day"], table["attention"])
    for row in table[:_NAMED].to_dict("records"):
        point = row["per_day"], row["attention"]
        left.annotate(row["sensor"], point, (4, 2), textcoords="offset points", fontsize=8)
    logarithmic(left, "readings per day")
    left.set(ylabel="mean attention weight")
    telling = table.sort_values("missing_label_correlation", key=abs, ascending=False)[:_NAMED]
    telling = telling.sort_values("missing_label_correlation")
    right.barh(telling["sensor"], telling["missing_label_correlation"])
    right.set(xlabel="correlation of missing rate and label")
    right.tick_params("y", labelsize=8)
    return plot
