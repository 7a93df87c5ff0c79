"""Risks as a readable table, CSV or JSON."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from slan_runtime.inference.scores import Scores
from slan_runtime.timeline.clock import HOUR

from .console import SIMULATED, print_table, printable

_BAR = 20
_LEVELS = np.array(list("▁▂▃▄▅▆▇█"))
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def print_trend(scores: Scores, last: bool, explain: bool) -> None:
    """A bar per step or, for only the latest risks, a line of each stay's course from 0 to 100%."""
    shown, risk, bounds = scores.table(last=last), scores.results["risk"], scores.steps.stay_bounds
    if last:
        trend = [_spark(risk[bounds[stay] : bounds[stay + 1]]) for stay in scores.scored]
    else:
        trend = ["█" * n + "·" * (_BAR - n) for n in (risk * _BAR).round().astype(int)]
    columns = {name: shown[name].tolist() for name in ("patient", "stay") if name in shown}
    if not pd.api.types.is_numeric_dtype(shown["time"]):
        columns["time"] = shown["time"].astype("str").tolist()
    columns["hours"] = [f"{hours:.2f}" for hours in shown["hours"]]
    columns |= {
        name: [f"{value:.1%}" for value in shown[name]]
        for name in ("risk", "spread")
        if name in shown
    }
    columns |= {
        "trend": trend,
        "status": shown["status"].tolist(),
        "alert": shown["alert"].tolist(),
    }
    print_table(
        list(columns), zip(*columns.values(), strict=True), right=("hours", "risk", "spread")
    )

    for stay, drivers in zip(scores.scored, _drivers(scores), strict=True) if explain else ():
        name = " ".join([scores.stays.patient[stay], scores.stays.name[stay]]).strip()
        print(f"\nWhat moves the latest risk of {printable(name)}, in percentage points:")
        rows = [
            (f"{100 * d['effect']:+.1f}", d["sensor"], d["shown"], f"{d['hours']:.2f}")
            for d in drivers
        ]
        print_table(("effect", "input", "latest value", "hours"), rows, right=("effect", "hours"))
    if scores.card.provenance.simulated:
        print(SIMULATED)


def _drivers(scores: Scores) -> Iterator[list[dict[str, Any]]]:
    """The strongest of each scored stay."""
    for stay in scores.scored.tolist():
        found = scores.effects.strongest(stay, raising=5, lowering=3)
        sensors = [scores.schema.inputs[index] for index in found.sensor]
        yield [
            {
                "sensor": sensor.name,
                "effect": round(float(effect), 6),
                "value": float(f"{value:.7g}"),
                "shown": sensor.show(value),
                "hours": round(float(time / HOUR), 7),
            }
            for sensor, effect, value, time in zip(
                sensors, found.effect, found.value, found.time, strict=True
            )
        ]


def _spark(risk: np.ndarray) -> str:
    sampled = risk[np.linspace(0, len(risk) - 1, min(len(risk), _BAR)).round().astype(int)]
    return "".join(_LEVELS[np.minimum(sampled * len(_LEVELS), len(_LEVELS) - 1).astype(int)])


def print_csv(scores: Scores, last: bool, explain: bool) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    result = scores.table(last=last)
    if explain:
        cells = [
            "; ".join(f"{d['sensor']} {d['shown']} ({d['effect']:+.3f})" for d in own)
            for own in _drivers(scores)
        ]
        result["drivers"] = pd.Series(cells, None if last else scores.latest, "str")
    text = {
        name: result[name].str.replace(_FORMULA, r"'\1", regex=True)
        for name in map(str, result.select_dtypes("str"))
    }
    _portable(result.assign(**text)).to_csv(sys.stdout, index=False, lineterminator="\n")


def print_json(scores: Scores, last: bool, explain: bool) -> None:
    result = _portable(scores.table(last=last))
    if explain:
        result["drivers"] = pd.Series(
            list(_drivers(scores)), None if last else scores.latest, object
        )
    print(result.to_json(orient="records"))


def _portable(result: pd.DataFrame) -> pd.DataFrame:
    """ISO 8601 times, and no more digits of risk than float32 holds."""
    result = result.round({"risk": 8, "spread": 8, "hours": 7})
    if pd.api.types.is_numeric_dtype(result["time"]):
        return result.round({"time": 7})
    zone: Any = "UTC" if result["time"].dt.tz else "naive"
    times = result["time"].to_numpy("datetime64[ms]")
    unit: Any = "ms" if (times.astype(np.int64) % 1000).any() else "s"
    return result.assign(time=np.datetime_as_string(times, unit, zone))
