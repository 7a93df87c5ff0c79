"""An open store, as the sum of its tables. It applies no rule, and knows no model."""

from pathlib import Path
from typing import Self

import msgspec

from ..rules.site import Site
from .audit_log import AuditLog
from .charts import Charts
from .database import Database
from .movements import StoredMovements
from .observations import StoredObservations
from .stays import StoredStays


class Store:
    """With no path it lives in memory. Every method but `close` needs a `transaction`."""

    def __init__(self, path: Path | None) -> None:
        self.database = Database(path)
        self.transaction = self.database.transaction
        self.charts = Charts(self.database)
        self.observations = StoredObservations(self.database, "rows")
        self.untimed = StoredObservations(self.database, "untimed_rows")
        self.movements = StoredMovements(self.database)
        self.stays = StoredStays(self.database)
        self.audit_log = AuditLog(self.database)
        self._execute = self.database.execute

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self.database.close()

    def next_arrival(self) -> int:
        """A number above that of every stored observation's arrival."""
        return self._execute("SELECT last_arrival + 1 FROM status").fetchone()[0]

    def note_arrival(self, arrival: int) -> None:
        """Note that an observation with this number has been stored."""
        self._execute("UPDATE status SET last_arrival = max(last_arrival, ?)", [arrival])

    def site(self) -> Site | None:
        """The site file under which the stays were worked out, if one was ever given."""
        (content,) = self._execute("SELECT site FROM status").fetchone()
        return msgspec.json.decode(content, type=Site) if content else None

    def stays_outdated(self) -> bool:
        """Whether the stays have yet to be worked out, as after a migration."""
        return self._execute("SELECT stays_outdated FROM status").fetchone()[0]

    def mark_stays_current(self, site: Site | None) -> None:
        """Note that all stays have been worked out under this site file."""
        content = site and msgspec.json.encode(site)
        self._execute("UPDATE status SET site = ?, stays_outdated = 0", [content])
