"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

MODEL = "slan_step.onnx"

Model = Annotated[str, typer.Option("--model", help="An exported model file.")]
ModelArgument = Annotated[str, typer.Argument(help="An exported model file.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto is CUDA when it really loads; cuda never falls back.")]
Stays = Annotated[Path | None, typer.Option(help="A table of patient, stay, start, end and static features.")]
Labels = Annotated[Path | None, typer.Option(help="A table of patient or stay, and outcome. It may be the stays table.")]
Task = Annotated[str | None, typer.Option(help="The column of the labels that holds the outcome.")]
