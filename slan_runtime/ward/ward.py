"""Scoring that continues each patient from earlier calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ..clock import NEVER, Clock
from ..gc_pause import gc_paused
from ..ingest_report import IngestReport
from ..model_file.session import Session
from ..readers.tables.observations import Observation, Observations, name_patients
from ..readers.tables.stay_table import StayTable, with_patients
from ..records.reader import Reader, SiteFile, Table, Tables
from ..records.records import OUTSIDE
from ..rules.site import Site
from ..rules.values import valid_measurements
from ..scores import Scores
from ..scoring.assessments import Assessments, history
from ..scoring.evidence import Evidence
from ..store.store import Stay, Store
from ..streaming.stay_scorer import Assessment, Checkpoint
from ..streaming.step_accumulator import as_measurements
from ..timeline.cohort import Cohort, Stays
from ..timeline.measurements import resolve
from ..timeline.steps import step_start
from .admissions import assign, declare
from .movements import take_events
from .replay import Replay

Key = TypeVar("Key")


class Scored(NamedTuple):
    patient: str
    stay: Stay
    steps: list[Assessment]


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

    @gc_paused()  # It would walk a large call's millions of rows again and again.
    def run(
        self, data: Tables, *, stays: Table | None = None, patient: str | None = None
    ) -> Scores:
        report, schema = IngestReport(), self.session.schema
        reader = Reader(schema, report, self.site)
        rows, clock = reader.rows(data, skip=[stays], guess=False)
        rows = name_patients(rows, patient, required=self._durable)
        reader.mapper.require_one_meaning(schema)
        reader.mapper.require_known_targets(schema)
        valid = valid_measurements(rows, np.arange(len(rows)), schema, report, check_spelling=True)
        table = reader.stays(stays, guess=False, with_feeds=False)

        outside, scored = set[tuple[str, Observation]](), []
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
                    scored.append(Scored(name, stay, self._affected(stay, held, now)))
                    if stay.issued:
                        stay.issued = False
                        self.save(stay)

        lost = (valid.time < 0) & (clock is Clock.ELAPSED)
        if outside:
            lost |= np.array(
                [(rows.patient[row], stored[row]) in outside for row in valid.stay], bool
            )
        report.leave_out(OUTSIDE, lost, valid.sensor, schema.names)
        resolve(valid.replace(stay=rows.patient.codes[valid.stay])[~lost], schema, report)
        return self.scores(scored, clock, report, lambda: self._evidence(scored))

    def _affected(self, stay: Stay, rows: list[Observation], now: Checkpoint) -> list[Assessment]:
        """The stay's steps from the first in which one of these rows was known."""
        if now.arrived < 0:
            since = min(row.time for row in rows)
            return self.replay.steps(stay, since) or self.replay.steps(stay, most=1)
        # The stored steps hold late results where they were drawn, and so before they were known.
        assert stay.start is not None
        known = min(row.time + row.delay for row in rows) - stay.start
        since = step_start(min(known, now.known), self.session.resolution)
        if since == step_start(now.known, self.session.resolution):
            return [now.verdict(self.session, now.known)]
        readings = as_measurements(self.replay.readings(stay))
        alone = Cohort(self.session.schema, Clock.ELAPSED, _stays([Scored("", stay, [])]), readings)
        risks = history(self.session, alone)
        columns = risks[risks.time >= since].columns()[1:]
        return list(map(Assessment, *(column.tolist() for column in columns)))

    def declare(self, stays: Table) -> None:
        """Take in a stays table, for the rows of this call and of later ones."""
        table = Reader(self.session.schema, IngestReport(), self.site).stays(stays, guess=False)
        assert table, "a table was given"
        with self.database.transaction():
            self._declare(table)

    def _declare(self, table: StayTable) -> None:
        facts: dict[int, list[Observation]] = {}
        if table.static is not None:
            schema, static = self.session.schema, table.static
            valid_measurements(static, static.time, schema, IngestReport(), check_spelling=True)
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
        report: IngestReport,
        evidence: Callable[[], Evidence],
    ) -> Scores:
        verdicts = [(number, step) for number, each in enumerate(scored) for step in each.steps]
        risks = Assessments.of(verdicts, self.session.outputs)
        return Scores(self.session, clock, _stays(scored), risks, report, evidence)

    def _evidence(self, scored: list[Scored]) -> Evidence:
        with self.database.transaction(writing=False):
            tallies = [self.replay.tallies(each.stay) for each in scored]
        return Evidence.of_tallies(tallies, self.session.schema)


def _stays(scored: list[Scored]) -> Stays:
    return Stays(
        np.array([patient for patient, *_ in scored], object),
        np.array([stay.name for _, stay, _ in scored], object),
        np.array([stay.start for _, stay, _ in scored], np.int64),
        np.full(len(scored), NEVER),
    )


def _as_stored(rows: Observations) -> list[Observation]:
    numbers, texts = rows.number.tolist(), rows.text.tolist()
    values = [
        number if number == number else text for number, text in zip(numbers, texts, strict=True)
    ]
    columns = rows.time, rows.stay, rows.name, rows.unit, rows.revision, rows.delay, rows.sent
    time, stay, name, *rest = (column.tolist() for column in columns)
    return list(map(Observation, time, stay, name, values, *rest))


def _by(keys: list[Key], rows: list[Observation]) -> dict[Key, list[Observation]]:
    grouped = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        grouped[key].append(row)
    return grouped
