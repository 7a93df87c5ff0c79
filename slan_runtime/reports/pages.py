"""The two pages: patients' risks, and a model card."""

from collections.abc import Sequence
from typing import Any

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
from .plots import Plot, around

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


def patient_page(scores: Scores, warnings: Sequence[str] = ()) -> str:
    """A section per stay: first those with a high alert or no risk, then by falling risk."""
    if len(scores.stays) > REPORT_STAYS:
        raise SlanError(
            f"A report holds at most {REPORT_STAYS} stays, and there are "
            f"{len(scores.stays):,}; score a ward at a time."
        )
    latest = scores.table(last=True)
    is_high = scores.risks.level[scores.latest] == Level.HIGH
    order = np.lexsort((-latest["risk"].fillna(2).to_numpy(), ~is_high))
    stays = [latest.iloc[row].to_dict() | _course(scores, row) for row in order]
    template = _TEMPLATES.get_template("patients.html")
    return template.render(
        card=scores.card,
        digest=scores.session.digest,
        stays=stays,
        warnings=warnings,
        recent_hours=recent_hours(scores.card),
        report=scores.report.lines() * bool(scores.report.read),
    )


def model_card_page(card: Card, digest: str, result: dict[str, Any]) -> str:
    """From the result of `evaluate`."""
    return _TEMPLATES.get_template("model_card.html").render(
        card=card, digest=digest, result=result
    )


def _course(scores: Scores, stay: int) -> dict[str, Any]:
    rows, risk = scores.risks[scores.rows_of(stay)], scores.course(stay)
    if np.isnan(risk[-1]):
        return {"plot": None}
    rows, risk = rows[~np.isnan(risk)], risk[~np.isnan(risk)]
    hours = rows.time / HOUR
    span = (0, max(1.02 * hours[-1], recent_hours(scores.card)))
    thresholds = [alert.threshold for alert in scores.card.calibration.alerts]
    top = min(1, 1.15 * max([risk.max(), *thresholds, 0.01]))
    plot = Plot(960, 270, span, (0, top), right=96)
    is_meaningful = rows.status != Status.INSUFFICIENT_DATA
    starts = np.flatnonzero(run_starts(is_meaningful))
    lines = [
        (is_meaningful[first], plot.stairs(hours[first : stop + 1], risk[first : stop + 1]))
        for first, stop in zip(starts, [*starts[1:], len(risk)], strict=True)
    ]
    earlier = risk[hours <= hours[-1] - recent_hours(scores.card)]
    return {
        "plot": plot,
        "lines": lines,
        "crises": (hours[rows.rule != ""], risk[rows.rule != ""]),
        "earlier": earlier[-1] if len(earlier) else None,
        "drivers": [_with_plot(scores, stay, driver, span) for driver in scores.strongest(stay)],
        "changes": scores.strongest(stay, "change"),
        "measuring": scores.strongest(stay, "measuring"),
        "sensors_seen": rows.sensors_seen[-1],
    }


def _with_plot(
    scores: Scores, stay: int, driver: dict[str, Any], span: tuple[float, float]
) -> dict[str, Any]:
    """The driver with its readings, and a band of what it is compared with."""
    index = scores.schema.names.index(driver["sensor"])
    sensor, readings = scores.schema.inputs[index], scores.evidence.readings
    readings = readings[(readings.stay == stay) & (readings.sensor == index)]
    quartiles = scores.card.profiles[index].quartiles
    band = sensor.normal or (() if sensor.categories else quartiles[::2])
    return driver | {
        "plot": None if sensor.static else Plot(290, 116, span, around([*readings.value, *band])),
        "band": band,
        "typical": sensor.show(quartiles[1]) if band and not sensor.normal else "",
        "times": readings.time / HOUR,
        "readings": readings.value,
    }
