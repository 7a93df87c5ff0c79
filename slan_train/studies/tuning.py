"""A search over the SLAN paper's hyperparameters. It looks at validation alone."""

from typing import Any

import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure

from ..fitting.loop import Diverged
from .findings import Findings, logarithmic
from .trials import Trials, Variant

SPACE: dict[str, dict[str, list[Any]]] = {
    "model": {"hidden": [16, 32, 64, 128, 256], "time_size": [16, 32, 64, 128, 256]},
    "training": {
        "batch": [16, 32, 64, 128, 256, 512],
        "rate": [5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 1e-2, 5e-2],
    },
}


def tune(trials: Trials, count: int) -> Findings:
    """The sampler is seeded, so a resumed search asks for the remembered trials again."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=trials.seeds[0], n_startup_trials=min(count // 2, 10))
    search, tried = optuna.create_study(direction="maximize", sampler=sampler), []

    def attempt(name: str, tables: dict[str, dict[str, Any]]) -> float:
        try:
            figures = [
                result.figures["validation"] for result in trials.run(Variant(name, None, tables))
            ]
        except Diverged:
            figures = [{"auroc": 0.0, "auprc": 0.0}]
        means = {key: float(np.mean([own[key] for own in figures])) for key in ("auroc", "auprc")}
        tried.append((tables, {"trial": name} | tables["model"] | tables["training"] | means))
        return means["auprc"]

    recipe = {
        "model": trials.base.model,
        "training": trials.base.training_for(trials.dataset.stays),
    }
    attempt(
        "recipe", {t: {key: getattr(recipe[t], key) for key in keys} for t, keys in SPACE.items()}
    )
    for number in range(1, count + 1):
        # Each list is in order, so its index tells the sampler which values are neighbours.
        trial = search.ask()
        tables = {
            table: {
                key: values[trial.suggest_int(key, 0, len(values) - 1)]
                for key, values in keys.items()
            }
            for table, keys in SPACE.items()
        }
        search.tell(trial, attempt(f"trial {number}", tables))

    table = pd.DataFrame([row for _, row in tried])
    best = max(tried, key=lambda t: t[1]["auprc"])[0]
    config = "\n".join(
        "\n".join([f"[{name}]", *(f"{key} = {value}" for key, value in own.items()), ""])
        for name, own in best.items()
    )
    notes = ["On the validation split. tune.toml has the best settings, for --config."]
    ranked = table.sort_values("auprc", ascending=False, kind="stable")
    return Findings("Which settings suit this data?", notes, ranked, _plot(table), config)


def _plot(table: pd.DataFrame) -> Figure:
    plot = Figure(figsize=(12, 3.6), layout="constrained")
    keys = [k for t in SPACE.values() for k in t]
    for key, panel in zip(keys, plot.subplots(1, len(keys), sharey=True), strict=True):
        panel.scatter(table[key], table["auprc"])
        logarithmic(panel, key)
        panel.set_xticks(table[key].unique())
        panel.tick_params("x", labelrotation=45)
    plot.supylabel("validation AUPRC")
    return plot
