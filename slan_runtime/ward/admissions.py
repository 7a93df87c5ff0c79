"""Which stored stay a new row belongs to, and what a stays table changes."""

from collections.abc import Sequence

from ..clock import NEVER
from ..errors import SlanError
from ..readers.tables.observations import Observation
from ..store.store import Stay, Store


def declare(store: Store, stay: Stay, explicit_name: bool) -> Stay:
    """Put a stays table's stay in the place of those that it describes or overlaps."""
    for old in store.stays(stay.chart):
        if old.by_name and stay.by_name and old.name != stay.name:
            continue
        if old.declared and old.since == stay.since and stay.id is None:
            until = min(stay.until, old.until) if old.discharged else stay.until
            model = old.model if (until, stay.by_name) == (old.until, old.by_name) else None
            stay = Stay(
                old.id,
                stay.chart,
                stay.name,
                stay.by_name,
                stay.since,
                until,
                True,
                old.discharged,
                old.start,
                model,
            )
        elif (explicit_name and old.name == stay.name) or (not old.declared and not old.discharged):
            store.remove(old)
        elif old.since < stay.since < old.until:
            old.until, old.model = stay.since, None
            store.save(old)
        elif stay.since <= old.since < stay.until and old.declared:
            stay.until = old.since
        elif stay.since <= old.since < stay.until:
            store.remove(old)
    return store.save(stay)


def assign(
    store: Store, chart: int, patient: str, rows: Sequence[Observation]
) -> list[tuple[Stay, list[Observation]]]:
    """Each stay that these rows fall in, with its rows. A row in none may admit the patient."""
    stays, found = store.stays(chart), dict[int, list[Observation]]()
    for row in rows:
        if row.time == NEVER:  # a static feature of the current stay
            homes = [
                n
                for n, stay in enumerate(stays)
                if not stay.discharged and (not stay.by_name or stay.name == row.stay)
            ][-1:]
        else:
            homes = [n for n, stay in enumerate(stays) if stay.holds(row)]
        if not homes and (new := _admit(stays, chart, patient, row)):
            homes = [len(stays)]
            stays.append(store.save(new))
        if len(homes) > 1:
            raise SlanError(
                f"Patient {patient} has several stays that a row fits; add a stay "
                "column, or starts to --stays."
            )
        for home in homes:
            found.setdefault(home, []).append(row)
    return [(stays[home], own) for home, own in sorted(found.items())]


def _admit(stays: Sequence[Stay], chart: int, patient: str, row: Observation) -> Stay | None:
    admitted = [stay for stay in stays if not stay.discharged]
    if any(stay.declared for stay in admitted):
        return None
    if any(bool(stay.name) != bool(row.stay) for stay in admitted):
        raise SlanError(
            f"Some rows of patient {patient} name a stay and others do not; give --stays with "
            "each stay's start, to assign rows by time."
        )
    since = max((stay.until for stay in stays if stay.discharged), default=-NEVER)
    return Stay(None, chart, row.stay, True, since) if row.time >= since else None
