"""Scoring that continues each patient from earlier calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ..collector import collection_paused
from ..inference.scores import Risks, Scores
from ..inference.session import Session
from ..inference.tally import as_measurements
from ..readers.records import OUTSIDE
from ..readers.rows import Row, Rows, name_patients
from ..readers.site import Site
from ..readers.stays import StayTable, with_patients
from ..readers.tables import Reader, SiteFile, Table, Tables
from ..readers.values import valid_measurements
from ..timeline.account import Account
from ..timeline.clock import NEVER, Clock
from ..timeline.cohort import Stays
from ..timeline.measurements import Measurements, resolve
from .admissions import assign, declare
from .movements import take_events
from .replay import Replay, Step
from .store import Stay, Store

Key = TypeVar("Key")


class Scored(NamedTuple):
    patient: str
    stay: Stay
    steps: list[Step]
    unclear: list[int]


class Ward(Store):
    """A store and a model. A call's rows are on disk before it returns a risk, or it raises."""

    def __init__(self, session: Session, path: Path | None, site: SiteFile = None) -> None:
        self.session, self.site, self._durable = session, Site.read(site), path is not None
        super().__init__(path)
        self.replay = Replay(session, self)

    def score(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        patient: str | None = None,
        last: bool = False,
    ) -> pd.DataFrame:
        """As `Model.score`, for each stay's steps from its earliest row in `data` on."""
        return self.run(data, stays=stays, patient=patient).warned().table(last=last)

    @collection_paused()  # It would walk a large call's millions of rows again and again.
    def run(
        self, data: Tables, *, stays: Table | None = None, patient: str | None = None
    ) -> Scores:
        account, schema = Account(), self.session.schema
        reader = Reader(schema, account, self.site)
        rows, clock = reader.rows(data, skip=[stays], guess=False)
        rows = name_patients(rows, patient, required=self._durable)
        reader.namer.require_one_meaning(schema)
        reader.namer.require_known_targets(schema)
        valid = valid_measurements(rows, np.arange(len(rows)), schema, account, check_spelling=True)
        table = reader.stays(stays, guess=False, with_feeds=False)

        outside, scored = set[tuple[str, Row]](), []
        stored = _as_stored(rows)
        with self.database.transaction():
            if table:
                self._declare(table)
            take_events(self, reader.feeds.message, self.site)
            rows = with_patients(rows, self.patient_of)
            for name, own in _by(list(map(str, rows.patient.tolist())), stored).items():
                chart = self.chart(name, clock)
                added, _ = self.add_rows(chart, [row for row in own if row.time != NEVER])
                homes = assign(self, chart, name, own)
                if sum(len(held) for _, held in homes) < len(own):
                    outside |= {
                        (name, row) for row in set(own).difference(*(held for _, held in homes))
                    }
                for stay, held in homes:
                    self.add_facts(stay, [row for row in held if row.time == NEVER], declared=False)
                    now = self.replay.run(stay, clock, held, novel=added == len(own))
                    steps = self.replay.steps(stay, min(row.time for row in held))
                    scored.append(
                        Scored(name, stay, steps or self.replay.steps(stay, most=1), now.unclear)
                    )
                    if stay.issued:
                        stay.issued = False
                        self.save(stay)

        lost = (valid.time < 0) & (clock is Clock.ELAPSED)
        if outside:
            lost |= np.array(
                [(rows.patient[row], stored[row]) in outside for row in valid.stay], bool
            )
        account.leave_out(OUTSIDE, lost, valid.sensor, schema.names)
        resolve(valid.replace(stay=rows.patient.codes[valid.stay])[~lost], schema, account)
        return self.scores(scored, clock, account, lambda: self._measurements(scored))

    def declare(self, stays: Table) -> None:
        """Take in a stays table, for the rows of this call and of later ones."""
        table = Reader(self.session.schema, Account(), self.site).stays(stays, guess=False)
        assert table, "a table was given"
        with self.database.transaction():
            self._declare(table)

    def _declare(self, table: StayTable) -> None:
        facts: dict[int, list[Row]] = {}
        if table.static is not None:
            schema, static = self.session.schema, table.static
            valid_measurements(static, static.time, schema, Account(), check_spelling=True)
            facts = _by(static.time.tolist(), _as_stored(static))
        # With dates, rows go by time alone, since a laboratory's rows name no stay.
        dated = table.clock not in (None, Clock.ELAPSED) and (table.start != NEVER).all()
        by_name = table.named and not dated
        for row in np.argsort(table.start, kind="stable").tolist():
            start, chart = int(table.start[row]), self.chart(table.patient[row], table.clock)
            stay = Stay(
                None,
                chart,
                table.name[row],
                bool(by_name),
                -NEVER if start == NEVER else start,
                int(table.end[row]),
                True,
            )
            self.add_facts(declare(self, stay, table.named), facts.get(row, []), declared=True)

    def scores(
        self,
        scored: list[Scored],
        clock: Clock,
        account: Account,
        measurements: Callable[[], Measurements],
    ) -> Scores:
        steps = [(number, *step) for number, own in enumerate(scored) for step in own.steps]
        columns = tuple(zip(*steps, strict=True)) or ((),) * 5
        each = np.dtype((float, (self.session.outputs,)))
        kinds: list[Any] = [int, np.int64, each, each, int]
        risks = Risks(*map(np.fromiter, columns, kinds))
        stays = Stays(
            np.array([patient for patient, *_ in scored], object),
            np.array([stay.name for _, stay, *_ in scored], object),
            np.array([stay.start for _, stay, *_ in scored], np.int64),
            np.full(len(scored), NEVER),
        )
        unclear = [(number, sensor) for number, own in enumerate(scored) for sensor in own.unclear]
        return Scores(self.session, clock, stays, risks, unclear, account, measurements)

    def _measurements(self, scored: list[Scored]) -> Measurements:
        with self.database.transaction(writing=False):
            parts = [
                as_measurements(self.replay.readings(own.stay), n) for n, own in enumerate(scored)
            ]
        return Measurements.concatenate([as_measurements([]), *parts])


def _as_stored(rows: Rows) -> list[Row]:
    numbers, texts = rows.number.tolist(), rows.text.tolist()
    values = [
        number if number == number else text for number, text in zip(numbers, texts, strict=True)
    ]
    columns = rows.time, rows.stay, rows.name, rows.unit, rows.revision, rows.delay, rows.sent
    time, stay, name, *rest = (column.tolist() for column in columns)
    return list(map(Row, time, stay, name, values, *rest))


def _by(keys: list[Key], rows: list[Row]) -> dict[Key, list[Row]]:
    grouped = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        grouped[key].append(row)
    return grouped
