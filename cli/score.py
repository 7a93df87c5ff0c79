from pathlib import Path
from typing import Annotated, Literal

import typer

from slan_runtime import SlanError

from . import options
from .console import note, open_model, write_report

INCOMPLETE = 3
"""The exit status when some patient got no risk, or a line of a stream was refused."""


def score(
    inputs: options.Data,
    model: options.Model = options.MODEL,
    stays: options.Stays = None,
    site: options.Site = None,
    patient: Annotated[
        str | None, typer.Option(help="Whose rows these are, if they do not say.")
    ] = None,
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    last: Annotated[bool, typer.Option("--last", help="Only each patient's latest risk.")] = False,
    state: Annotated[
        Path | None, typer.Option(help="A store that carries patients from call to call.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Score a growing file or a pipe as lines arrive.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add what raises and lowers the latest risk most.")
    ] = False,
    report: options.Report = None,
    device: options.Device = "auto",
) -> None:
    """Give the risk at each step of one patient or many."""
    from .risks import Printer

    if follow and (len(inputs) > 1 or report):
        raise SlanError("--follow takes one input, and no --report.")
    if state and report:
        raise SlanError(
            "--report draws whole stays, and --state gives only the new steps; use one of them."
        )
    loaded = open_model(model, device)
    show = Printer(output, last, explain, follow)
    if follow:
        from slan_runtime.ward.follow import follow_scores

        complete = True
        with loaded.ward(state, site=site) as ward:
            for result in follow_scores(ward, inputs[0], stays, patient):
                if isinstance(result, SlanError):
                    note(f"Skipped: {result}")
                else:
                    note(*result.report.remarks())
                    show(result)
                complete &= not isinstance(result, SlanError) and result.complete
    else:
        if state:
            with loaded.ward(state, site=site) as ward:
                scores = ward.run(inputs, stays=stays, patient=patient)
                note(*scores.report.lines())
                show(scores)
        else:
            scores = loaded.run(inputs, stays=stays, site=site, patient=patient)
            note(*scores.report.lines())
            if report:
                from slan_runtime.reports.pages import patient_page

                write_report(report, patient_page(scores))
            show(scores)
        complete = scores.complete
    if not complete:
        raise typer.Exit(INCOMPLETE)
