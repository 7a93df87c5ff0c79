"""Movements and merges in the store, and the stays that follow from them."""

from ..clock import NEVER
from ..readers.feeds.message import Message
from ..readers.tables.observations import Observation
from ..rules.site import Site
from ..rules.stays import admissions, require_one_authority
from ..store.store import Stay, Store


def take_events(store: Store, message: Message, site: Site) -> set[int]:
    """Store the message's merges and events. Returns the charts whose stays may have changed."""
    changed = set[int]()
    for replaced, remaining in message.merges:
        old, new = (store.chart(patient, message.clock) for patient in (replaced, remaining))
        if old != new:
            store.merge(old, new)
            changed = changed - {old} | {new}
    for patient, event in message.events:
        chart = store.chart(patient, message.clock)
        if store.add_event(chart, event):
            changed.add(chart)
    for chart in changed:
        settle(store, chart, site)
    return changed


def settle(store: Store, chart: int, site: Site) -> None:
    """Make the chart's stays those of the census. One that is as it was keeps its cache."""
    require_one_authority(events := store.events(chart))
    stored, derived = store.stays(chart), admissions(store.patient_in(chart), events, site)
    kept = {stay.since: stay for stay in stored if stay.place is not None}
    for admission in derived:
        stay = kept.pop(admission.start, None) or Stay(
            None, chart, "", False, admission.start, declared=True
        )
        if stay.until != admission.end:
            stay.model = None
        stay.name, stay.place = admission.name, admission.place
        stay.until, stay.discharged = admission.end, admission.end != NEVER
        facts = [
            Observation(NEVER, "", name, value, "", 0, 0) for name, value in admission.facts.items()
        ]
        store.add_facts(store.save(stay), facts, declared=True, only=True)
    overlapping = (s for s in stored if s.place is None and derived and s.until > derived[0].start)
    for stay in (*kept.values(), *overlapping):
        store.remove(stay)
