"""Charts and the merges between them. A chart holds the facts that came under one identifier."""

from typing import NamedTuple

from ..clock import Clock
from ..facts import Identifier, Merge
from .database import Database

OF_PATIENT = "chart IN (SELECT id FROM charts WHERE owner = ?)"
"""A condition on any table of facts, whose parameter is the patient's owning chart."""
_SELECT = (
    "SELECT id, patient, type, issuer, issuer_oid, clock, owner, admission_order, from_files, "
    "closed FROM charts"
)
_CONNECTED = """
    WITH RECURSIVE connected (id) AS (
        SELECT ?
        UNION SELECT namesake.id FROM connected JOIN charts USING (id)
            JOIN charts AS namesake USING (patient) WHERE NOT namesake.closed
        UNION SELECT remaining FROM connected JOIN merges ON replaced = id
        UNION SELECT replaced FROM connected JOIN merges ON remaining = id
    )
"""


class Chart(NamedTuple):
    """A row of the table `charts`."""

    id: int
    identifier: Identifier
    clock: Clock | None
    owner: int
    """The chart that stands for the same patient. Stays belong to that one."""
    admission_order: int | None
    from_files: bool
    """Whether its observations imply a stay even without an admission."""
    closed: bool
    """Whether it was discharged by hand on elapsed times, so that its identifier starts anew."""


class StoredMerge(NamedTuple):
    """A merge, and whether it mixed the two patients' rows for good, as format 1 did."""

    merge: Merge
    mixed: bool


class Charts:
    """Its methods run inside their caller's transaction."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def __getitem__(self, id: int) -> Chart:
        return self._where("id = ?", id)[0]

    def all_owners(self) -> list[Chart]:
        """The chart that stands for each patient, by number."""
        return self._where("id = owner ORDER BY patient, id")

    def numbered(self, number: str, *, closed_too: bool = False) -> list[Chart]:
        """The charts whose identifier has this value."""
        return self._where("patient = ? AND (? OR NOT closed)", number, closed_too)

    def number_and_namesakes(self, owner: int) -> tuple[str, int]:
        """A patient's number, and how many other charts have it."""
        others = "SELECT count(*) - 1 FROM charts AS other WHERE other.patient = charts.patient"
        query = f"SELECT patient, ({others}) FROM charts WHERE id = ?"
        return self._execute(query, [owner]).fetchone()

    def of_patient(self, owner: int) -> list[Chart]:
        """All of one patient's charts."""
        return self._where("owner = ?", owner)

    def connected_to(self, id: int) -> list[Chart]:
        """The charts that a shared number or a merge leads to from this one, oldest first."""
        rows = self._execute(f"{_CONNECTED} {_SELECT} WHERE id IN connected ORDER BY id", [id])
        return list(map(_chart, rows))

    def add(self, identifier: Identifier) -> Chart:
        """A new chart, which is a patient of its own."""
        insert = "INSERT INTO charts (patient, type, issuer, issuer_oid) VALUES (?, ?, ?, ?)"
        id = self._execute(insert, identifier).lastrowid
        assert id is not None
        self.set_owner(id, id)
        return Chart(id, identifier, None, id, None, from_files=False, closed=False)

    def set_owner(self, id: int, owner: int) -> None:
        """Make a chart part of a patient."""
        self._execute("UPDATE charts SET owner = ? WHERE id = ?", [owner, id])

    def set_clock(self, id: int, clock: Clock) -> None:
        """Say what a chart's times are counted from."""
        self._execute("UPDATE charts SET clock = ? WHERE id = ?", [clock.name, id])

    def mark_admitted(self, id: int) -> None:
        """Note that an admission has named the chart, unless one has before."""
        self._execute(
            "UPDATE charts SET admission_order = "
            "1 + (SELECT coalesce(max(admission_order), 0) FROM charts) "
            "WHERE id = ? AND admission_order IS NULL",
            [id],
        )

    def mark_from_files(self, id: int) -> None:
        """Note that the chart's rows are scored even without an admission."""
        self._execute("UPDATE charts SET from_files = 1 WHERE id = ?", [id])

    def close(self, owner: int) -> None:
        """Let the patient's identifiers start new charts."""
        self._execute("UPDATE charts SET closed = 1 WHERE owner = ?", [owner])

    def delete(self, owner: int) -> None:
        """Delete a patient's charts with all that is on them."""
        self._execute("DELETE FROM charts WHERE owner = ?", [owner])

    def merges_among(self, charts: list[Chart]) -> list[StoredMerge]:
        """The merges and their undoings, oldest first, between charts that are all connected."""
        identifiers = {chart.id: chart.identifier for chart in charts}
        rows = self._execute(
            "SELECT replaced, remaining, recorded, undo, mixed FROM merges "
            f"WHERE replaced IN ({', '.join('?' * len(charts))}) ORDER BY rowid",
            list(identifiers),
        )
        return [
            StoredMerge(Merge(identifiers[old], identifiers[new], recorded, bool(undo)), mixed)
            for old, new, recorded, undo, mixed in rows
        ]

    def add_merge(self, replaced: int, remaining: int, merge: Merge) -> None:
        """Keep a merge of these charts, or its undoing, unless it is a resend."""
        earlier = self._execute(
            "SELECT recorded, undo FROM merges WHERE replaced = ? AND remaining = ? ORDER BY rowid",
            [replaced, remaining],
        ).fetchall()
        is_resend = merge.recorded and (merge.recorded, merge.undo) in earlier
        changes_nothing = earlier and earlier[-1][1] == merge.undo
        if not is_resend and not changes_nothing:
            self._execute(
                "INSERT INTO merges (replaced, remaining, recorded, undo) VALUES (?, ?, ?, ?)",
                [replaced, remaining, merge.recorded, merge.undo],
            )

    def add_visit_move(self, visit: str, wrong: Chart, right: Chart) -> None:
        """Keep that a visit goes from one chart to another. That ends any move away from there."""
        self._execute(
            "DELETE FROM visit_moves WHERE visit = ? AND wrong IN "
            "(SELECT id FROM charts WHERE owner = ?)",
            [visit, right.owner],
        )
        self._execute(
            "INSERT OR REPLACE INTO visit_moves VALUES (?, ?, ?)", [wrong.id, visit, right.id]
        )

    def visit_moves_from(self, owner: int) -> dict[str, Chart]:
        """Each visit that was moved away from the patient, and the chart that it went to."""
        rows = self._execute(
            'SELECT visit, "right" FROM visit_moves JOIN charts ON id = wrong WHERE owner = ?',
            [owner],
        )
        return {visit: self[right] for visit, right in rows.fetchall()}

    def _where(self, condition: str, *parameters: object) -> list[Chart]:
        return list(map(_chart, self._execute(f"{_SELECT} WHERE {condition}", parameters)))


def _chart(row: tuple) -> Chart:
    id, number, type, issuer, oid, clock, owner, admission_order, from_files, closed = row
    identifier = Identifier(number, type, issuer, oid)
    return Chart(id, identifier, clock and Clock[clock], owner, admission_order, from_files, closed)
