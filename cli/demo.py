"""`slan demo`: the whole way from data to a risk, on simulated patients."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .console import note, require_extra
from .export import export
from .score import score
from .verify import verify


def demo(
    out: Annotated[
        Path, typer.Option(help="The folder for the run, the model and the patient.")
    ] = Path("slan-demo"),
    device: options.Device = "auto",
) -> None:
    """Simulate a cohort, train, export, verify, and score an example patient."""
    require_extra("train")
    from slan_runtime.simulator.cohort import example_patient
    from slan_train.fitting.train import train
    from slan_train.runs import RUNS, timestamp
    from slan_train.settings import make_settings

    from .progress import TrainingProgress

    # Each demo has a folder of its own, so that it can never replace a real model or patient.
    folder = out / timestamp() if out.exists() and any(out.iterdir()) else out
    run = folder / RUNS / "demo"
    model = folder / options.MODEL
    patient = folder / "patient.csv"
    with TrainingProgress() as progress:
        train(make_settings("bedside"), run, progress, device)
    export(run, model)
    verify(str(model), run, device=device)
    example_patient().to_csv(patient, index=False)
    score([patient], str(model), explain=True, report=folder / "patient.html", device=device)
    note(f"Try it yourself: slan score {patient} --model {model}")
