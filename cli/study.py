"""The command `slan study`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from . import options
from .console import note, print_table, require_extra
from .train import chosen_config, sources

if TYPE_CHECKING:
    import pandas as pd

Name = Literal[
    "compare",
    "aggregation",
    "head",
    "imputation",
    "drop",
    "data-size",
    "importance",
    "missingness",
    "tune",
]


def study(
    name: Annotated[Name, typer.Argument(help="The experiment.")],
    data: options.Data,
    labels: options.Labels = None,
    stays: options.Stays = None,
    site: options.Site = None,
    task: options.Task = None,
    window: options.Window = None,
    horizon: options.Horizon = None,
    gap: options.Gap = None,
    include: options.Include = None,
    allow: options.Allow = None,
    exclude: options.Exclude = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    epochs: options.Epochs = None,
    seeds: Annotated[
        int, typer.Option(min=1, help="How many seeds to train each variant with.")
    ] = 3,
    only: Annotated[
        list[str] | None, typer.Option(help="Run just this variant, such as slan. Repeatable.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="How many settings tune tries.")] = 20,
    out: Annotated[
        Path, typer.Option(help="The folder for the table, the plot and finished trials.")
    ] = Path("studies"),
    device: options.Device = "auto",
) -> None:
    """Run an experiment over seeds, resuming where it stopped; write a table and a plot."""
    require_extra("train")
    from slan_train.settings import Settings, make_settings
    from slan_train.studies.run import run_study
    from slan_train.studies.trials import Tables

    from .progress import TrainingProgress

    config = chosen_config(config)
    given: dict[str, Any] = {
        "sources": sources(data, stays, site, labels),
        "data": {
            "task": task,
            "window": window,
            "horizon": horizon,
            "gap": gap,
            "include": include,
            "allow": allow,
            "exclude": exclude,
        },
        "training": {"epochs": epochs},
    }

    def settings(tables: Tables) -> Settings:
        merged = {key: {**given.get(key, {}), **tables.get(key, {})} for key in {*given, *tables}}
        return make_settings(recipe or "bedside", config, **merged)

    with TrainingProgress() as progress:
        try:
            findings = run_study(
                name,
                settings,
                out,
                progress,
                seeds=seeds,
                only=only or (),
                attempts=trials,
                device=device,
            )
        except KeyboardInterrupt:
            note("Stopped. The same command continues from the last finished trial.")
            raise typer.Exit(130) from None
    print(findings.question, *findings.notes, "", sep="\n")
    _print(findings.table)


def _print(table: pd.DataFrame) -> None:
    names = [name for name in table.columns if not name.endswith("_sd")]
    rows = [
        [_cell(row[name], row.get(f"{name}_sd")) for name in names]
        for row in table.to_dict("records")
    ]
    print_table(names, rows, right=names[1:])


def _cell(value: str | float, deviation: float | None) -> str:
    """A figure's deviation is NaN with one seed; a column that is no figure has none."""
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "-"
    if deviation is None:
        return f"{value:.4g}"
    return f"{value:.4f}" if math.isnan(deviation) else f"{value:.4f} ± {deviation:.4f}"
