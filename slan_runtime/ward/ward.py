"""Scoring that continues each patient from earlier calls."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from ..clock import NEVER, Clock
from ..gc_pause import gc_paused
from ..ingest_report import IngestReport
from ..model_file.session import Session
from ..records.call import Call, read_call
from ..records.reader import Table, Tables
from ..rules.site import Site, SiteFile
from ..scores import Scores
from ..scoring.assessments import Assessment, assess_every_step
from ..scoring.evidence import Evidence
from ..store.stays import StoredStay
from ..store.store import Store
from ..streaming.evidence import evidence_of
from ..streaming.stay_scorer import Checkpoint
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements
from ..timeline.steps import step_start
from . import administration
from .census import Census
from .intake import Intake, StayNews
from .replay import SHORT, WHOLE, Replay, Slice
from .stay_scores import ScoredStay, as_scores, as_stays


@dataclass
class _Touched:
    """A stay that got observations in this call. Times are on the chart's clock."""

    stay: StoredStay
    checkpoint: Checkpoint | None = None
    first_time: int = NEVER
    first_known: int = NEVER


class Ward:
    """A store and a model. A call's rows are on disk before it returns a risk."""

    def __init__(self, session: Session, path: Path | None, site: SiteFile = None) -> None:
        self.session = session
        self.site = Site.read(site)
        self.store = Store(path)
        self._is_durable = path is not None
        self._census = Census(self.store, self.site if self.site.shapes_stays else None)
        self._replay = Replay(session, self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def score(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        patient: str | None = None,
        last: bool = False,
    ) -> pd.DataFrame:
        """Store `data`, and give the scores of each stay from its earliest row in `data` on.

        >>> import pandas as pd, slan_runtime
        >>> rows = pd.DataFrame({"patient": "007", "time": [1, 2, 3], "HR": [96, 110, 131]})
        >>> with slan_runtime.load("physionet2012").ward(None) as ward:
        ...     _ = ward.score(rows[1:])
        ...     ward.score(rows[:1])["hours"].tolist()  # A late row changes the later steps too.
        [1.0, 2.0, 3.0]
        """
        return self.run(data, stays=stays, patient=patient).warned().table(last=last)

    def patients(self) -> list[administration.ListedStay]:
        """List every stay in the store."""
        return administration.list_stays(self._census)

    def discharge(self, patient: str) -> None:
        """End the patient's stay just after its last row. Later rows start a new one.

        >>> import pandas as pd, slan_runtime
        >>> with slan_runtime.load("physionet2012").ward(None) as ward:
        ...     _ = ward.score(pd.DataFrame({"patient": "007", "time": [1], "HR": [96]}))
        ...     ward.discharge("007")
        ...     [stay.discharged for stay in ward.patients()]
        [True]
        """
        administration.discharge(self._census, patient)

    def erase(self, patient: str) -> None:
        """Remove every trace of the patient from the store.

        >>> import pandas as pd, slan_runtime
        >>> with slan_runtime.load("physionet2012").ward(None) as ward:
        ...     _ = ward.score(pd.DataFrame({"patient": "007", "time": [1], "HR": [96]}))
        ...     ward.erase("007")
        ...     ward.patients()
        []
        """
        administration.erase(self._census, patient)

    def declare(self, stays: Table) -> None:
        """Take in a stays table, for the rows of later calls."""
        self.run([], stays=stays)

    @gc_paused()  # It would walk a large call's millions of rows again and again.
    def run(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        patient: str | None = None,
        line_by_line: bool = False,
    ) -> Scores:
        """Store and score once, for callers that want several views of the result.

        With `line_by_line`, each line of a table counts as having arrived after the one above it.
        """
        report = IngestReport()
        call = read_call(
            data,
            self.session.schema,
            report,
            self.site,
            stays=stays,
            patient=patient,
            needs_patient=self._is_durable,
            line_by_line=line_by_line,
            patient_of_stay=self._patient_of_stay,
        )
        # A server's feeds must not wait for a large call, so there it is stored in parts.
        in_parts = len(call) > SHORT.observations and self.store.audit_log.has_been_served()
        with contextlib.nullcontext() if in_parts else self.store.transaction():
            touched, strays = self._take(call, SHORT if in_parts else WHOLE)
            scored = [self._scored(each, SHORT if in_parts else WHOLE) for each in touched]
        call.account_for(strays, self.session.schema, report)
        clock = call.facts.clock or Clock.ELAPSED
        return as_scores(self.session, scored, clock, report, lambda: self._evidence(scored))

    def _take(self, call: Call, most: Slice) -> tuple[list[_Touched], list[int]]:
        """Store the call. Returns the stays that it touches, and its rows that are in none."""
        touched: dict[int | None, _Touched] = {}
        strays = []
        arrival = self._begin(call, most)
        for first in range(0, max(len(call), 1), most.observations):
            part = call.part(first, first + most.observations)
            with self.store.transaction():
                for patient_news in self._intake(part, arrival).take().values():
                    strays += [first + position for position in patient_news.strays]
                    for news in patient_news.stays:
                        if news.observations:
                            self._run(
                                news, touched.setdefault(news.stay.id, _Touched(news.stay)), most
                            )
            self.store.database.let_others_write()
        return list(touched.values()), strays

    def _begin(self, call: Call, most: Slice) -> int:
        """Returns the call's arrival. A call in parts is tried first, to be refused whole."""
        with self.store.transaction():
            arrival = self.store.next_arrival()
            if len(call) > most.observations:
                with self.store.database.savepoint(keep=False):
                    self._intake(call.sample(), arrival).take()
            return arrival

    def _intake(self, call: Call, arrival: int) -> Intake:
        return Intake(
            self._census,
            call.facts,
            call.measurements,
            from_files=True,
            has_messages=call.has_messages,
            arrival=arrival,
        )

    def _run(self, news: StayNews, touched: _Touched, most: Slice) -> None:
        if news.stay.issued:  # A server must issue this stay's risk anew.
            news.stay.issued = False
            self.store.stays.save(news.stay)
        touched.stay = news.stay
        touched.checkpoint = self._replay.run(news, most)
        times = [each.time for each in news.observations]
        touched.first_time = min(touched.first_time, *times)
        known = [each.time + each.delay for each in news.observations]
        touched.first_known = min(touched.first_known, *known)

    def _scored(self, touched: _Touched, most: Slice) -> ScoredStay:
        while touched.checkpoint is None:
            self.store.database.let_others_write()
            with self.store.transaction():
                stay = self.store.stays.with_id(touched.stay.id)
                if stay is None:  # It was merged or erased between two parts.
                    return ScoredStay(self._census.name(touched.stay.chart), touched.stay, [])
                touched.stay = stay
                touched.checkpoint = self._replay.run(StayNews(stay), most)
        with self.store.transaction(writing=False):
            name = self._census.name(touched.stay.chart)
            return ScoredStay(name, touched.stay, self._changed_steps(touched, touched.checkpoint))

    def _changed_steps(self, touched: _Touched, now: Checkpoint) -> list[Assessment]:
        """The stay's steps from the first in which one of the call's rows was known."""
        stay = touched.stay
        hour_zero = stay.hour_zero or 0
        if now.last_available < 0:
            steps = self._replay.assessments(stay, since=touched.first_time - hour_zero)
            return steps or self._replay.assessments(stay, most=1)
        # The cached steps hold late results where they were drawn, and so before they were known.
        resolution = self.session.resolution
        since = step_start(min(touched.first_known - hour_zero, now.known_at), resolution)
        if since == step_start(now.known_at, resolution):
            return [now.assessment(self.session, now.known_at)]
        measurements = Measurements.of(list(self._replay.measurements(stay)))
        alone = as_stays([ScoredStay("", stay, [])])
        as_known = assess_every_step(
            self.session, Cohort(self.session.schema, Clock.ELAPSED, alone, measurements)
        )
        return as_known[as_known.time >= since].as_list()

    def _evidence(self, scored: list[ScoredStay]) -> Evidence:
        with self.store.transaction(writing=False):
            steps = [self._replay.steps(each.stay) for each in scored]
        return evidence_of(steps, self.session.schema)

    def _patient_of_stay(self, stay: str) -> str | None:
        with self.store.transaction(writing=False):
            numbers = self.store.movements.numbers_listed_with(stay)
        return numbers[0] if len(numbers) == 1 else None
