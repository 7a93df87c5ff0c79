"""What the server does, whichever way a request comes in."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable

import msgspec

from ..clock import HOUR
from ..errors import SlanError
from ..readers.feeds.message import Message
from ..reports.pages import patient_page
from ..rules.sensor_mapping import SensorMapper
from ..rules.values import UNKNOWN
from ..scores import Scores
from ..scoring.alerts import LEVELS
from ..store.database import StoreError
from ..store.store import Stay
from ..ward.live import LiveWard
from . import views
from .driver_cache import DriverCache
from .metrics import Metrics
from .store_worker import StoreWorker

log = logging.getLogger("slan")

_LISTED_TOGETHER = 25
"""A large ward is listed in parts, so that the feeds do not wait for the whole."""


class Unknown(SlanError):
    """There is no such patient."""


class Withheld(SlanError):
    """The server's mode does not allow this."""


class Service:
    def __init__(self, worker: StoreWorker, stale_after: float, *, demo: bool) -> None:
        """`stale_after` is in seconds."""
        self.worker, self.ward, self.demo, self._stale_after = (
            worker,
            worker.ward,
            demo,
            stale_after,
        )
        self.metrics = Metrics(self.ward.session.digest, lambda: worker.failing)
        self._mapper = SensorMapper(self.ward.site, self.ward.session.schema)
        self._mapper.require_known_targets(self.ward.session.schema)
        self._drivers = DriverCache(self._explained)
        self._looked = asyncio.Event()
        self._refused = self._logged = -math.inf

    def message(self) -> Message:
        return Message(self._mapper, self.ward.site, live=True)

    async def receive(self, feed: str, parse: Callable[[Message], None]) -> views.Accepted:
        """Returns once the message is on disk."""
        start, outcome, message = time.perf_counter(), "refused", self.message()
        try:
            if self.demo and feed != "demo":
                raise Withheld("A demo keeps nothing, and so takes no data.")
            parse(message)
            accepted = await self.worker.run(lambda ward, now: self._take(ward, message, now))
            outcome = "accepted"
        except StoreError as error:
            outcome = "failed"
            log.error("%s", error)
            raise
        except SlanError:
            if not self.demo:
                self._note_refusal(feed)
            raise
        finally:
            self.metrics.message(feed, outcome, time.perf_counter() - start)
        if accepted.left_out:
            self.metrics.left_out([own.reason == UNKNOWN for own in accepted.left_out])
        return accepted

    def _note_refusal(self, feed: str) -> None:
        """The reason may quote patient data, so only the sender gets it."""
        self._refused = time.monotonic()
        if self._refused - self._logged > 60:
            self._logged = self._refused
            log.warning(
                "Refused a message (%s); its sender has the reason. This is said once a minute.",
                feed,
            )

    def _take(self, ward: LiveWard, message: Message, now: int) -> views.Accepted:
        receipt = ward.receive(message, now)
        return views.Accepted(
            [
                views.Current(**views.current_fields(ward, *own, now, self._stale_after))
                for own in receipt.stays
            ],
            [views.LeftOut(*own) for own in receipt.left_out],
        )

    async def overview(self) -> views.Overview:
        ward, card = self.ward, self.ward.card
        patients = [name for name, _ in await self.worker.run(lambda ward, _: ward.admitted())]
        found: dict[str, views.Listed] = {}
        for first in range(0, len(patients), _LISTED_TOGETHER):
            part = patients[first : first + _LISTED_TOGETHER]
            found |= await self.worker.run(functools.partial(self._list, part))
        listed = list(found.values())
        self._drivers.fill_in(listed)
        self._looked.set()
        return views.Overview(
            sorted(listed, key=_urgency),
            card.task.describe(),
            {alert.name: alert.threshold for alert in card.calibration.alerts},
            self._stale_after,
            ward.silent,
            card.provenance.simulated,
            self.demo,
            self.worker.failing,
            time.monotonic() - self._refused < self._stale_after,
            ward.session.digest,
        )

    def _list(self, patients: list[str], ward: LiveWard, now: int) -> dict[str, views.Listed]:
        """Each is looked up again, having perhaps been merged, discharged or erased meanwhile."""
        listed = {}
        for patient, stay in filter(None, map(ward.latest_stay, patients)):
            if not ward.is_admitted(stay):
                continue
            own = views.Listed(**views.current_fields(ward, patient, stay, now, self._stale_after))
            if own.risk is not None:
                lead = ward.card.task.lead_of(list(own.risks.values()))
                steps = ward.replay.steps(stay, most=views.TREND_STEPS)
                own.trend = [
                    (round(step.time / HOUR, 2), round(step.risks[lead], 4))
                    for step in steps
                    if not math.isnan(step.risks[lead])
                ]
            listed[patient] = own
        return listed

    async def patient(self, patient: str) -> views.Detailed:
        """The patient's latest stay, whether or not it has ended."""

        def look(ward: LiveWard, now: int) -> tuple[views.Detailed, Scores | None]:
            name, stay = self._stay(patient, ward, now)
            fields = views.current_fields(ward, name, stay, now, self._stale_after)
            own = views.Detailed(
                **fields, model=ward.session.digest, simulated=ward.card.provenance.simulated
            )
            if ward.silent:
                return own, None
            steps = ward.replay.steps(stay)
            own.history = [views.step(ward.card.task, stay.since, step) for step in steps]
            return own, ward.so_far(name, stay) if steps else None

        detailed, scores = await self.worker.run(look)
        drivers = await asyncio.to_thread(scores.strongest, 0) if scores else []
        detailed.drivers = msgspec.convert(drivers, list[views.Driver])
        return detailed

    async def report(self, patient: str) -> str:
        self._require_voice()

        def look(ward: LiveWard, now: int) -> tuple[Scores, dict]:
            name, stay = self._stay(patient, ward, now)
            return ward.so_far(name, stay), views.current_fields(
                ward, name, stay, now, self._stale_after
            )

        scores, now = await self.worker.run(look)
        age = now.get("age_seconds")
        warnings = {
            "SIMULATED: this patient is made up.": self.demo,
            "This stay has ended.": now["status"] == "discharged",
            f"STALE: the newest reading is {(age or 0) / 60:,.0f} minutes old.": age is not None
            and now["stale"],
        }
        shown = [text for text, applies in warnings.items() if applies]
        return await asyncio.to_thread(patient_page, scores, shown)

    async def audit(self, patient: str, skip: int, most: int) -> list[views.Issued]:
        self._require_voice()

        def look(ward: LiveWard, _: int) -> list[views.Issued]:
            if not (chart := ward.open_chart(patient)):
                raise Unknown("There is no such patient.")
            return [views.issued(issue) for issue in ward.trail.of_chart(chart[0], skip, most)]

        return await self.worker.run(look)

    async def keep_up(self) -> None:
        """Rescore what is pending. While the page is open, renew its drivers, oldest first."""
        while True:
            with contextlib.suppress(StoreError):  # which the page and the health check show
                for patient in await self.worker.run(_pending):
                    with contextlib.suppress(Unknown):
                        await self.worker.run(functools.partial(self._stay, patient))
                await self._drivers.renew(seconds=2)
            await self._looked.wait()
            self._looked.clear()

    async def _explained(self, patient: str) -> views.Detailed | None:
        with contextlib.suppress(Unknown):  # erased meanwhile
            return await self.patient(patient)
        return None

    def _stay(self, patient: str, ward: LiveWard, now: int) -> tuple[str, Stay]:
        if not (found := ward.latest_stay(patient)):
            raise Unknown("No patient with this identifier has been admitted.")
        ward.refresh(found[1], now)
        return found

    def _require_voice(self) -> None:
        if self.ward.silent:
            raise Withheld("The server runs with --silent, and shows no risk.")


def _urgency(listed: views.Listed) -> tuple[bool, bool, float, str]:
    """A rule may make an alert high at a low risk, so the alert comes before the risk."""
    return listed.alert != LEVELS[-1], listed.risk is not None, -(listed.risk or 0), listed.patient


def _pending(ward: LiveWard, _: int) -> list[str]:
    return [patient for patient, stay in ward.admitted() if ward.is_pending(stay)]
