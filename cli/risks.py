"""Risks as a readable table, CSV or JSON."""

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

_BAR = 20
_TEXT_COLUMNS = ["patient", "stay", "outcome", "rule", "cautions", "drivers"]
_LEVELS = np.array(list("▁▂▃▄▅▆▇█"))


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
        """A bar per step or, with only the latest risks, a line of each stay's course."""
        shown = scores.table(last=self.last)
        columns = {
            name: _each(shown[name], printable) for name in ("patient", "stay") if name in shown
        }
        if not pd.api.types.is_numeric_dtype(shown["time"]):
            columns["time"] = shown["time"].astype("str").tolist()
        columns["hours"] = _each(shown["hours"], "{:6.2f}".format)
        if "outcome" in shown:
            columns["outcome"] = _each(shown["outcome"], printable)
        for name in shown.columns.intersection(["risk", "spread"]):
            columns[name] = _percent(shown[name])
        if self.last:
            columns["trend"] = [_spark(scores.course(stay)) for stay in range(len(scores.stays))]
        else:
            columns["trend"] = _each(
                (shown["risk"] * _BAR).round(),
                lambda n: ("█" * int(n)).ljust(_BAR, "·") if n == n else "",
            )
        columns |= {name: _each(shown[name], str) for name in ("status", "alert")}
        parts = {
            printable(name): _percent(shown[name])
            for name in shown.columns
            if name.startswith("risk_")
        }
        for name in ("rule", "cautions"):
            if (shown[name] != "").any():
                parts[name] = _each(shown[name], printable)
        first = self._columns is None
        numbers = [name for name in shown.columns if name.startswith(("hours", "risk", "spread"))]
        print_columns(columns | parts, right=[*map(printable, numbers)], with_header=first)
        self._columns = list(columns)

        for stay in range(len(scores.stays)) if self.explain else ():
            _print_drivers(scores, stay)
        if scores.card.provenance.simulated and first:
            print(SIMULATED)

    def _csv(self, scores: Scores) -> None:
        result = scores.table(last=self.last)
        if self.explain:
            cells = ["; ".join(map(_in_a_cell, drivers)) for drivers in _drivers(scores)]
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


def _each(column: pd.Series, show: Callable[[Any], str]) -> list[str]:
    """Each distinct value is formatted once."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return np.array([show(value) for value in values], object)[codes].tolist()


def _percent(column: pd.Series) -> list[str]:
    return _each(column.round(3), lambda share: f"{share:6.1%}" if share == share else "-")


def _drivers(scores: Scores) -> Iterator[list[dict[str, Any]]]:
    """The strongest of each stay."""
    return map(scores.strongest, range(len(scores.stays)))


def _in_a_cell(driver: dict[str, Any]) -> str:
    return (
        f"{driver['sensor']} {driver['worst_shown'] or driver['shown']} ({driver['effect']:+.3f})"
    )


def _print_drivers(scores: Scores, stay: int) -> None:
    name = printable(scores.name(stay))
    headings = {
        "effect": f"What moves the latest risk of {name}, in points against normal values:",
        "change": f"What has moved it in the last {recent_hours(scores.card):g} h:",
    }
    for effect, heading in headings.items():
        lines = [
            (
                f"{100 * driver[effect]:+.1f}",
                driver["sensor"],
                "{shown} at {hours:.1f} h".format(**driver),
                "{worst_shown} at {worst_hours:.1f} h".format(**driver)
                if driver["worst_shown"]
                else "",
                driver["normal"],
            )
            for driver in scores.strongest(stay, effect)
        ]
        if lines:
            print(f"\n{heading}")
            print_table(("points", "input", "latest", "worst", "normal"), lines, right=("points",))
    if measured := scores.strongest(stay, "measuring"):
        print("\nWhat the mere fact of measuring says, as normal values against none:")
        facts = [(f"{100 * driver['measuring']:+.1f}", driver["sensor"]) for driver in measured]
        print_table(("points", "input"), facts, right=("points",))


def _spark(risk: np.ndarray) -> str:
    sampled = risk[np.linspace(0, len(risk) - 1, min(len(risk), _BAR)).round().astype(int)]
    sampled = sampled[~np.isnan(sampled)]
    return "".join(_LEVELS[np.minimum(sampled * len(_LEVELS), len(_LEVELS) - 1).astype(int)])


def _portable(result: pd.DataFrame) -> pd.DataFrame:
    """ISO 8601 times, and no more digits of risk than float32 holds."""
    result = result.round(
        {name: 8 for name in result.columns if name.startswith(("risk", "spread"))} | {"hours": 7}
    )
    if pd.api.types.is_numeric_dtype(result["time"]):
        return result.round({"time": 7})
    times = result["time"].to_numpy("datetime64[ms]")
    zone: Any = "UTC" if result["time"].dt.tz else "naive"
    unit: Any = "ms" if (times.astype(np.int64) % 1000).any() else "s"
    return result.assign(time=np.datetime_as_string(times, unit, zone))
