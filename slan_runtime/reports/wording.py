"""Sentences and tables about an evaluation, shared by the terminal and the model card."""

from typing import Any

from ..model_file.card import FEW_EVENTS

FEW = f"* Uncertain: it rests on fewer than {FEW_EVENTS} events."


def marked(figure: str, events: int) -> str:
    """Add the mark of the footnote `FEW` to a figure that rests on few events."""
    return f"{figure} *" if events < FEW_EVENTS else figure


def event_table(events: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the table of alerts, from an evaluation's `by_event`."""
    header = ["alert", "events caught", "lead time", "hours under alert", "per 100 patient-days"]
    return header, [_event_row(alert) for alert in events["alerts"]]


def _event_row(alert: dict[str, Any]) -> list[str]:
    events = alert["events"]
    share = alert["hours_under_alert"]
    caught = f"{alert['caught']} of {events} ({alert['caught'] / max(events, 1):.0%})"
    return [
        alert["name"],
        marked(caught, events),
        _lead_time(alert["lead_hours"]),
        "-" if share is None else f"{share:.1%}",
        f"{alert['per_100_patient_days']:.1f}",
    ]


def _lead_time(quartiles: list[float] | None) -> str:
    if not quartiles:
        return "-"
    lower, median, upper = quartiles
    return f"{median:.1f} h ({lower:.1f}-{upper:.1f})"


def event_notes(events: dict[str, Any]) -> list[str]:
    """Explain `event_table`, and say how well the model ranks an event that is near."""
    notes = [
        f"Caught: the alert stood in the {events['notice_hours']:g} h before {events['before']}. "
        "Hours under alert are those of the stays without the outcome."
    ]
    if events["auroc_ahead"]:
        figures = ", ".join(f"{name} {auroc:.3f}" for name, auroc in events["auroc_ahead"].items())
        figures = marked(figures, events["ahead_events"])
        notes.append(
            f"AUROC over all hours for the event within {events['ahead_hours']:g} h: {figures}."
        )
    return notes


def order_line(order: dict[str, Any]) -> str:
    """Say whether a crisis ever scored lower than normal readings, from an evaluation's `order`."""
    tried = f"{order['cases']} kinds of crisis on {order['stays']} stays"
    if not order["share"]:
        return f"Sicker never looked safer: of {tried}, none scored lower than normal readings."
    worst = "{crisis} over {span}, in {share:.0%} of the stays".format(**order["worst"])
    return (
        f"Sicker looked safer: of {tried}, {order['share']:.1%} scored lower than normal readings. "
        f"The worst was {worst}."
    )


def has_few_events(result: Any) -> bool:
    """Whether any figure in an evaluation, or in a part of one, needs the footnote `FEW`."""
    if isinstance(result, dict):
        return result.get("events", FEW_EVENTS) < FEW_EVENTS or has_few_events([*result.values()])
    return isinstance(result, list) and any(map(has_few_events, result))
