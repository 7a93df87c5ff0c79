"""`slan export`: write a run as a model file."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .console import SIMULATED, note, require_extra


def export(
    run: Annotated[
        Path | None, typer.Argument(help="A run folder. [default: the newest finished]")
    ] = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path(options.MODEL),
) -> None:
    """Write a run as one self-describing ONNX file, if that file matches the run."""
    require_extra("train")
    from slan_export.export import export as export_run
    from slan_train.runs import Run

    source = Run(run) if run else Run.newest(finished=True)
    note(f"Exporting {source.folder}.")
    difference = export_run(source, out)
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB); its risks are within "
        f"{difference:.1e} of the run's."
    )
    if source.card.provenance.simulated:
        print(SIMULATED)
