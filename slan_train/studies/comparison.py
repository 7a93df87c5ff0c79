"""A declared study's results as a table and a plot."""

import tomllib
from collections.abc import Collection
from importlib.resources import files

import pandas as pd
from matplotlib.figure import Figure

from slan_runtime import SlanError
from slan_runtime.datasets.physionet2012 import PhysioNet2012
from slan_runtime.ingest_report import listing

from ..data.dataset import Inapplicable
from .catalogue import STUDIES, Study
from .findings import Findings
from .trials import Trials

_FIGURES = {"auroc": "AUROC", "auprc": "AUPRC", "accuracy": "Accuracy", "utility": "Utility"}
_PUBLISHED = tomllib.loads((files(__package__) / "published.toml").read_text("utf-8"))


def compare_variants(name: str, trials: Trials, only: Collection[str]) -> Findings:
    """Each figure's mean and deviation over the seeds, on the test split if there is one."""
    study, dataset, rows, notes = STUDIES[name], trials.dataset, [], []
    if unknown := set(only) - (names := {variant.name: 0 for variant in study.variants}).keys():
        raise SlanError(f"{name} has no variant {min(unknown)!r}; it has: {listing(names, 20)}.")
    split = list(dataset.held_out)[-1]
    for variant in study.variants:
        if only and variant.name not in only:
            continue
        try:
            results = pd.DataFrame([result.figures[split] for result in trials.run(variant)])
        except Inapplicable:
            notes.append(f"{variant} is left out: it cannot follow labels that change.")
            continue
        row = {"variant": variant.name} | ({study.axis: variant.level} if study.axis else {})
        for figure in results.columns.intersection(list(_FIGURES)):
            row |= {figure: results[figure].mean(), f"{figure}_sd": results[figure].std()}
        rows.append(row)
    if not rows:
        raise SlanError(" ".join(notes))
    table = pd.DataFrame(rows)
    as_published = (dataset.credit, dataset.task.outcome, dataset.task.window) == (
        PhysioNet2012.CREDIT,
        next(iter(PhysioNet2012.TASKS)),
        48,
    )
    if as_published and name in _PUBLISHED:
        quoted = pd.DataFrame(_PUBLISHED[name], ["paper_auroc", "paper_auprc"]).T / 100
        order = [*dict.fromkeys([*table["variant"], *([] if only else quoted.index)])]
        table = pd.concat([table.set_index("variant"), quoted], axis=1).loc[order]
        table = table.reset_index(names="variant")
    notes.insert(
        0,
        f"{dataset.task.outcome}, on the {split} split: means and standard deviations over "
        f"{len(trials.seeds)} seed(s).",
    )
    return Findings(study.question, notes, table, _plot(study, table))


def _plot(study: Study, table: pd.DataFrame) -> Figure:
    shown = [figure for figure in _FIGURES if figure in table]
    height = 4 if study.axis else 1.6 + 0.32 * len(table)
    plot = Figure(figsize=(1.5 + 4 * len(shown), height), layout="constrained")
    panels = plot.subplots(1, len(shown), sharey=not study.axis)
    for figure, panel in zip(shown, panels, strict=True):
        if study.axis:
            for (name, own), marker in zip(
                table.groupby("variant", sort=False), "osD^v", strict=False
            ):
                errors = own[f"{figure}_sd"].fillna(0)
                panel.errorbar(own[study.axis], own[figure], errors, marker=marker, label=name)
            panel.set(xlabel=study.axis, ylabel=_FIGURES[figure], xticks=table[study.axis].unique())
        else:
            errors = table[f"{figure}_sd"].fillna(0)
            panel.errorbar(table[figure], table["variant"], xerr=errors, fmt="o", label="measured")
            if f"paper_{figure}" in table:
                panel.plot(table[f"paper_{figure}"], table["variant"], "x", label="published")
            panel.set(xlabel=_FIGURES[figure], ylim=(len(table) - 0.5, -0.5))
        panel.grid(alpha=0.3)
    plot.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return plot
