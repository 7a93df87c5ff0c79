"""Render the two HTML reports: patients' risks, and a model card."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ..arrays import run_starts
from ..clock import HOUR
from ..errors import SlanError
from ..limits import REPORT_STAYS
from ..model_file.card import Card
from ..scores import Scores
from ..scoring.alerts import Level, Status
from ..scoring.attribution import recent_hours
from . import wording
from .plots import Plot, padded_range

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
_TEMPLATES.filters["short"] = "{:g}".format
_TEMPLATES.globals.update(Plot=Plot, wording=wording)


class _RiskLine(NamedTuple):
    """A stretch of a risk's line. It is dotted while too few sensors have been measured."""

    is_meaningful: bool
    points: str


def patient_page(scores: Scores, warnings: Sequence[str] = ()) -> str:
    """Render a section per stay: those with a high alert first, and then by falling risk.

    A stay that has no risk sorts as if its risk were the highest.
    """
    if len(scores.stays) > REPORT_STAYS:
        raise SlanError(
            f"A report holds at most {REPORT_STAYS} stays, and there are "
            f"{len(scores.stays):,}; score a ward at a time."
        )
    latest = scores.table(last=True)
    is_high = scores.risks.level[scores.latest] == Level.HIGH
    order = np.lexsort((-latest["risk"].fillna(np.inf).to_numpy(), ~is_high))
    stays = [latest.iloc[row].to_dict() | _risk_history(scores, row) for row in order]
    template = _TEMPLATES.get_template("patients.html")
    return template.render(
        card=scores.card,
        digest=scores.session.digest,
        stays=stays,
        warnings=warnings,
        recent_hours=recent_hours(scores.card),
        ingest_lines=scores.report.lines() if scores.report.read else [],
    )


def model_card_page(card: Card, digest: str, result: dict[str, Any]) -> str:
    """Render a model card from the result of `evaluate`."""
    return _TEMPLATES.get_template("model_card.html").render(
        card=card, digest=digest, result=result
    )


def _risk_history(scores: Scores, stay: int) -> dict[str, Any]:
    """Gather what patients.html shows of a stay beside its latest row of scores."""
    risk = scores.risk_history(stay)
    if np.isnan(risk[-1]):
        return {"plot": None}
    has_risk = ~np.isnan(risk)
    rows = scores.risks[scores.rows_of(stay)][has_risk]
    risk = risk[has_risk]
    hours = rows.time / HOUR
    span = (0, max(1.02 * hours[-1], recent_hours(scores.card)))
    thresholds = [alert.threshold for alert in scores.card.calibration.alerts]
    top = min(1, 1.15 * max([risk.max(), *thresholds, 0.01]))
    plot = Plot(960, 270, span, (0, top), right=96)
    is_meaningful = rows.status != Status.INSUFFICIENT_DATA
    starts = np.flatnonzero(run_starts(is_meaningful))
    lines = [
        _RiskLine(
            is_meaningful[first], plot.stairs(hours[first : stop + 1], risk[first : stop + 1])
        )
        for first, stop in zip(starts, [*starts[1:], len(risk)], strict=True)
    ]
    earlier = risk[hours <= hours[-1] - recent_hours(scores.card)]
    in_crisis = rows.rule != ""
    return {
        "plot": plot,
        "lines": lines,
        "crisis_hours": hours[in_crisis],
        "crisis_risks": risk[in_crisis],
        "earlier": earlier[-1] if len(earlier) else None,
        "drivers": [_with_plot(scores, stay, driver, span) for driver in scores.strongest(stay)],
        "changes": scores.strongest(stay, "change"),
        "measuring": scores.strongest(stay, "measuring"),
        "sensors_seen": rows.sensors_seen[-1],
    }


def _with_plot(
    scores: Scores, stay: int, driver: dict[str, Any], span: tuple[float, float]
) -> dict[str, Any]:
    """Add a driver's readings, and the band of values that they are compared with."""
    index = scores.schema.names.index(driver["sensor"])
    sensor = scores.schema.inputs[index]
    readings = scores.evidence.readings
    readings = readings[(readings.stay == stay) & (readings.sensor == index)]
    quartiles = scores.card.profiles[index].quartiles
    band: tuple[float, ...] = sensor.normal or ()
    typical = ""
    if quartiles and not sensor.normal and not sensor.categories:
        lower, median, upper = quartiles
        band = (lower, upper)
        typical = sensor.show(median)
    plot = None if sensor.static else Plot(290, 116, span, padded_range([*readings.value, *band]))
    return driver | {
        "plot": plot,
        "band": band,
        "typical": typical,
        "times": readings.time / HOUR,
        "readings": readings.value,
    }
