"""The commands, and how a failure reaches the user."""

import sys

import typer

from slan_runtime import SlanError

from . import (
    calibrate,
    demo,
    evaluate,
    export,
    fetch,
    info,
    patients,
    score,
    serve,
    study,
    train,
    verify,
)
from .console import note

app = typer.Typer(
    help="Train a model of irregularly sampled ICU data, export it, verify it and score patients.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold patient data
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    fetch.fetch,
    train.train,
    export.export,
    verify.verify,
    info.info,
    score.score,
    evaluate.evaluate,
    calibrate.calibrate,
    study.study,
    serve.serve,
):
    app.command()(command)
app.add_typer(patients.app, name="patients")


def run() -> None:
    """Run the command line. A problem that the user can fix gets one line and exit status 1."""
    try:
        app()
    except SlanError as error:
        note(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        note(f"Error: {error.filename or 'input or output failed'}: {error.strerror or error}.")
        sys.exit(1)
