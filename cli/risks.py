"""Risks as a readable table, CSV or JSON."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slan_runtime.inference.scores import Scores
from slan_runtime.timeline.clock import HOUR

from .console import SIMULATED, print_table, printable

_BAR = 20
_LEVELS = np.array(list("▁▂▃▄▅▆▇█"))
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


@dataclass
class Printer:
    """For a stream it is called again and again: the header comes once, and JSON as lines."""

    output: str
    last: bool
    explain: bool
    streaming: bool = False
    _columns: list[str] | None = None

    def __call__(self, scores: Scores) -> None:
        if len(scores.stays):
            {"table": self._table, "csv": self._csv, "json": self._json}[self.output](scores)
            sys.stdout.flush()

    def _table(self, scores: Scores) -> None:
        """A bar per step or, for only the latest risks, a line of each stay's course from 0
        to 100%.
        """
        shown, risk = scores.table(last=self.last), scores.risks.risk
        if self.last:
            trend = [_spark(risk[scores.rows_of(stay)]) for stay in range(len(scores.stays))]
        else:
            trend = [
                "" if n != n else "█" * int(n) + "·" * (_BAR - int(n))
                for n in (risk * _BAR).round().tolist()
            ]
        columns = {name: shown[name].tolist() for name in ("patient", "stay") if name in shown}
        if not pd.api.types.is_numeric_dtype(shown["time"]):
            columns["time"] = shown["time"].astype("str").tolist()
        columns["hours"] = [f"{hours:6.2f}" for hours in shown["hours"]]
        for name in shown.columns.intersection(["risk", "spread"]):
            columns[name] = [f"{value:6.1%}" if value == value else "-" for value in shown[name]]
        columns |= {
            "trend": trend,
            "status": shown["status"].tolist(),
            "alert": shown["alert"].tolist(),
        }
        rows, first = zip(*columns.values(), strict=True), self._columns is None
        print_table(list(columns), rows, right=("hours", "risk", "spread"), with_header=first)
        self._columns = list(columns)

        for stay, drivers in enumerate(_drivers(scores)) if self.explain else ():
            if lines := [
                (f"{100 * d['effect']:+.1f}", d["sensor"], d["shown"], f"{d['hours']:.2f}")
                for d in drivers
            ]:
                print(
                    f"\nWhat moves the latest risk of {printable(scores.name(stay))}, in "
                    "percentage points:"
                )
                print_table(
                    ("effect", "input", "latest value", "hours"), lines, right=("effect", "hours")
                )
        if scores.card.provenance.simulated and first:
            print(SIMULATED)

    def _csv(self, scores: Scores) -> None:
        """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        result = scores.table(last=self.last)
        if self.explain:
            cells = [
                "; ".join(f"{d['sensor']} {d['shown']} ({d['effect']:+.3f})" for d in own)
                for own in _drivers(scores)
            ]
            result["drivers"] = pd.Series(cells, None if self.last else scores.latest, "str")
        for name in result.columns.intersection(["patient", "stay", "drivers"]):
            text = result[name].astype("category").map(printable, na_action="ignore").astype("str")
            result[name] = text.str.replace(_FORMULA, r"'\1", regex=True)
        first, self._columns = self._columns is None, self._columns or list(result.columns)
        _portable(result).reindex(columns=self._columns).to_csv(
            sys.stdout, header=first, index=False, lineterminator="\n"
        )

    def _json(self, scores: Scores) -> None:
        result = _portable(scores.table(last=self.last))
        if self.explain:
            result["drivers"] = pd.Series(
                list(_drivers(scores)), None if self.last else scores.latest, object
            )
        print(result.to_json(orient="records", lines=self.streaming).rstrip("\n"))


def _drivers(scores: Scores) -> Iterator[list[dict[str, Any]]]:
    """The strongest of each stay."""
    for stay in range(len(scores.stays)):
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
    sampled = sampled[~np.isnan(sampled)]
    return "".join(_LEVELS[np.minimum(sampled * len(_LEVELS), len(_LEVELS) - 1).astype(int)])


def _portable(result: pd.DataFrame) -> pd.DataFrame:
    """ISO 8601 times, and no more digits of risk than float32 holds."""
    result = result.round({"risk": 8, "spread": 8, "hours": 7})
    if pd.api.types.is_numeric_dtype(result["time"]):
        return result.round({"time": 7})
    times = result["time"].to_numpy("datetime64[ms]")
    zone: Any = "UTC" if result["time"].dt.tz else "naive"
    unit: Any = "ms" if (times.astype(np.int64) % 1000).any() else "s"
    return result.assign(time=np.datetime_as_string(times, unit, zone))
