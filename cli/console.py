"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import importlib.util
import itertools
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from slan_runtime import SlanError
from slan_runtime.atomic import write_atomically
from slan_runtime.reports.text import printable

if TYPE_CHECKING:
    from slan_runtime.model import Model

SIMULATED = (
    "SIMULATED: this model was trained on made-up patients, and its risks "
    "mean nothing for real ones."
)
_EXTRAS = {
    "train": ("torch", "numba", "onnxscript", "sklearn", "optuna", "matplotlib"),
    "serve": ("fastapi_offline", "filelock", "uvicorn", "httptools", "prometheus_client"),
}


def note(*lines: str) -> None:
    """Print lines to standard error."""
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> None:
    """Print rows under a header, aligning the columns named in `right` to the right."""
    cells = zip(header, *rows, strict=True)
    print_columns({name: [printable(cell) for cell in column] for name, *column in cells}, right)


def print_columns(
    columns: Mapping[str, list[str]], right: Collection[str], *, with_header: bool = True
) -> None:
    """Print columns whose cells are already printable. Rich would take minutes for a cohort."""
    padded = []
    for number, (name, cells) in enumerate(columns.items(), 1):
        pad = str.rjust if name in right else str.ljust
        needs_padding = name in right or number < len(columns)
        width = max(map(len, {name, *cells})) if needs_padding else 0
        lines = [name, *cells] if with_header else cells
        padded.append(map(pad, lines, itertools.repeat(width)))
    print("\n".join(map("  ".join, zip(*padded, strict=True))))


def has_extra(extra: str) -> bool:
    """Whether the packages of an extra, "train" or "serve", are installed."""
    return all(map(importlib.util.find_spec, _EXTRAS[extra]))


def require_extra(extra: str) -> None:
    """Stop with the command that installs an extra, if it is missing."""
    if not has_extra(extra):
        raise SlanError(
            f"This needs the `{extra}` extra; in slan's source folder, "
            f"run: pip install '.[{extra}]'"
        )


def open_model(path: str, device: str) -> Model:
    """Load a model, and say where it runs and whether it knows any real patient."""
    import slan_runtime

    model = slan_runtime.load(path, device)
    note(f"Model {path} on {model.device}: {model.card.task.describe()}.")
    if model.card.provenance.simulated:
        note(SIMULATED)
    return model


def write_report(path: Path, page: str) -> None:
    """Write an HTML page, and say so."""
    if path.suffix.lower() not in (".html", ".htm"):  # so that a slip cannot replace a data file
        raise SlanError(f"{path}: a report's name must end in .html.")
    write_atomically(path, page.encode())
    note(f"Wrote {path}.")
