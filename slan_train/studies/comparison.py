"""A declared study's results as a table and a plot."""

import tomllib
from collections.abc import Collection
from importlib.resources import files

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slan_runtime import SlanError
from slan_runtime.datasets.physionet2012 import PhysioNet2012
from slan_runtime.ingest_report import listing

from ..data.dataset import Dataset, Inapplicable
from .catalogue import STUDIES, Study
from .findings import Findings
from .trials import Trials

_FIGURES = {"auroc": "AUROC", "auprc": "AUPRC", "accuracy": "Accuracy", "utility": "Utility"}
_PUBLISHED = tomllib.loads((files(__package__) / "published.toml").read_text("utf-8"))


def compare_variants(name: str, trials: Trials, only: Collection[str]) -> Findings:
    """Tabulate each figure's mean and deviation over the seeds, on the test split if there is one.

    If `only` is not empty, just the variants that it names are run.
    """
    study = STUDIES[name]
    dataset = trials.dataset
    names = dict.fromkeys(variant.name for variant in study.variants)
    if unknown := set(only) - names.keys():
        raise SlanError(f"{name} has no variant {min(unknown)!r}; it has: {listing(names, 20)}.")
    split = "test" if dataset.test else "validation"
    rows = []
    left_out = []
    for variant in study.variants:
        if only and variant.name not in only:
            continue
        try:
            results = pd.DataFrame([result.figures[split] for result in trials.run(variant)])
        except Inapplicable:
            left_out.append(f"{variant} is left out: it cannot follow labels that change.")
            continue
        row = {"variant": variant.name} | ({study.axis: variant.level} if study.axis else {})
        for figure in results.columns.intersection(list(_FIGURES)):
            row |= {figure: results[figure].mean(), f"{figure}_sd": results[figure].std()}
        rows.append(row)
    if not rows:
        raise SlanError(" ".join(left_out))

    table = pd.DataFrame(rows)
    if name in _PUBLISHED and _is_published_task(dataset):
        table = _beside_published(table, name, add_variants=not only)
    summary = (
        f"{dataset.task.outcome}, on the {split} split: means and standard deviations over "
        f"{len(trials.seeds)} seed(s)."
    )
    return Findings(study.question, [summary, *left_out], table, _plot(study, table))


def _is_published_task(dataset: Dataset) -> bool:
    """Whether this is the paper's task: death in PhysioNet 2012, from the first 48 hours."""
    death, *_ = PhysioNet2012.TASKS
    task = dataset.task
    return dataset.credit == PhysioNet2012.CREDIT and task.outcome == death and task.window == 48


def _beside_published(table: pd.DataFrame, study: str, *, add_variants: bool) -> pd.DataFrame:
    """Add the paper's figures and, if asked, rows for the variants that only the paper has."""
    published = pd.DataFrame(_PUBLISHED[study], ["paper_auroc", "paper_auprc"]).T / 100
    variants = list(table["variant"])
    if add_variants:
        variants += [name for name in published.index if name not in variants]
    joined = pd.concat([table.set_index("variant"), published], axis=1)
    return joined.loc[variants].reset_index(names="variant")


def _plot(study: Study, table: pd.DataFrame) -> Figure:
    shown = [figure for figure in _FIGURES if figure in table]
    height = 4 if study.axis else 1.6 + 0.32 * len(table)
    plot = Figure(figsize=(1.5 + 4 * len(shown), height), layout="constrained")
    panels = plot.subplots(1, len(shown), sharey=not study.axis)
    for figure, panel in zip(shown, panels, strict=True):
        if study.axis:
            _draw_lines(panel, table, figure, study.axis)
        else:
            _draw_points(panel, table, figure)
        panel.grid(alpha=0.3)
    plot.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return plot


def _draw_lines(panel: Axes, table: pd.DataFrame, figure: str, axis: str) -> None:
    """A line for each variant, along the study's axis."""
    for (name, rows), marker in zip(table.groupby("variant", sort=False), "osD^v", strict=False):
        errors = rows[f"{figure}_sd"].fillna(0)
        panel.errorbar(rows[axis], rows[figure], errors, marker=marker, label=name)
    panel.set(xlabel=axis, ylabel=_FIGURES[figure], xticks=table[axis].unique())


def _draw_points(panel: Axes, table: pd.DataFrame, figure: str) -> None:
    """A point for each variant, with the paper's beside it where there is one."""
    errors = table[f"{figure}_sd"].fillna(0)
    panel.errorbar(table[figure], table["variant"], xerr=errors, fmt="o", label="measured")
    if f"paper_{figure}" in table:
        panel.plot(table[f"paper_{figure}"], table["variant"], "x", label="published")
    panel.set(xlabel=_FIGURES[figure], ylim=(len(table) - 0.5, -0.5))
