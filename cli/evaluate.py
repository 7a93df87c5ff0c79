import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from . import options
from .console import SIMULATED, note, open_model, print_table


def evaluate(
    data: Annotated[list[Path], typer.Argument(help="Files, folders or archives.")],
    model: options.Model = options.MODEL,
    labels: options.Labels = None,
    stays: options.Stays = None,
    task: options.Task = None,
    split: Annotated[Literal["test", "all"], typer.Option(help="Which patients to judge on.")] = "all",
    output: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
    device: options.Device = "auto",
) -> None:
    """Judge a model file on labelled data."""
    from slan_runtime.evaluation.evaluate import evaluate
    from slan_runtime.readers.records import read_records
    from slan_runtime.timeline.account import Account

    loaded, account = open_model(model, device), Account()
    records = read_records(data, loaded.schema, account, stays=stays, labels=labels, outcome=task)
    figures = evaluate(loaded, records, account, test_only=split == "test")
    note(*account.lines())
    if output == "json":
        print(json.dumps(figures, indent=2))
        return
    rows = [(name, f"{value:.4f}") for name, value in figures.items() if isinstance(value, float)]
    print_table(("figure", "value"), [("stays", str(figures["stays"])), *rows])
    if figures["simulated"]:
        print(SIMULATED)
