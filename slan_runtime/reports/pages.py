"""The two pages: patients' risks, and a model card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from ..errors import SlanError
from ..inference.card import Card
from ..inference.scores import Scores
from ..limits import REPORT_STAYS
from ..schema.sensors import Sensor
from ..timeline.arrays import run_starts
from ..timeline.clock import HOUR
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
_TEMPLATES.globals["Plot"] = Plot


@dataclass(frozen=True)
class _Driver:
    sensor: Sensor
    effect: float
    value: float
    hours: np.ndarray
    values: np.ndarray
    usual: tuple[float, ...]
    plot: Plot | None


def patient_page(scores: Scores, warnings: Sequence[str] = (), alert: str | None = None) -> str:
    """A section per stay, first those with no risk, then the highest.

    A server adds its `warnings`, and the `alert` that it holds for the one stay.
    """
    if len(scores.stays) > REPORT_STAYS:
        raise SlanError(
            f"A report holds at most {REPORT_STAYS} stays, and there are "
            f"{len(scores.stays):,}; score a ward at a time."
        )
    latest = scores.table(last=True)
    latest = latest.assign(alert=alert) if alert else latest
    order = np.argsort(-latest["risk"].fillna(2).to_numpy(), kind="stable")
    stays = [latest.iloc[row].to_dict() | _course(scores, row) for row in order]
    template = _TEMPLATES.get_template("patients.html")
    return template.render(
        card=scores.card,
        digest=scores.session.digest,
        stays=stays,
        warnings=warnings,
        account=scores.account.lines() * bool(scores.account.read),
    )


def model_card_page(card: Card, digest: str, result: dict[str, Any]) -> str:
    """From the result of `evaluate`."""
    return _TEMPLATES.get_template("model_card.html").render(
        card=card, digest=digest, result=result
    )


def _course(scores: Scores, stay: int) -> dict[str, Any]:
    rows = scores.rows_of(stay)
    hours, risk, status = scores.risks.time[rows] / HOUR, scores.course(stay), scores.status[rows]
    if np.isnan(risk[-1]):
        return {
            "plot": None,
            "unclear": [scores.schema.names[m] for s, m in scores.unclear if s == stay],
        }
    own = scores.readings[scores.readings.stay == stay]
    span = (0, max(1.02 * hours[-1], scores.card.task.window / 8))
    thresholds = [alert.threshold for alert in scores.card.calibration.alerts]
    top = min(1, 1.15 * max([risk.max(), *thresholds, 0.01]))
    plot = Plot(960, 270, span, (0, top), right=96)
    starts = np.flatnonzero(run_starts(status == 0))
    lines = [
        (status[first] == 0, plot.stairs(hours[first : stop + 1], risk[first : stop + 1]))
        for first, stop in zip(starts, [*starts[1:], len(risk)], strict=True)
    ]

    found, drivers = scores.effects.strongest(stay, raising=6, lowering=3), []
    for index, effect, value in zip(found.sensor, found.effect, found.value, strict=True):
        sensor = scores.schema.inputs[index]
        series = own.sensor == index
        usual = scores.card.profiles[index].quartiles
        small = (
            None if sensor.static else Plot(290, 116, span, around([*own.value[series], *usual]))
        )
        drivers.append(
            _Driver(sensor, effect, value, own.time[series] / HOUR, own.value[series], usual, small)
        )
    return {
        "plot": plot,
        "lines": lines,
        "drivers": drivers,
        "sensors_seen": scores.risks.sensors_seen[rows][-1],
    }
