"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

MODEL = "slan_step.onnx"
STORE = Path("ward.db")

_MODEL_HELP = "An exported file, or physionet2012 for the model in the package."

Model = Annotated[str, typer.Option("--model", help=_MODEL_HELP)]
ModelArgument = Annotated[str, typer.Argument(help=_MODEL_HELP)]
Data = Annotated[
    list[Path], typer.Argument(help="Files, folders or archives; - is standard input.")
]
Report = Annotated[Path | None, typer.Option(help="Also write this HTML page.")]
TableOrJson = Annotated[Literal["table", "json"], typer.Option("--format")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto is CUDA when it really loads; cuda never falls back."),
]
Site = Annotated[
    Path | None, typer.Option(help="A site.toml with local names, codes, units and conventions.")
]
Stays = Annotated[
    Path | None, typer.Option(help="A table of patient, stay, start, end and static features.")
]
Labels = Annotated[
    Path | None,
    typer.Option(help="A table of patient or stay, and outcome. It may be the stays table."),
]
Task = Annotated[
    str | None,
    typer.Option(
        help="One of a data set's tasks, or the labels' column; several, with commas between."
    ),
]
Arch = Annotated[
    Literal[
        "slan", "gru-d", "gru-mean", "gru-forward", "gru-simple", "ip-nets", "transformer", "seft"
    ]
    | None,
    typer.Option(help="The model. The last three cannot be exported. [default: slan]"),
]
Recipe = Annotated[
    Literal["bedside", "paper"] | None, typer.Option(help="How to train. [default: bedside]")
]
Config = Annotated[
    Path | None, typer.Option(help="Settings over the recipe's. [default: slan.toml, if there]")
]
Epochs = Annotated[int | None, typer.Option(help="Passes over the training stays.")]
Window = Annotated[float | None, typer.Option(help="Hours from admission that the model covers.")]
Horizon = Annotated[float | None, typer.Option(help="Count only an event within this many hours.")]
Gap = Annotated[float | None, typer.Option(help="Ignore this many hours before the event.")]
AlertBudget = Annotated[
    float | None,
    typer.Option(
        min=0.01,
        max=99,
        help="The percentage of hours under a high alert, where the outcome does not follow.",
    ),
]
Include = Annotated[
    list[str] | None, typer.Option(help="Use only these inputs; * matches anything. Repeatable.")
]
Allow = Annotated[
    list[str] | None, typer.Option(help="Use an input that looks like a leak. Repeatable.")
]
Exclude = Annotated[
    list[str] | None, typer.Option(help="An input to leave out; * matches anything. Repeatable.")
]
