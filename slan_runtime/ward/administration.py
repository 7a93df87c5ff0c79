"""What a person does to a store by hand: listing, discharging, unmerging and erasing patients."""

from typing import NamedTuple

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..facts import Move, Movement
from ..ingest_report import listing
from ..rules.identity import standing_merges
from ..store.charts import Chart
from .census import Census

_ERASED_AT_ONCE = 2000


class ListedStay(NamedTuple):
    """A stay, with the times of its first and last observations and their number."""

    patient: str
    stay: str
    clock: Clock
    first: int | None
    last: int | None
    rows: int
    discharged: bool


def list_stays(census: Census) -> list[ListedStay]:
    """Every stay in the store, by patient."""
    store = census.store
    with store.transaction(writing=False):
        return [
            ListedStay(
                census.name(chart.id),
                stay.name,
                chart.clock or Clock.ELAPSED,
                *census.extent(stay),
                bool(stay.discharged),
            )
            for chart in store.charts.all_owners()
            for stay in store.stays.of_patient(chart.id)
        ]


def discharge(census: Census, name: str, at: tuple[int, Clock] | None = None) -> None:
    """End the patient's stay at a time, or else just after its last row. Its rows are kept."""
    store = census.store
    with store.transaction():
        patient = census.find(name)
        its_stays = store.stays.of_patient(patient) if patient else []
        going_on = [stay for stay in its_stays if not stay.discharged]
        if not patient or not going_on:
            raise SlanError(
                f"{store.database.name} has no admitted patient {name}; see `slan patients`."
            )
        clock = store.charts[patient].clock or Clock.ELAPSED
        earliest = max(stay.since for stay in going_on) + 1
        if at:
            end, stated_clock = at
            clock.shared_with(stated_clock, f"The discharge and the rows of {name}")
            earliest = min(stay.since for stay in going_on) + 1
        else:
            lasts = (census.extent(stay).last for stay in going_on)
            end = max((last + 1 for last in lasts if last is not None), default=-NEVER)
        store.movements.add(patient, Movement(Move.DISCHARGE, max(end, earliest)))
        if clock is Clock.ELAPSED:
            store.charts.close(patient)
        census.work_out_stays(patient)


def unmerge(census: Census, name: str) -> tuple[str, str]:
    """Undo the merge that replaced this identifier, or else the patient's only merge.

    Each of the two patients gets back what came under their identifier. Returns their names.
    """
    store = census.store
    with store.transaction():
        patient = census.find(name)
        charts = store.charts.connected_to(patient) if patient else []
        its_charts = {chart.identifier: chart for chart in charts if chart.owner == patient}
        stored = store.charts.merges_among(charts)
        merges = standing_merges(each.merge for each in stored if each.merge.replaced in its_charts)
        named = [each for each in merges if name in (each.replaced.value, str(each.replaced))]
        chosen = named or merges
        if not chosen:
            raise SlanError(f"{store.database.name} has no merge of a patient {name}.")
        if len(chosen) > 1 and not named:
            replaced = listing(merge.replaced for merge in merges)
            raise SlanError(f"Several were merged into {name}; name the one to undo: {replaced}.")
        if any(each.mixed and each.merge in chosen for each in stored):
            raise SlanError(
                f"{name} was merged by slan 0.1, which did not keep whose each row was. Erase the "
                "patient, and send both patients' messages again."
            )
        for merge in chosen:
            old = its_charts[merge.replaced].id
            new = its_charts[merge.remaining].id
            store.charts.add_merge(old, new, merge._replace(recorded=0, undo=True))
        for changed in census.regroup(old):
            census.work_out_stays(changed)
        return census.name(store.charts[old].owner), census.name(store.charts[new].owner)


def erase(census: Census, name: str) -> None:
    """Remove every trace of the patient from the file, in steps between which others can write."""
    store = census.store
    with store.transaction():
        closed = [chart for chart in store.charts.numbered(name, closed_too=True) if chart.closed]
        patients = {census.find(name) or 0, *(chart.owner for chart in closed)} - {0}
        if not patients:
            raise SlanError(f"{store.database.name} has no patient {name}; see `slan patients`.")
        charts = [chart for patient in patients for chart in store.charts.of_patient(patient)]
        for patient in patients:  # From here on, the patient is not scored.
            store.movements.delete(patient)
            for stay in store.stays.of_patient(patient):
                store.stays.remove(stay)
    for chart in charts:
        while _erase_some(census, chart):
            store.database.let_others_write()
    with store.transaction():
        for patient in patients:
            store.charts.delete(patient)
    if not store.database.empty_log():
        raise SlanError(
            f"{name} is out of {store.database.name}, but stays in its -wal file for as long as "
            "another program is reading; close that, and then every user of the store."
        )


def _erase_some(census: Census, chart: Chart) -> bool:
    """Returns whether much may be left."""
    store = census.store
    with store.transaction():
        has_rows = store.observations.delete_some(chart.id, _ERASED_AT_ONCE)
        return has_rows or store.audit_log.delete_some(chart.id, _ERASED_AT_ONCE)
