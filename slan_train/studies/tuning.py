"""A search over the SLAN paper's hyperparameters. It looks at validation alone."""

from typing import Any, NamedTuple

import optuna
import pandas as pd
from matplotlib.figure import Figure

from ..fitting.loop import Diverged
from .findings import Findings, logarithmic
from .trials import Tables, Trials, Variant

SPACE: dict[str, dict[str, list[Any]]] = {
    "model": {"hidden": [16, 32, 64, 128, 256], "time_size": [16, 32, 64, 128, 256]},
    "training": {
        "batch": [16, 32, 64, 128, 256, 512],
        "rate": [5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 1e-2, 5e-2],
    },
}


class _Attempt(NamedTuple):
    """Some settings, and their mean figures on validation."""

    name: str
    tables: Tables
    auroc: float
    auprc: float

    def row(self) -> dict[str, Any]:
        settings = {**self.tables["model"], **self.tables["training"]}
        return {"trial": self.name, **settings, "auroc": self.auroc, "auprc": self.auprc}


def tune(trials: Trials, count: int) -> Findings:
    """Try the recipe's own settings and `count` others, and recommend those with the best AUPRC.

    The sampler is seeded, so a resumed search asks for the remembered trials again.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=trials.seeds[0], n_startup_trials=min(count // 2, 10))
    search = optuna.create_study(direction="maximize", sampler=sampler)
    attempts = [_attempt(trials, "recipe", _of_recipe(trials))]
    for number in range(1, count + 1):
        suggestion = search.ask()
        attempt = _attempt(trials, f"trial {number}", _suggested(suggestion))
        search.tell(suggestion, attempt.auprc)
        attempts.append(attempt)

    table = pd.DataFrame([attempt.row() for attempt in attempts])
    best = max(attempts, key=lambda attempt: attempt.auprc)
    return Findings(
        "Which settings suit this data?",
        ["On the validation split. tune.toml has the best settings, for --config."],
        table.sort_values("auprc", ascending=False, kind="stable"),
        _plot(table),
        _as_toml(best.tables),
    )


def _of_recipe(trials: Trials) -> Tables:
    base = {"model": trials.base.model, "training": trials.base.training_for(trials.dataset.stays)}
    return {table: {key: getattr(base[table], key) for key in SPACE[table]} for table in SPACE}


def _suggested(suggestion: optuna.Trial) -> Tables:
    # Each list is in order, so its index tells the sampler which values are neighbours.
    return {
        table: {
            key: values[suggestion.suggest_int(key, 0, len(values) - 1)]
            for key, values in choices.items()
        }
        for table, choices in SPACE.items()
    }


def _attempt(trials: Trials, name: str, tables: Tables) -> _Attempt:
    try:
        results = trials.run(Variant(name, tables=tables))
    except Diverged:
        return _Attempt(name, tables, auroc=0.0, auprc=0.0)
    means = pd.DataFrame([result.figures["validation"] for result in results]).mean()
    return _Attempt(name, tables, float(means["auroc"]), float(means["auprc"]))


def _as_toml(tables: Tables) -> str:
    lines = []
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {value}" for key, value in table.items()), ""]
    return "\n".join(lines)


def _plot(table: pd.DataFrame) -> Figure:
    plot = Figure(figsize=(12, 3.6), layout="constrained")
    keys = [key for choices in SPACE.values() for key in choices]
    for key, panel in zip(keys, plot.subplots(1, len(keys), sharey=True), strict=True):
        panel.scatter(table[key], table["auprc"])
        logarithmic(panel, key)
        panel.set_xticks(table[key].unique())
        panel.tick_params("x", labelrotation=45)
    plot.supylabel("validation AUPRC")
    return plot
