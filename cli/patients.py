from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slan_runtime import SlanError

from . import options
from .console import note, print_table

if TYPE_CHECKING:
    from slan_runtime.ward.census import Census

app = typer.Typer(
    help="List, discharge, unmerge, erase or back up the patients of a store.",
    rich_markup_mode=None,
)

State = Annotated[Path, typer.Option(help="The store.")]
Patient = Annotated[str, typer.Argument(help="The patient's identifier.")]


@app.callback(invoke_without_command=True)
def patients(
    context: typer.Context, state: State = options.STORE, output: options.TableOrJson = "table"
) -> None:
    context.default_map = {
        name: {"state": state} for name in ("list", "discharge", "unmerge", "erase", "backup")
    }
    if context.invoked_subcommand is None:
        listed(state, output)


@app.command("list")
def listed(state: State = options.STORE, output: options.TableOrJson = "table") -> None:
    """Each stay, with the times of its first and last row."""
    from slan_runtime.ward.administration import list_stays

    with _open(state) as census:
        rows = [
            {
                "patient": stay.patient,
                "stay": stay.stay,
                "first": None if stay.first is None else stay.clock.moment(stay.first),
                "last": None if stay.last is None else stay.clock.moment(stay.last),
                "values": stay.rows,
                "state": "discharged" if stay.discharged else "admitted",
            }
            for stay in list_stays(census)
        ]
    if output == "json":
        print(json.dumps(rows, default=lambda moment: moment.isoformat()))
    else:
        cells = [["-" if cell is None else str(cell) for cell in row.values()] for row in rows]
        print_table(
            ("patient", "stay", "first", "last", "values", "state"), cells, right=("values",)
        )


@app.command()
def discharge(
    patient: Patient,
    state: State = options.STORE,
    time: Annotated[
        str | None, typer.Option(help="When the stay ended. [default: after its last row]")
    ] = None,
) -> None:
    """End a stay. Later rows of that patient start a new one."""
    from slan_runtime.parsing.times import TimeStyle, parse_time
    from slan_runtime.ward import administration

    moment, clock = parse_time(time, TimeStyle())
    with _open(state) as census:
        administration.discharge(census, patient, (moment, clock) if clock else None)
    note(f"Discharged {patient}.")


@app.command()
def unmerge(patient: Patient, state: State = options.STORE) -> None:
    """Undo the merge that replaced this identifier. Each patient gets their own rows back."""
    from slan_runtime.ward import administration

    with _open(state) as census:
        replaced, remaining = administration.unmerge(census, patient)
    note(f"{replaced} and {remaining} are two patients again.")


@app.command()
def erase(patient: Patient, state: State = options.STORE) -> None:
    """Remove a patient's every stay and row for good."""
    from slan_runtime.ward import administration

    with _open(state) as census:
        administration.erase(census, patient)
    note(f"Erased {patient}.")


@app.command()
def backup(
    copy: Annotated[Path, typer.Argument(help="The new file.")], state: State = options.STORE
) -> None:
    """Copy the store to one file, even while it is in use."""
    with _open(state) as census:
        census.store.database.back_up(copy)
    note(f"Wrote {copy}.")


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Census]:
    from slan_runtime.store.store import Store
    from slan_runtime.ward.census import Census

    if not path.is_file() or not path.stat().st_size:
        raise SlanError(f"{path}: no such store; name one with --state.")
    with Store(path) as store:
        yield Census(store, site=None)
