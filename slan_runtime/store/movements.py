"""The stored movements and demographics, from which the stays follow."""

from ..facts import LISTED, Demographic, Move, Movement, Setting
from .charts import OF_PATIENT, Chart
from .database import Database

_MOVEMENT = ", ".join(Movement._fields)
_DEMOGRAPHIC = ", ".join(Demographic._fields)
_IS_LISTED = f"sent_under = '' AND kind IN {tuple(map(str, LISTED))}"


class StoredMovements:
    """Its methods run inside their caller's transaction. A `patient` is the owning chart's id."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def of_patient(self, patient: int) -> list[Movement]:
        """In order of arrival."""
        query = f"SELECT {_MOVEMENT} FROM movements WHERE {OF_PATIENT} ORDER BY rowid"
        found = map(Movement._make, self._execute(query, [patient]))
        return [
            each._replace(kind=Move(each.kind), setting=Setting(each.setting)) for each in found
        ]

    def add(self, chart: int, movement: Movement) -> bool:
        """Store a movement, and return whether it was new."""
        places = ", ".join("?" * len(movement))
        insert = f"INSERT OR IGNORE INTO movements (chart, {_MOVEMENT}) VALUES (?, {places})"
        return self._execute(insert, [chart, *movement]).rowcount > 0

    def unlist(self, patient: int, listed: Movement, *, with_features: bool) -> None:
        """Remove a row of a stays table, which a later table has replaced."""
        which = f"{OF_PATIENT} AND time = ? AND visit = ?"
        parameters = [patient, listed.time, listed.visit]
        self._execute(f"DELETE FROM movements WHERE {which} AND {_IS_LISTED}", parameters)
        if with_features:
            self._execute(f"DELETE FROM demographics WHERE {which}", parameters)

    def numbers_listed_with(self, stay: str) -> list[str]:
        """The patients for whom a stays table has listed a stay of this name."""
        query = (
            "SELECT DISTINCT patient FROM movements JOIN charts ON id = chart "
            f"WHERE {_IS_LISTED} AND visit = ?"
        )
        return [number for (number,) in self._execute(query, [stay])]

    def refile(self, patient: int, visit: str, chart: int, number: str) -> int:
        """Move a visit's movements to the chart with this number, and count them."""
        return self._execute(
            "UPDATE OR REPLACE movements SET chart = ?, sent_under = ? "
            f"WHERE {OF_PATIENT} AND visit = ?",
            [chart, number, patient, visit],
        ).rowcount

    def delete(self, patient: int) -> None:
        """Delete all of a patient's movements."""
        self._execute(f"DELETE FROM movements WHERE {OF_PATIENT}", [patient])

    def demographics(self, patient: int) -> list[Demographic]:
        """In order of arrival."""
        query = f"SELECT {_DEMOGRAPHIC} FROM demographics WHERE {OF_PATIENT} ORDER BY rowid"
        return list(map(Demographic._make, self._execute(query, [patient])))

    def add_demographic(self, chart: Chart, fact: Demographic, *, replacing: bool) -> bool:
        """Store a static feature, and return whether that may change which value counts.

        With `replacing`, it takes the place of other values for the same name and stay.
        """
        same_feature = f"{OF_PATIENT} AND name = ? AND time = ? AND visit = ?"
        which = [chart.owner, fact.name, fact.time, fact.visit]
        latest = self._execute(
            f"SELECT value, unit FROM demographics WHERE {same_feature} "
            "ORDER BY recorded DESC, rowid DESC LIMIT 1",
            which,
        ).fetchone()
        differs = latest != (fact.value, fact.unit)
        if replacing and differs:
            self._execute(f"DELETE FROM demographics WHERE {same_feature}", which)
        written = self._execute(
            f"INSERT INTO demographics (chart, {_DEMOGRAPHIC}) VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET recorded = excluded.recorded "
            "WHERE excluded.recorded > recorded",
            [chart.id, *fact],
        )
        return differs and written.rowcount > 0
