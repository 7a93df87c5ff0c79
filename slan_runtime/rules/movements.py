"""Which movements stand, once cancellations, amendments and new visit numbers are applied."""

from collections.abc import Iterable

from ..clock import NEVER
from ..facts import Move, Movement, Setting

_CANCELS = {
    Move.CANCEL_ADMIT: (Move.ADMIT, Move.ARRIVE),
    Move.CANCEL_TRANSFER: (Move.TRANSFER,),
    Move.CANCEL_DISCHARGE: (Move.DISCHARGE,),
}
_AT_ONE_TIME = (
    Move.DISCHARGE,
    Move.ADMIT,
    Move.ARRIVE,
    Move.LISTED,
    Move.LISTED_BY_NAME,
    Move.TRANSFER,
)
"""The order of movements that have the same time."""


def standing_movements(movements: Iterable[Movement]) -> list[Movement]:
    """In order of time, from all of one patient's in order of arrival."""
    recorded = sorted(dict.fromkeys(movements), key=lambda movement: movement.recorded)
    kept: list[Movement] = []
    previous = None
    for movement in _renumbered(recorded):
        is_restamped = _content(movement) == previous
        previous = _content(movement)
        if movement.kind is Move.CANCEL_VISIT:
            kept = [earlier for earlier in kept if not _is_voided(earlier, movement)]
        elif movement.kind is Move.AMEND_ADMIT:
            kept = _amended(kept, movement)
        elif movement.kind not in _CANCELS:
            kept.append(movement)
        elif not is_restamped:
            kept = _without_cancelled(kept, movement)
    return sorted(kept, key=lambda movement: (movement.time, _AT_ONE_TIME.index(movement.kind)))


def _renumbered(movements: list[Movement]) -> list[Movement]:
    """With each visit under its latest number."""
    latest: dict[str, str] = {}
    for change in movements:
        if change.kind is Move.RENUMBER:
            follows = [old for old, new in latest.items() if new == change.old_visit]
            latest |= dict.fromkeys([*follows, change.old_visit, change.visit], change.visit)
    return [
        movement._replace(visit=latest[movement.visit]) if movement.visit in latest else movement
        for movement in movements
        if movement.kind is not Move.RENUMBER
    ]


def _amended(movements: list[Movement], amendment: Movement) -> list[Movement]:
    """With the amendment's time for the last admission of its visit, however often it was sent."""
    of_visit = [movement for movement in movements if movement.visit == amendment.visit]
    admissions = [movement for movement in of_visit if movement.kind is Move.ADMIT]
    if not admissions or amendment.setting is Setting.OUTPATIENT:
        return movements
    stated = admissions[-1].time
    discharges = (movement.time for movement in of_visit if movement.kind is Move.DISCHARGE)
    if any(amendment.time < time <= stated for time in discharges):  # It is about an earlier stay.
        return movements
    return [
        each._replace(time=amendment.time) if each in admissions and each.time == stated else each
        for each in movements
    ]


def _is_voided(movement: Movement, cancellation: Movement) -> bool:
    """What was recorded together with the cancellation is the visit's new version."""
    of_visit = (movement.part or movement.visit) == cancellation.visit
    return of_visit and movement.recorded != cancellation.recorded


def _without_cancelled(movements: list[Movement], cancellation: Movement) -> list[Movement]:
    """Without the last movement of the cancelled kind and visit, however often it was sent."""
    of_kind = [each for each in movements if each.kind in _CANCELS[cancellation.kind]]
    of_visit = [each for each in of_kind if each.visit and each.visit == cancellation.visit]
    is_outpatient = cancellation.setting is Setting.OUTPATIENT
    possible = [
        each
        for each in of_kind
        if not (each.visit and cancellation.visit)
        and (each.setting is Setting.OUTPATIENT) == is_outpatient
    ]
    cancelled = list(map(_content, (of_visit or possible)[-1:]))
    if cancellation.kind is Move.CANCEL_DISCHARGE:  # A visit ends once, however often that is sent.
        admitted = max((each.time for each in movements if each.kind is Move.ADMIT), default=NEVER)
        cancelled += [_content(each) for each in of_visit if each.time > admitted]
    return [each for each in movements if _content(each) not in cancelled]


def _content(movement: Movement) -> Movement:
    """What a movement shares with itself when it is sent again under a new time stamp."""
    return movement._replace(recorded=0)
