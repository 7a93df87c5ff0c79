from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slan_runtime import SlanError

from . import options
from .console import note, print_table

if TYPE_CHECKING:
    from slan_runtime.store.store import Store

app = typer.Typer(
    help="List, discharge, erase or back up the patients of a store.", rich_markup_mode=None
)

State = Annotated[Path, typer.Option(help="The store.")]
Patient = Annotated[str, typer.Argument(help="The patient's identifier.")]


@app.callback(invoke_without_command=True)
def patients(
    context: typer.Context, state: State = options.STORE, output: options.TableOrJson = "table"
) -> None:
    context.default_map = {
        name: {"state": state} for name in ("list", "discharge", "erase", "backup")
    }
    if context.invoked_subcommand is None:
        listed(state, output)


@app.command("list")
def listed(state: State = options.STORE, output: options.TableOrJson = "table") -> None:
    """Each stay, with the times of its first and last row."""
    with _open(state) as store:
        rows = [
            {
                "patient": stay.patient,
                "stay": stay.stay,
                "first": None if stay.first is None else stay.clock.moment(stay.first),
                "last": None if stay.last is None else stay.clock.moment(stay.last),
                "values": stay.rows,
                "state": "discharged" if stay.discharged else "admitted",
            }
            for stay in store.patients()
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

    moment, clock = parse_time(time, TimeStyle())
    with _open(state) as store:
        store.discharge(patient, (moment, clock) if clock else None)
    note(f"Discharged {patient}.")


@app.command()
def erase(patient: Patient, state: State = options.STORE) -> None:
    """Remove a patient's every stay and row for good."""
    with _open(state) as store:
        store.erase(patient)
    note(f"Erased {patient}.")


@app.command()
def backup(
    copy: Annotated[Path, typer.Argument(help="The new file.")], state: State = options.STORE
) -> None:
    """Copy the store to one file, even while it is in use."""
    with _open(state) as store:
        store.database.back_up(copy)
    note(f"Wrote {copy}.")


def _open(path: Path) -> Store:
    from slan_runtime.store.store import Store

    if not path.is_file():
        raise SlanError(f"{path}: no such store; name one with --state.")
    return Store(path)
