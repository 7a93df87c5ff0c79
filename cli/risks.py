"""Risks as a readable table, CSV or JSON."""

import sys

import numpy as np
import pandas as pd

from .console import SIMULATED, print_table

_BAR = 20
_LEVELS = np.array(list("▁▂▃▄▅▆▇█"))
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def print_trend(result: pd.DataFrame, last: bool) -> None:
    """A bar per step or, for only the latest risks, a line of each stay's course from 0 to 100%."""
    risk = result["risk"].to_numpy()
    names = result.filter(["patient", "stay"])
    opens = np.flatnonzero(names.ne(names.shift()).any(axis=1))
    if last:
        closes = np.append(opens[1:], len(result)) - 1
        trend = [_spark(risk[a : b + 1]) for a, b in zip(opens, closes, strict=True)]
        shown = result.iloc[closes]
    else:
        trend, shown = ["█" * n + "·" * (_BAR - n) for n in (risk * _BAR).round().astype(int)], result

    columns = {name: shown[name].tolist() for name in ("patient", "stay") if name in shown}
    if not pd.api.types.is_numeric_dtype(shown["time"]):
        columns["time"] = shown["time"].astype("str").tolist()
    columns["hours"] = [f"{hours:.2f}" for hours in shown["hours"]]
    columns["risk"] = [f"{value:.1%}" for value in shown["risk"]]
    columns |= {"trend": trend, "status": shown["status"].tolist()}
    print_table(list(columns), zip(*columns.values(), strict=True), right=("hours", "risk"))
    if "simulated" in result:
        print(SIMULATED)


def _spark(risk: np.ndarray) -> str:
    sampled = risk[np.linspace(0, len(risk) - 1, min(len(risk), _BAR)).round().astype(int)]
    return "".join(_LEVELS[np.minimum(sampled * len(_LEVELS), len(_LEVELS) - 1).astype(int)])


def print_csv(result: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = {name: result[name].str.replace(_FORMULA, r"'\1", regex=True) for name in result.select_dtypes("str")}
    _portable(result.assign(**text)).to_csv(sys.stdout, index=False, lineterminator="\n")


def print_json(result: pd.DataFrame) -> None:
    print(_portable(result).to_json(orient="records"))


def _portable(result: pd.DataFrame) -> pd.DataFrame:
    """ISO 8601 times, and no more digits of risk than float32 holds."""
    result = result.round({"risk": 8, "hours": 7})
    if pd.api.types.is_numeric_dtype(result["time"]):
        return result.round({"time": 7})
    zone = "UTC" if result["time"].dt.tz else "naive"
    times = result["time"].to_numpy("datetime64[ms]")
    unit = "ms" if (times.astype(np.int64) % 1000).any() else "s"
    return result.assign(time=np.datetime_as_string(times, unit, zone))
