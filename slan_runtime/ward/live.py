"""A ward that feeds keep up to date. Only the admitted get a risk, and each risk is recorded."""

from pathlib import Path
from typing import NamedTuple

from ..clock import NEVER, Clock
from ..facts import Facts
from ..ingest_report import IngestReport, LeftOut, Reason
from ..model_file.session import Session
from ..readers.feeds.message import Message
from ..rules.site import Site, SiteFile
from ..scores import Scores
from ..scoring.alerts import LEVELS, STATUSES
from ..store.audit_log import AuditEntry
from ..store.stays import StoredStay
from ..store.store import Store
from ..streaming.evidence import evidence_of
from ..streaming.stay_scorer import Checkpoint
from .census import Census
from .intake import Intake, PatientNews, StayNews
from .message_checks import check_and_measure, ignored_movements_and_features
from .replay import SHORT, Replay
from .stay_scores import ScoredStay, as_scores


class Receipt(NamedTuple):
    """What became of a message."""

    stays: list[StoredStay]
    """The open stays of the patients that it was about."""
    left_out: list[LeftOut]


class LiveWard:
    """Its methods run inside their caller's transaction, and `now` is milliseconds since 1970.

    None of them takes long. A stay that needs more work is pending; see `work_one_slice`.
    """

    def __init__(
        self, session: Session, path: Path | None, site: SiteFile, *, silent: bool
    ) -> None:
        self.session = session
        self.card = session.manifest.card
        self.site = Site.read(site)
        self.silent = silent
        self.store = Store(path)
        self.census = Census(self.store, self.site)
        self.replay = Replay(session, self.store)
        with self.store.transaction():
            self.store.audit_log.register_model(session.digest, self.card.task)

    def receive(self, message: Message, now: int) -> Receipt:
        """Store a message, and issue the risks that it changes."""
        facts = message.facts
        measurements, problems = check_and_measure(facts, self.session.schema, now)
        receipt = Receipt([], [*message.left_out, *problems])
        if not facts.clock and facts.identifiers():
            facts.clock = Clock.UTC
        intake = Intake(self.census, facts, measurements)
        for news in intake.take().values():
            for stay_news in news.stays:
                receipt.left_out.extend(self._take(stay_news, now))
            open_stays = [each.stay for each in news.stays if each.stay.is_open]
            receipt.stays.extend(open_stays[-1:])
            receipt.left_out.extend(self._strays(facts, news, has_open_stay=bool(open_stays)))
            stays = [each.stay for each in news.stays]
            receipt.left_out.extend(ignored_movements_and_features(facts, news.identifiers, stays))
        return receipt._replace(left_out=list(dict.fromkeys(receipt.left_out)))

    def is_pending(self, stay: StoredStay) -> bool:
        """Whether the stay is open, and the last risk that was issued for it is outdated."""
        return stay.is_open and not (stay.issued and self.replay.is_current(stay))

    def work_one_slice(self, stay: StoredStay, now: int) -> bool:
        """Do some of the work that the stay's steps need. Returns whether they are up to date."""
        if stay.is_open and not self.is_pending(stay):
            return True
        return self._score(StayNews(stay), now)

    def latest_stay(self, name: str) -> StoredStay | None:
        """The last stay that an admission began, of the patient with this identifier."""
        patient = self.census.find(name)
        if not patient or self.store.charts[patient].clock is not Clock.UTC:
            return None
        admitted = [stay for stay in self.store.stays.of_patient(patient) if stay.start != NEVER]
        return admitted[-1] if admitted else None

    def scores(self, stay: StoredStay) -> Scores:
        """All of a stay's steps. Nothing that is done with the result reads the store."""
        scored = ScoredStay(self.census.name(stay.chart), stay, self.replay.assessments(stay))
        steps = self.replay.steps(stay)
        schema = self.session.schema
        return as_scores(
            self.session, [scored], Clock.UTC, IngestReport(), lambda: evidence_of([steps], schema)
        )

    def _take(self, news: StayNews, now: int) -> list[LeftOut]:
        """Rescore a stay if need be, and return its new values that others overrule."""
        has_changed = news.observations and (news.patient_rows_added or news.needs_merging_afresh)
        if has_changed or self.is_pending(news.stay):
            self._score(news, now)
        if news.is_uncontested or news.stay.hour_zero is None:
            return []
        names = self.session.schema.names
        return [
            LeftOut(names[sensor], reason)
            for sensor, reason in self.replay.why_overruled(news).items()
        ]

    def _strays(self, facts: Facts, news: PatientNews, *, has_open_stay: bool) -> list[LeftOut]:
        """One patient's observations that fall in no stay."""
        if not news.strays:
            return []
        reason = Reason.OUTSIDE_STAY
        if not has_open_stay:
            charts = self.store.charts.numbered(next(iter(news.identifiers)).value)
            has_namesake = len({chart.owner for chart in charts}) > 1
            reason = Reason.OTHER_ISSUER if has_namesake else Reason.NOT_ADMITTED
        observations = (facts.observations[position][1] for position in news.strays)
        return [LeftOut(observation.name, reason) for observation in observations]

    def _score(self, news: StayNews, now: int) -> bool:
        checkpoint = self.replay.run(news, SHORT)
        if checkpoint and news.stay.is_open:
            self._issue(news.stay, checkpoint, now)
        return checkpoint is not None

    def _issue(self, stay: StoredStay, checkpoint: Checkpoint, now: int) -> None:
        shown = checkpoint.assessment(self.session, checkpoint.known_at)
        has_readings = checkpoint.last_series >= 0
        entry = AuditEntry(
            now,
            stay.start,
            stay.start + checkpoint.last_series if has_readings else None,
            stay.start + checkpoint.last_vital_sign if has_readings else None,
            shown.risks,
            STATUSES[shown.status],
            LEVELS[shown.level],
            shown.rule,
            shown.cautions,
            self.silent,
            self.session.digest,
            self.card.task,
        )
        before = self.store.audit_log.latest(stay)
        if not before or not _says_the_same(before, entry):
            self.store.audit_log.add(stay, entry)
        if not stay.issued:
            stay.issued = True
            self.store.stays.save(stay)


def _says_the_same(first: AuditEntry, second: AuditEntry) -> bool:
    """Compared as text, so that NaN equals NaN."""
    return first.time == second.time and repr(first._replace(at=second.at)) == repr(second)
