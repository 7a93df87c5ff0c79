"""`slan fetch`: download a public data set."""

from pathlib import Path
from typing import Annotated

import typer

from .console import note


def fetch(
    name: Annotated[str, typer.Argument(help="The data set: physionet2012.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder to fill. [default: data/NAME]")
    ] = None,
    mirror: Annotated[str | None, typer.Option(help="A URL that serves the same files.")] = None,
) -> None:
    """Download a public data set and check its checksums."""
    from slan_runtime.datasets.fetch import fetch as download

    folder = out or Path("data") / name
    credit = download(name, folder, mirror, note)
    note(f"Credit: {credit}.")
    print(folder)
