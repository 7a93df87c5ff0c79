"""What the server does, whichever way a request comes in."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator

import msgspec

from ..clock import HOUR
from ..errors import SlanError
from ..ingest_report import Reason
from ..readers.feeds.message import Message
from ..reports.pages import patient_page
from ..rules.sensor_mapping import SensorMapper
from ..rules.site_checks import require_known_targets
from ..scores import Scores
from ..scoring.alerts import LEVELS, Level
from ..store.database import StoreError
from ..store.stays import StoredStay
from ..ward.live import LiveWard
from ..ward.message_checks import FromTheFuture
from . import views
from .driver_cache import DriverCache
from .metrics import Feed, Metrics, Outcome
from .store_worker import StoreWorker
from .views import Availability

log = logging.getLogger("slan")

_LISTED_TOGETHER = 25
"""A large ward is listed in parts, so that the feeds do not wait for the whole."""
_REFUSALS_OF_A_WRONG_CLOCK = 3
"""After this many messages in a row from the future, it may be the server's clock that is wrong."""


class UnknownPatient(SlanError):
    """There is no such patient."""


class Withheld(SlanError):
    """The server's mode does not allow this."""


class Service:
    """Takes messages and answers questions. Its jobs for the store go to the `worker`."""

    def __init__(self, worker: StoreWorker, stale_after: float, *, demo: bool) -> None:
        """`stale_after` is in seconds."""
        self.worker = worker
        self.ward = worker.ward
        self.demo = demo
        self.metrics = Metrics(self.ward.session.digest, lambda: worker.failing)
        require_known_targets(self.ward.site, self.ward.session.schema)
        self._stale_after = stale_after
        self._mapper = SensorMapper(self.ward.site, self.ward.session.schema)
        self._drivers = DriverCache(self._explained)
        self._page_opened = asyncio.Event()
        self._last_refusal = -math.inf
        self._last_logged = -math.inf
        self._future_refusals = 0

    async def receive(self, feed: Feed, parse: Callable[[Message], None]) -> views.Accepted:
        """Take the message that `parse` fills in. Returns once it is on disk and scored."""
        start = time.perf_counter()
        with self.counting_refusal(feed):
            if self.demo and feed is not Feed.DEMO:
                raise Withheld("A demo keeps nothing, and so takes no data.")
            message = Message(self._mapper, live=True)
            parse(message)
            accepted = await self.worker.run(functools.partial(self._take, message))
        self.metrics.message(feed, Outcome.ACCEPTED, time.perf_counter() - start)
        if message.facts.observations:
            self._future_refusals = 0
        for position, current in enumerate(accepted.patients):
            if current.status == Availability.PENDING:
                # The message is safe, whatever becomes of the patient meanwhile.
                with contextlib.suppress(SlanError):
                    accepted.patients[position] = await self._caught_up(current.patient)
        return accepted

    @contextlib.contextmanager
    def counting_refusal(self, feed: Feed) -> Iterator[None]:
        """A block of work on a message, whose failure the metrics, the log and the page show."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            store_failed = isinstance(error, StoreError)
            if store_failed:
                log.error("%s", error)
            elif isinstance(error, SlanError) and not self.demo:
                self._note_refusal(feed, error)
            outcome = Outcome.FAILED if store_failed else Outcome.REFUSED
            self.metrics.message(feed, outcome, time.perf_counter() - start)
            raise

    async def problem(self) -> str:
        """Why the server cannot do its work, if it cannot."""
        with contextlib.suppress(StoreError):
            await self.worker.run(lambda *_: None)
        if self.worker.failing:
            return "The store fails."
        if self._future_refusals >= _REFUSALS_OF_A_WRONG_CLOCK:
            return "The latest messages all came from the future; check the server's clock."
        return ""

    async def overview(self) -> views.Overview:
        """Every admitted patient, the most urgent first."""
        stays = await self.worker.run(lambda ward, _: ward.store.stays.on_ward())
        listed = []
        for first in range(0, len(stays), _LISTED_TOGETHER):
            part = stays[first : first + _LISTED_TOGETHER]
            listed += await self.worker.run(functools.partial(self._list, part))
        listed = list({each.patient: each for each in listed}.values())
        self._drivers.fill_in(listed)
        self._page_opened.set()
        card = self.ward.card
        return views.Overview(
            patients=sorted(listed, key=_urgency),
            outcome=card.task.describe(),
            thresholds={alert.name: alert.threshold for alert in card.calibration.alerts},
            stale_after_seconds=self._stale_after,
            silent=self.ward.silent,
            simulated=card.provenance.simulated,
            demo=self.demo,
            store_failing=self.worker.failing,
            refusing=time.monotonic() - self._last_refusal < self._stale_after,
            model=self.ward.session.digest,
        )

    async def patient(self, name: str) -> views.Detailed:
        """The patient's latest stay, whether or not it has ended."""

        def look(ward: LiveWard, now: int) -> tuple[views.Detailed, Scores | None]:
            stay = _latest_stay(ward, name)
            detailed = views.Detailed(
                **views.current_fields(ward, stay, now, self._stale_after),
                model=ward.session.digest,
                simulated=ward.card.provenance.simulated,
            )
            steps = [] if ward.silent else ward.replay.assessments(stay)
            detailed.history = [views.step(ward.card.task, stay.since, step) for step in steps]
            return detailed, ward.scores(stay) if steps else None

        await self._caught_up(name)
        detailed, scores = await self.worker.run(look)
        drivers = await asyncio.to_thread(scores.strongest, 0) if scores else []
        detailed.drivers = msgspec.convert(drivers, list[views.Driver])
        return detailed

    async def report(self, name: str) -> str:
        """The HTML page of the patient's latest stay."""
        self._refuse_if_silent()
        current = await self._caught_up(name)
        scores = await self.worker.run(lambda ward, _: ward.scores(_latest_stay(ward, name)))
        warnings = []
        if self.demo:
            warnings.append("SIMULATED: this patient is made up.")
        if current.status == Availability.DISCHARGED:
            warnings.append("This stay has ended.")
        if current.stale and current.age_seconds is not None:
            minutes = current.age_seconds / 60
            warnings.append(f"STALE: the newest reading is {minutes:,.0f} minutes old.")
        return await asyncio.to_thread(patient_page, scores, warnings)

    async def audit(self, name: str, skip: int, most: int) -> list[views.Issued]:
        """The risks that were issued for the patient, oldest first."""
        self._refuse_if_silent()

        def look(ward: LiveWard, _: int) -> list[views.Issued]:
            patient = ward.census.find(name)
            if not patient:
                raise UnknownPatient("There is no such patient.")
            return list(map(views.issued, ward.store.audit_log.of_patient(patient, skip, most)))

        return await self.worker.run(look)

    async def keep_up(self) -> None:
        """Rescore what is pending. While the page is open, renew its drivers, oldest first."""
        while True:
            with contextlib.suppress(StoreError):  # which the page and the health check show
                for name in await self.worker.run(_pending):
                    with contextlib.suppress(SlanError):
                        await self._caught_up(name)
                await self._drivers.renew(seconds=2)
            await self._page_opened.wait()
            self._page_opened.clear()

    def _take(self, message: Message, ward: LiveWard, now: int) -> views.Accepted:
        receipt = ward.receive(message, now)
        if receipt.left_out:
            unknown = sum(each.reason is Reason.UNKNOWN_NAME for each in receipt.left_out)
            self.metrics.left_out(unknown, unusable=len(receipt.left_out) - unknown)
        return views.Accepted(
            [self._current(ward, stay, now) for stay in receipt.stays],
            [views.LeftOut(each.name, each.explanation()) for each in receipt.left_out],
        )

    async def _caught_up(self, name: str) -> views.Current:
        """Bring the patient's latest stay up to date, in short jobs that hold up no one."""

        def work(ward: LiveWard, now: int) -> views.Current | None:
            stay = _latest_stay(ward, name)
            return self._current(ward, stay, now) if ward.work_one_slice(stay, now) else None

        while (current := await self.worker.run(work)) is None:
            pass
        return current

    def _current(self, ward: LiveWard, stay: StoredStay, now: int) -> views.Current:
        return views.Current(**views.current_fields(ward, stay, now, self._stale_after))

    def _list(self, stays: list[StoredStay], ward: LiveWard, now: int) -> list[views.Listed]:
        """Each is looked up again, having perhaps been merged, discharged or erased meanwhile."""
        found = []
        for stay in (ward.store.stays.with_id(earlier.id) for earlier in stays):
            if not stay or not stay.is_open:
                continue
            listed = views.Listed(**views.current_fields(ward, stay, now, self._stale_after))
            if listed.risk is not None:
                lead = ward.card.task.lead_of(list(listed.risks.values()))
                listed.trend = [
                    (round(step.time / HOUR, 2), round(step.risks[lead], 4))
                    for step in ward.replay.assessments(stay, most=views.TREND_STEPS)
                    if not math.isnan(step.risks[lead])
                ]
            found.append(listed)
        return found

    async def _explained(self, name: str) -> views.Detailed | None:
        with contextlib.suppress(SlanError):  # It was erased meanwhile, for instance.
            return await self.patient(name)
        return None

    def _note_refusal(self, feed: Feed, error: SlanError) -> None:
        """The reason may quote patient data, so only the sender gets it."""
        self._future_refusals += isinstance(error, FromTheFuture)
        self._last_refusal = time.monotonic()
        if self._last_refusal - self._last_logged > 60:
            self._last_logged = self._last_refusal
            log.warning(
                "Refused a message (%s); its sender has the reason. This is said once a minute.",
                feed,
            )

    def _refuse_if_silent(self) -> None:
        if self.ward.silent:
            raise Withheld("The server runs with --silent, and shows no risk.")


def _latest_stay(ward: LiveWard, name: str) -> StoredStay:
    stay = ward.latest_stay(name)
    if not stay:
        raise UnknownPatient("No patient with this identifier has been admitted.")
    return stay


def _urgency(listed: views.Listed) -> tuple[bool, bool, float, str]:
    """A rule may make an alert high at a low risk, so the alert comes before the risk."""
    is_high = listed.alert == LEVELS[Level.HIGH]
    return not is_high, listed.risk is not None, -(listed.risk or 0), listed.patient


def _pending(ward: LiveWard, _: int) -> list[str]:
    pending = filter(ward.is_pending, ward.store.stays.on_ward())
    return [ward.census.name(stay.chart) for stay in pending]
