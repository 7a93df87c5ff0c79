"""A ward that feeds keep up to date. Only the admitted get a risk, and each risk is recorded."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..clock import NEVER, Clock
from ..ingest_report import IngestReport
from ..model_file.session import Session
from ..readers.feeds.message import Message
from ..readers.tables.observations import Observation
from ..records.reader import SiteFile
from ..records.records import OUTSIDE
from ..rules.stays import Event
from ..scores import Scores
from ..scoring.alerts import LEVELS, STATUSES
from ..scoring.evidence import Evidence
from ..store.audit_log import AuditEntry, AuditLog
from ..store.store import Stay
from ..streaming.stay_scorer import Checkpoint
from .message_checks import Note, ranked, vetted, without_effect
from .movements import settle, take_events
from .ward import Scored, Ward

NOT_ADMITTED = "as the patient is not admitted; they are kept, in case the admission is late"


class Receipt(NamedTuple):
    stays: list[tuple[str, Stay]]
    """The admitted patients that the message was about."""
    left_out: list[Note]


class LiveWard(Ward):
    """Its methods run inside their caller's transaction, and `now` is milliseconds since 1970."""

    def __init__(self, session: Session, path: Path, site: SiteFile, *, silent: bool) -> None:
        super().__init__(session, path, site)
        self.silent, self.card = silent, session.manifest.card
        with self.database.transaction():
            self.trail = AuditLog(self, session)
            self.site_changed = self._adopt_site()
            """Whether the store was last served under another site file."""

    def _adopt_site(self) -> bool:
        """Stays follow from the movements under the site's wards, so other wards redraw them."""
        content = msgspec.json.encode(self.site, order="sorted")
        before = self.database.execute("SELECT content FROM site").fetchone()
        if before == (content,):
            return False
        self.database.execute("INSERT OR REPLACE INTO site VALUES (1, ?)", [content])
        for (chart,) in self.database.execute("SELECT DISTINCT chart FROM events").fetchall():
            settle(self, chart, self.site)
        return before is not None

    def receive(self, message: Message, now: int) -> Receipt:
        kept, left_out = vetted(message, self.session.schema, now)
        moved, stays = take_events(self, message, self.site), {}
        by_patient: dict[str, tuple[list[Observation], list[Event]]] = defaultdict(lambda: ([], []))
        for patient, row in kept:
            by_patient[patient][0].append(row)
        for patient, event in message.events:
            by_patient[patient][1].append(event)
        for patient in dict.fromkeys(
            [*by_patient, *(remaining for _, remaining in message.merges)]
        ):
            chart, (rows, events) = self.chart(patient, Clock.UTC), by_patient[patient]
            (rows, overruled), known = ranked(self, chart, rows, now), self.stays(chart)
            left_out += [*overruled, *without_effect(self, events, known)]
            (added, reread), strays = self.add_rows(chart, rows), set(rows)
            for stay in known:
                own = [row for row in rows if stay.holds(row)]
                strays.difference_update(own)
                if own and (added or reread):
                    self._score(stay, now, own, novel=added == len(rows))
                elif chart in moved and self.is_pending(stay):
                    self._score(stay, now)
                if self.is_admitted(stay):
                    stays[chart] = self.patient_in(chart), stay
            left_out += [
                (row.name, OUTSIDE if chart in stays else NOT_ADMITTED)
                for row in rows
                if row in strays
            ]
        return Receipt(list(stays.values()), list(dict.fromkeys(left_out)))

    @staticmethod
    def is_admitted(stay: Stay) -> bool:
        return bool(stay.declared) and stay.since != -NEVER and stay.until == NEVER

    def is_pending(self, stay: Stay) -> bool:
        """Whether another model or another program has outdated the last risk that was issued."""
        return self.is_admitted(stay) and not (stay.issued and self.replay.is_current(stay))

    def admitted(self) -> list[tuple[str, Stay]]:
        found = self.database.execute(
            "SELECT patient, stays.* FROM stays JOIN charts ON charts.id = chart WHERE until = "
            "? AND clock = 'UTC'",
            [NEVER],
        )
        return [(patient, stay) for patient, *row in found if self.is_admitted(stay := Stay(*row))]

    def latest_stay(self, patient: str) -> tuple[str, Stay] | None:
        """With the patient's own identifier, which differs after a merge."""
        chart, clock = self.open_chart(patient) or (0, None)
        stays = [stay for stay in self.stays(chart) if stay.declared and stay.since != -NEVER]
        return (self.patient_in(chart), stays[-1]) if stays and clock == Clock.UTC.name else None

    def so_far(self, patient: str, stay: Stay) -> Scores:
        """The whole stay. Nothing that is done with the result reads the store."""
        tallies = self.replay.tallies(stay)
        return self.scores(
            [Scored(patient, stay, self.replay.steps(stay))],
            Clock.UTC,
            IngestReport(),
            lambda: Evidence.of_tallies([tallies], self.session.schema),
        )

    def refresh(self, stay: Stay, now: int) -> None:
        if self.is_pending(stay) or not self.replay.is_current(stay):
            self._score(stay, now)

    def _score(
        self, stay: Stay, now: int, rows: Sequence[Observation] = (), *, novel: bool = False
    ) -> None:
        cursor = self.replay.run(stay, Clock.UTC, rows, novel=novel)
        if self.is_admitted(stay):
            self._issue(stay, cursor, now)

    def _issue(self, stay: Stay, cursor: Checkpoint, now: int) -> None:
        assert stay.start is not None
        # A correction is dated by its arrival, which must not take a stay past the window.
        verdict = cursor.verdict(self.session, max(cursor.latest, 0))
        before = self.trail.latest(stay)
        issue = AuditEntry(
            now,
            stay.start,
            stay.start + cursor.measured if cursor.measured >= 0 else None,
            verdict.risks,
            STATUSES[verdict.status],
            LEVELS[verdict.level],
            verdict.rule,
            verdict.cautions,
            self.silent,
            self.session.digest,
            self.card.task,
        )
        if not before or repr(before[1:-1]) != repr(issue[1:-1]):  # as text, so that NaN equals NaN
            self.trail.add(stay, issue)
        if not stay.issued:
            stay.issued = True
            self.save(stay)
