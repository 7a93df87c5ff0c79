from typing import Annotated, Literal

import typer

from . import options
from .console import note, open_model, write_report


def score(
    inputs: options.Data,
    model: options.Model = options.MODEL,
    stays: options.Stays = None,
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    last: Annotated[bool, typer.Option("--last", help="Only each patient's latest risk.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add what raises and lowers the latest risk most.")
    ] = False,
    report: options.Report = None,
    device: options.Device = "auto",
) -> None:
    """Give the risk at each step of one patient or many."""
    from . import risks

    scores = open_model(model, device).run(inputs, stays=stays)
    note(*scores.account.lines())
    if report:
        from slan_runtime.reports.pages import patient_page

        write_report(report, patient_page(scores))
    printer = {"table": risks.print_trend, "csv": risks.print_csv, "json": risks.print_json}[output]
    printer(scores, last, explain)
