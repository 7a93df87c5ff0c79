"""The command `slan evaluate`, and its results as text."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from slan_runtime import SlanError
from slan_runtime.reports.text import printable

from . import options
from .console import SIMULATED, note, open_model, print_table, write_report

FIGURES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "min_sensitivity_precision": "min(sensitivity, precision)",
    "brier": "Brier score",
    "calibration_error": "calibration error",
    "calibration_slope": "calibration slope",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "utility": "utility",
}
_RANKING = ("auroc", "auprc")
_IN_BREAKDOWNS = (*_RANKING, "calibration_error", "calibration_slope")


def evaluate(
    data: options.Data,
    model: options.Model = options.MODEL,
    labels: options.Labels = None,
    stays: options.Stays = None,
    site: options.Site = None,
    task: options.Task = None,
    split: Annotated[
        Literal["test", "all"] | None,
        typer.Option(help="Which patients to judge on. [default: test, if there is one]"),
    ] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(help="A column of the labels with an existing score. Repeatable."),
    ] = None,
    output: options.TableOrJson = "table",
    report: options.Report = None,
    device: options.Device = "auto",
) -> None:
    """Judge a model file on labelled data from any site, or a server's store on what it issued."""
    from slan_runtime.evaluation.audit import evaluate_trail, is_store
    from slan_runtime.evaluation.evaluate import evaluate
    from slan_runtime.ingest_report import IngestReport
    from slan_runtime.records.reader import Reader

    ingest_report = IngestReport()
    if any(map(is_store, data)):
        if len(data) > 1 or not labels or stays or split or compare or report:
            raise SlanError(
                "A store is judged alone, with --labels, and takes no --stays, --split, "
                "--compare or --report."
            )
        result = evaluate_trail(data[0], labels, task, site, ingest_report)
        note(*ingest_report.lines()[1:])
        if output == "json":
            print(json.dumps(result))
        else:
            _print_audit(result)
        return
    loaded = open_model(model, device)
    records = Reader(loaded.schema, ingest_report, site).records(
        data, stays=stays, labels=labels, outcome=task, expected=loaded.card.task
    )
    result = evaluate(loaded, records, ingest_report, split=split, compare=compare or ())
    note(*ingest_report.lines())
    if report:
        from slan_runtime.reports.pages import model_card_page

        write_report(report, model_card_page(loaded.card, loaded.session.digest, result))
    if output == "json":
        print(json.dumps(result))
    else:
        _print(result)


def _print_audit(result: dict[str, Any]) -> None:
    from slan_runtime.reports import wording

    models = ", ".join(digest[:19] for digest in result["models"])
    print(printable(f"The risks of {result['task']}, as issued by {models}."))
    if "auroc" in result:
        _print_figures(result)
    for alert in result["lead_times"]:
        line = (
            f"Alert {alert['name']} or above: on {alert['alerted']} of {alert['stays']} stays, "
            f"before {alert['caught']} of {alert['events']} events"
        )
        if alert["lead_hours"]:
            low, median, high = alert["lead_hours"]
            line += f"; lead time median {median:.1f} h (quartiles {low:.1f} to {high:.1f})"
        print(f"{line}.")
    if wording.has_few_events(result):
        print(wording.FEW)


def _print_figures(result: dict[str, Any]) -> None:
    when = f" at risk at hour {result['hour']:g}" if result["hour"] else ""
    if result["outputs"]:
        rates = "figures are means over the outputs"
    else:
        rates = f"observed {result['prevalence']:.1%}, mean risk {result['mean_risk']:.1%}"
    print(f"{result['stays']:,} stays{when} (split: {result['split']}); {rates}.")
    for reason, count in result["excluded"].items():
        print(f"Excluded {count:,}: {reason}.")
    print()
    print_table(
        ("figure", "value (95% interval)"),
        [(title, _cell(result, name)) for name, title in FIGURES.items() if name in result],
    )
    _breakdown("output", result["outputs"], _IN_BREAKDOWNS)
    _breakdown("hour", result["by_hour"], _IN_BREAKDOWNS)


def _print(result: dict[str, Any]) -> None:
    from slan_runtime.reports import wording

    _print_figures(result)
    _breakdown("group", result["subgroups"], _IN_BREAKDOWNS)
    _breakdown("score", result["compared"], _RANKING)
    print()
    output = f" for {result['outputs'][0]['output']}" if result["outputs"] else ""
    for alert in result["alerts"]:
        rates = "sensitivity {sensitivity:.0%}, precision {precision:.0%}".format(**alert)
        line = f"Alert {alert['name']}{output} from a risk of {alert['threshold']:.1%}: {rates}."
        print(printable(line))
    events = result["by_event"]
    if events and events["alerts"]:
        print("\nBy event, over whole stays:")
        print_table(*wording.event_table(events))
        print(*wording.event_notes(events), "", sep="\n")
    if result["order"]:
        print(printable(wording.order_line(result["order"])))
    differences = [
        printable("{sensor} differs: {how}.".format(**row)) for row in result["differences"]
    ]
    print(*differences or ["No input differs markedly from training."], sep="\n")
    if wording.has_few_events(result):
        print(wording.FEW)
    if result["simulated"]:
        print(SIMULATED)


def _breakdown(key: str, rows: list[dict[str, Any]], names: Sequence[str]) -> None:
    if rows:
        print()
        cells = [
            (str(row[key]), f"{row['stays']:,}", *(_cell(row, name) for name in names))
            for row in rows
        ]
        print_table((key, "stays", *(FIGURES[name] for name in names)), cells, right=("stays",))


def _cell(row: dict[str, Any], name: str) -> str:
    from slan_runtime.reports.wording import marked

    if name not in row:
        return "too few"
    low, high = row["intervals"][name]
    return marked(f"{row[name]:.3f} ({low:.3f}-{high:.3f})", row["events"])
