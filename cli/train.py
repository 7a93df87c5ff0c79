"""The command `slan train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from slan_runtime import SlanError

from . import options
from .console import SIMULATED, note, require_extra

CONFIG = Path("slan.toml")


def train(
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Files, folders or archives. With none, a simulated cohort."),
    ] = None,
    labels: options.Labels = None,
    stays: options.Stays = None,
    site: options.Site = None,
    task: options.Task = None,
    window: options.Window = None,
    horizon: options.Horizon = None,
    gap: options.Gap = None,
    adverse: Annotated[
        bool | None,
        typer.Option(
            help="Whether a sicker patient is more likely to have the outcome. "
            "[default: as the data shows]"
        ),
    ] = None,
    alert_budget: options.AlertBudget = None,
    split_by: Annotated[
        Literal["random", "date"] | None,
        typer.Option(help="date trains on the earliest patients and tests on the latest."),
    ] = None,
    include: options.Include = None,
    allow: options.Allow = None,
    exclude: options.Exclude = None,
    arch: options.Arch = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. [default: runs/<timestamp>]")
    ] = None,
    epochs: options.Epochs = None,
    seed: Annotated[
        int | None, typer.Option(help="The same seed gives the same model. [default: 2024]")
    ] = None,
    members: Annotated[int | None, typer.Option(help="Train an ensemble of this many.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue --out, or the newest unfinished run.")
    ] = False,
    device: options.Device = "auto",
) -> None:
    """Train a model into a run folder."""
    require_extra("train")
    from slan_train.fitting import train as fitting
    from slan_train.runs import Run
    from slan_train.settings import make_settings, overridden

    from .progress import TrainingProgress

    tables: dict[str, Any] = {
        "sources": sources(data, stays, site, labels),
        "data": {
            "task": task,
            "window": window,
            "horizon": horizon,
            "gap": gap,
            "adverse": adverse,
            "alert_budget": alert_budget,
            "split": split_by,
            "include": include,
            "exclude": exclude,
            "allow": allow,
        },
        "model": {"members": members, "arch": arch},
        "training": {"epochs": epochs, "seed": seed},
    }
    with TrainingProgress() as progress:
        try:
            if resume:
                run = Run(out) if out else Run.newest(finished=False)
                settings = run.settings
                other_recipe = recipe is not None and recipe != settings.recipe
                if other_recipe or overridden(settings, config, **tables) != settings:
                    raise SlanError(
                        f"{run.folder} started with other settings; resume it without them."
                    )
                finished = fitting.resume(run, progress, device)
            else:
                settings = make_settings(recipe or "bedside", chosen_config(config), **tables)
                finished = fitting.train(settings, out, progress, device)
        except KeyboardInterrupt:
            folder = f" --out {out}" if out else ""
            note(f"Stopped. Continue with: slan train --resume{folder}")
            raise typer.Exit(130) from None

    if finished:  # under torchrun, in the first process only
        print(f"Run {finished.folder}", *finished.card.result_lines(), sep="\n")
        note(*finished.card.limits)
        if finished.card.provenance.simulated:
            print(SIMULATED)


def chosen_config(config: Path | None) -> Path | None:
    """The file that --config names, or else slan.toml in the working folder if there is one."""
    if config is None and CONFIG.exists():
        note(f"Using the settings in {CONFIG}.")
        return CONFIG
    return config


def sources(
    data: list[Path] | None, stays: Path | None, site: Path | None, labels: Path | None
) -> dict[str, Any]:
    """The input files as absolute paths, for a run's settings."""
    return {
        "data": [_absolute(path) for path in data] if data else None,
        "stays": stays and _absolute(stays),
        "site": site and _absolute(site),
        "labels": labels and _absolute(labels),
    }


def _absolute(path: Path) -> str:
    return str(path if path == Path("-") else path.resolve())
