"""Print risks as a readable table, CSV or JSON."""

import csv
import io
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from slan_runtime.reports.text import inert, printable
from slan_runtime.scores import Scores
from slan_runtime.scoring.attribution import recent_hours

from .console import SIMULATED, print_columns, print_table

_BAR_WIDTH = 20
_TEXT_COLUMNS = ["patient", "stay", "outcome", "rule", "cautions", "drivers"]
_SPARK_BLOCKS = np.array(list("▁▂▃▄▅▆▇█"))


@dataclass
class Printer:
    """Prints scores in one format.

    For a stream it is called again and again: the header comes once, and JSON comes as lines.
    """

    output: str
    last: bool
    explain: bool
    streaming: bool = False
    _columns: list[str] | None = None

    def __call__(self, scores: Scores) -> None:
        """Print the scores, if there are any."""
        if len(scores.stays):
            {"table": self._table, "csv": self._csv, "json": self._json}[self.output](scores)
            sys.stdout.flush()

    def _table(self, scores: Scores) -> None:
        """Print a bar for each step or, with `last`, a sparkline for each stay."""
        shown = scores.table(last=self.last)
        columns = {
            name: _formatted(shown[name], printable)
            for name in ("patient", "stay")
            if name in shown
        }
        if not pd.api.types.is_numeric_dtype(shown["time"]):
            columns["time"] = shown["time"].astype("str").tolist()
        columns["hours"] = _formatted(shown["hours"], "{:6.2f}".format)
        if "outcome" in shown:
            columns["outcome"] = _formatted(shown["outcome"], printable)
        for name in shown.columns.intersection(["risk", "spread"]):
            columns[name] = _percent(shown[name])
        if self.last:
            columns["trend"] = [
                _sparkline(scores.risk_history(stay)) for stay in range(len(scores.stays))
            ]
        else:
            columns["trend"] = _formatted((shown["risk"] * _BAR_WIDTH).round(), _bar)
        columns |= {name: _formatted(shown[name], str) for name in ("status", "alert")}
        parts = {
            printable(name): _percent(shown[name])
            for name in shown.columns
            if name.startswith("risk_")
        }
        for name in ("rule", "cautions"):
            if (shown[name] != "").any():
                parts[name] = _formatted(shown[name], printable)
        first = self._columns is None
        numbers = [name for name in shown.columns if name.startswith(("hours", "risk", "spread"))]
        print_columns(columns | parts, right=[*map(printable, numbers)], with_header=first)
        self._columns = list(columns)

        if self.explain:
            for stay in range(len(scores.stays)):
                _print_drivers(scores, stay)
        if scores.card.provenance.simulated and first:
            print(SIMULATED)

    def _csv(self, scores: Scores) -> None:
        result = scores.table(last=self.last)
        if self.explain:
            cells = ["; ".join(map(_driver_summary, drivers)) for drivers in _drivers(scores)]
            result["drivers"] = pd.Series(cells, None if self.last else scores.latest, "str")
        quoted = False
        for name in result.columns.intersection(_TEXT_COLUMNS):
            text = result[name].astype("category")
            cells = [inert(cell) for cell in text.cat.categories]
            quoted |= any("," in cell or '"' in cell for cell in cells)
            result[name] = pd.array(cells, "str").take(text.cat.codes.to_numpy(), allow_fill=True)
        if self._columns is None:
            self._columns = list(result.columns)
            csv.writer(sys.stdout, lineterminator="\n").writerow(map(printable, self._columns))
        # Arrow writes this ten times faster than pandas.
        table = pa.Table.from_pandas(
            _portable(result).reindex(columns=self._columns), preserve_index=False
        )
        lines = io.BytesIO()
        pa.csv.write_csv(
            table,
            lines,
            pa.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none"),
        )
        sys.stdout.write(lines.getvalue().decode())

    def _json(self, scores: Scores) -> None:
        result = _portable(scores.table(last=self.last))
        if self.explain:
            result["drivers"] = pd.Series(
                list(_drivers(scores)), None if self.last else scores.latest, object
            )
        print(result.to_json(orient="records", lines=self.streaming).rstrip("\n"))


def _formatted(column: pd.Series, show: Callable[[Any], str]) -> list[str]:
    """Apply `show` to each cell of a column, but only once for each distinct value."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return np.array([show(value) for value in values], object)[codes].tolist()


def _percent(column: pd.Series) -> list[str]:
    return _formatted(column.round(3), lambda share: "-" if np.isnan(share) else f"{share:6.1%}")


def _bar(length: float) -> str:
    return "" if np.isnan(length) else ("█" * int(length)).ljust(_BAR_WIDTH, "·")


def _drivers(scores: Scores) -> Iterator[list[dict[str, Any]]]:
    """Yield each stay's strongest drivers."""
    return map(scores.strongest, range(len(scores.stays)))


def _driver_summary(driver: dict[str, Any]) -> str:
    value = driver["worst_shown"] or driver["shown"]
    return f"{driver['sensor']} {value} ({driver['effect']:+.3f})"


def _driver_row(driver: dict[str, Any], effect: str) -> list[str]:
    points = f"{100 * driver[effect]:+.1f}"
    latest = f"{driver['shown']} at {driver['hours']:.1f} h"
    worst = ""
    if driver["worst_shown"]:
        worst = f"{driver['worst_shown']} at {driver['worst_hours']:.1f} h"
    return [points, driver["sensor"], latest, worst, driver["normal"]]


def _print_drivers(scores: Scores, stay: int) -> None:
    name = printable(scores.name(stay))
    headings = {
        "effect": f"What moves the latest risk of {name}, in points against normal values:",
        "change": f"What has moved it in the last {recent_hours(scores.card):g} h:",
    }
    for effect, heading in headings.items():
        lines = [_driver_row(driver, effect) for driver in scores.strongest(stay, effect)]
        if lines:
            print(f"\n{heading}")
            print_table(("points", "input", "latest", "worst", "normal"), lines, right=("points",))
    if measured := scores.strongest(stay, "measuring"):
        print("\nWhat the mere fact of measuring says, as normal values against none:")
        facts = [(f"{100 * driver['measuring']:+.1f}", driver["sensor"]) for driver in measured]
        print_table(("points", "input"), facts, right=("points",))


def _sparkline(risk: np.ndarray) -> str:
    chosen = np.linspace(0, len(risk) - 1, min(len(risk), _BAR_WIDTH)).round().astype(int)
    sampled = risk[chosen]
    heights = (sampled[~np.isnan(sampled)] * len(_SPARK_BLOCKS)).astype(int)
    return "".join(_SPARK_BLOCKS[heights.clip(max=len(_SPARK_BLOCKS) - 1)])


def _portable(result: pd.DataFrame) -> pd.DataFrame:
    """Write times in ISO 8601, and round risks to the digits that float32 holds."""
    result = result.round(
        {name: 8 for name in result.columns if name.startswith(("risk", "spread"))} | {"hours": 7}
    )
    if pd.api.types.is_numeric_dtype(result["time"]):
        return result.round({"time": 7})
    times = result["time"].to_numpy("datetime64[ms]")
    zone: Any = "UTC" if result["time"].dt.tz else "naive"
    unit: Any = "ms" if (times.astype(np.int64) % 1000).any() else "s"
    return result.assign(time=np.datetime_as_string(times, unit, zone))
