"""Who is in the store and which stays they have had: the rules, applied to the stored facts."""

import dataclasses
from collections.abc import Iterable

import msgspec

from ..clock import NEVER, common_clock
from ..errors import SlanError
from ..facts import Identifier
from ..ingest_report import listing
from ..rules import stays
from ..rules.admissions import admitted_stays
from ..rules.identity import Patients, display_names, most_specific
from ..rules.site import Site
from ..store.charts import Chart
from ..store.observations import Extent
from ..store.stays import StoredStay
from ..store.store import Store


class Census:
    """Its methods run inside their caller's transaction. `owner` is a patient's main chart."""

    def __init__(self, store: Store, site: Site | None) -> None:
        """A `site` becomes the store's own. With None, the one that it has goes on."""
        self.store = store
        with store.transaction(writing=False):
            stored_site = store.site()
            is_outdated = store.stays_outdated()
        self.site = site or stored_site or Site()
        self.site_changed = stored_site not in (None, self.site)
        if is_outdated or (site and site != stored_site):
            with store.transaction():
                self._work_out_everyone()
                store.mark_stays_current(site or stored_site)

    def find(self, name: str) -> int | None:
        """The patient with this number, or with this whole identifier where several have it."""
        number = name.partition("^^^")[0]
        charts = self.store.charts.numbered(name)
        if not charts and number != name:
            charts = [c for c in self.store.charts.numbered(number) if str(c.identifier) == name]
        owners = {chart.owner for chart in charts}
        if len(owners) > 1:
            owners = self._likeliest(owners, number)
        if len(owners) > 1:
            names = listing(str(self._identifier(owner)) for owner in owners)
            raise SlanError(f"Several patients have the number {name}; name one of: {names}.")
        return next(iter(owners), None)

    def name(self, owner: int) -> str:
        """The patient's number, or whole identifier if another who has had a stay shares it."""
        number, is_shared = self.store.charts.number_and_namesakes(owner)
        if not is_shared:
            return number
        namesakes = [
            chart.id
            for chart in self.store.charts.numbered(number)
            if chart.id == chart.owner != owner and self.store.stays.of_patient(chart.id)
        ]
        return display_names(list(map(self._identifier, [owner, *namesakes])))[
            self._identifier(owner)
        ]

    def regroup(self, chart: int, must_be_unambiguous: Iterable[Identifier] = ()) -> set[int]:
        """Work out anew which of the charts around this one are one patient.

        Returns the patients that have changed.
        """
        charts = self.store.charts.connected_to(chart)
        by_identifier = {each.identifier: each for each in charts}
        admitted = sorted(
            (each.admission_order, each.identifier) for each in charts if each.admission_order
        )
        merges = [stored.merge for stored in self.store.charts.merges_among(charts)]
        patients = Patients(by_identifier, [each for _, each in admitted], merges, self.site)
        for identifier in by_identifier.keys() & set(must_be_unambiguous):
            patients.require_unambiguous(identifier)

        changed = set()
        for each in charts:
            principal = by_identifier[patients.patient(each.identifier)]
            if principal.id != each.owner:
                self._join(each, principal)
                changed |= {each.owner, principal.id}
        for owner in changed:
            self.outdate(owner)
        return changed

    def outdate(self, owner: int) -> None:
        """Mark the patient's cached steps as outdated, so that they are replayed."""
        for stay in self.store.stays.of_patient(owner):
            stay.model = None
            self.store.stays.save(stay)

    def work_out_stays(self, owner: int) -> list[StoredStay]:
        """Make the stored stays those that the facts give. One that is the same keeps its cache."""
        stored = {_key(stay): stay for stay in self.store.stays.of_patient(owner)}
        demographics = self.store.movements.demographics(owner)
        for stay in self._stays_by_rule(owner):
            features = msgspec.msgpack.encode(stays.features_of(stay, demographics, self.site))
            before = stored.pop(_key(stay), None) or StoredStay("", chart=owner)
            after = dataclasses.replace(before, **vars(stay), features=features)
            if (after.until, after.features) != (before.until, before.features):
                after.model = None
            if after != before:
                self.store.stays.save(after)
        for stay in stored.values():
            self.store.stays.remove(stay)
        return self.store.stays.of_patient(owner)

    def extent(self, stay: StoredStay) -> Extent:
        """The times of the stay's first and last observations, and their number."""
        by_visit = self.store.observations.extents(stay.chart, stay.since, stay.until)
        parts = [extent for visit, extent in by_visit.items() if stay.answers_to(visit)]
        firsts, lasts, totals = zip(*parts or [Extent(None, None, 0)], strict=True)
        return Extent(min(firsts), max(lasts), sum(totals))

    def _stays_by_rule(self, owner: int) -> list[stays.Stay]:
        charts = self.store.charts.of_patient(owner)
        if not charts:  # The chart is now part of another patient.
            return []
        movements = self.store.movements.of_patient(owner)
        number = self.store.charts[owner].identifier.value
        found = admitted_stays(number, movements, self.site)
        if any(chart.from_files for chart in charts):
            for period in stays.unadmitted_periods(movements, list(found)):
                if charts[0].closed and not period.discharged:
                    continue  # Rows after its discharge go to a new chart.
                span = owner, period.since, period.until
                visits = self.store.observations.extents(*span) | self.store.untimed.extents(*span)
                found += stays.implied_stays(period, visits.keys())
        return found

    def _work_out_everyone(self) -> None:
        owners = {chart.id for chart in self.store.charts.all_owners()}
        for chart in self.store.charts.all_owners():
            if not chart.closed:
                owners |= self.regroup(chart.id)
        for owner in owners:
            self.work_out_stays(owner)

    def _join(self, chart: Chart, owner: Chart) -> None:
        what = f"The stored and the new times of patient {owner.identifier.value}"
        clock = common_clock(what, self.store.charts[owner.id].clock, chart.clock)
        self.store.charts.set_owner(chart.id, owner.id)
        if clock:
            self.store.charts.set_clock(owner.id, clock)

    def _identifier(self, owner: int) -> Identifier:
        number = self.store.charts[owner].identifier.value
        identifiers = (chart.identifier for chart in self.store.charts.of_patient(owner))
        return most_specific(each for each in identifiers if each.value == number)

    def _likeliest(self, owners: set[int], number: str) -> set[int]:
        """Of patients who share a number: the one shown under it, or else those in a stay now."""

        def rank(owner: int) -> tuple[bool, ...]:
            its_stays = self.store.stays.of_patient(owner)
            is_shown_under_it = bool(its_stays) and self.name(owner) == number
            return (
                is_shown_under_it,
                any(stay.until == NEVER for stay in its_stays),
                bool(its_stays),
            )

        best = max(map(rank, owners))
        return {owner for owner in owners if rank(owner) == best}


def _key(stay: stays.Stay) -> tuple[int, bool, bool, str]:
    """What stays the same about a stay for as long as it holds the same observations."""
    return stay.since, bool(stay.admitted), bool(stay.by_name), stay.name if stay.by_name else ""
