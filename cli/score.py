from pathlib import Path
from typing import Annotated, Literal

import typer

from . import options
from .console import note, open_model


def score(
    inputs: Annotated[list[Path], typer.Argument(help="Files, folders or archives; - is standard input.")],
    model: options.Model = options.MODEL,
    stays: options.Stays = None,
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    last: Annotated[bool, typer.Option("--last", help="Only each patient's latest risk.")] = False,
    device: options.Device = "auto",
) -> None:
    """Give the risk at each step of one patient or many."""
    from . import risks

    loaded = open_model(model, device)
    # A table of latest risks also draws how each patient got there.
    result = loaded.score(inputs, stays=stays, last=last and output != "table")
    note(*result.attrs.pop("account"))
    if output == "table":
        risks.print_trend(result, last)
    elif output == "csv":
        risks.print_csv(result)
    else:
        risks.print_json(result)
