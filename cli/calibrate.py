"""The command `slan calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from slan_runtime import SlanError
from slan_runtime.atomic import write_atomically

from . import options
from .console import SIMULATED, note, open_model, print_table
from .evaluate import FIGURES


def calibrate(
    data: options.Data,
    model: options.Model = options.MODEL,
    labels: options.Labels = None,
    stays: options.Stays = None,
    site: options.Site = None,
    task: options.Task = None,
    alert_budget: options.AlertBudget = None,
    out: Annotated[Path, typer.Option(help="The new model file.")] = Path("slan_calibrated.onnx"),
    device: options.Device = "auto",
) -> None:
    """Refit calibration and alert thresholds on a site's own data, without retraining."""
    from slan_runtime.evaluation.recalibrate import recalibrate
    from slan_runtime.ingest_report import IngestReport
    from slan_runtime.model import Model, model_bytes
    from slan_runtime.model_file.card import few_events
    from slan_runtime.records.reader import Reader

    if out.exists():
        raise SlanError(f"{out} exists already; choose another --out.")
    loaded = open_model(model, device)
    report = IngestReport()
    records = Reader(loaded.schema, report, site).records(
        data, stays=stays, labels=labels, outcome=task, expected=loaded.card.task
    )
    content, before, after = recalibrate(model_bytes(model), loaded, records, report, alert_budget)
    note(*report.lines())
    # This raises unless the new file passes its self-check.
    card = Model(content, "The calibrated model", "cpu").card
    write_atomically(out, content)

    observed = "" if card.task.parts else f", of which {after['prevalence']:.1%} had the outcome"
    print(f"Wrote {out}. On {after['stays']:,} held-out stays{observed}:")
    if warning := few_events(after["events"]):
        note(warning)
    titles = {"mean_risk": "mean risk"} | FIGURES
    rows = [
        (title, f"{before[name]:.3f}", f"{after[name]:.3f}")
        for name, title in titles.items()
        if name in after
    ]
    print_table(("figure", "before", "after"), rows)
    print(*card.alert_lines(), sep="\n")
    if card.provenance.simulated:
        print(SIMULATED)
