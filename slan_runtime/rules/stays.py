"""Which stays a patient has had, which observations belong to each, and when its hour 0 is.

Stays follow from the set of all movements so far, so a late or repeated message needs no special
case. A stays table is such a set too.

If the site file names `wards`, a stay is the time spent in them. Otherwise an admission starts a
stay, and so does entering what is evidently intensive care; only a discharge ends one.
"""

import dataclasses
import datetime as dt
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..clock import HOUR, NEVER, Clock
from ..errors import SlanError
from ..facts import BIRTH_DATE, Demographic, Move, Movement, Observation, Setting
from ..parsing.vocabulary import is_intensive_care
from ..schema.sensors import name_key
from .site import Site

LISTED = (Move.LISTED, Move.LISTED_BY_NAME)
ADMISSIONS = (Move.ADMIT, Move.ARRIVE, *LISTED)
_CANCELS = {
    Move.CANCEL_ADMIT: (Move.ADMIT, Move.ARRIVE),
    Move.CANCEL_TRANSFER: (Move.TRANSFER,),
    Move.CANCEL_DISCHARGE: (Move.DISCHARGE,),
}
_SAME_ARRIVAL = 24 * HOUR
"""Within this time, the admissions of two records that were merged are one."""
_LONGEST_ABSENCE = 24 * HOUR
"""After longer than this on other wards, a return to intensive care is a new stay."""


@dataclass
class Stay:
    """A span of one patient's time that gets a state and a risk of its own."""

    name: str
    since: int = -NEVER
    until: int = NEVER
    admitted: bool = True
    """If not, the stay is only implied by its observations, and `since` is not its start."""
    discharged: bool = False
    by_name: bool = False
    """Whether an observation must name this stay, as where elapsed times restart with each."""
    ward: str = ""
    """The one in which it began."""
    place: str = ""
    """The latest ward and bed."""

    @property
    def start(self) -> int:
        """The time of admission, or `NEVER` if no source states it."""
        return self.since if self.admitted and self.since != -NEVER else NEVER

    def holds(self, time: int, visit: str) -> bool:
        """Whether an observation with this time and visit belongs to the stay."""
        return self.answers_to(visit) and is_within(time, self.since, self.until)

    def answers_to(self, visit: str) -> bool:
        """Whether an observation that names this visit, or none, may belong to the stay."""
        return not self.by_name or visit == self.name or (self.admitted and not visit)


class Span(NamedTuple):
    """Stands for the observations between two times that name one visit."""

    visit: str
    since: int
    until: int


def is_within(time: Any, since: Any, until: Any) -> Any:
    """Whether a time lies in a stay, whose end is not part of it. It takes arrays too."""
    return (since <= time) & (time < until)


def goes_by_name(clock: Clock | None, has_starts: bool, has_names: bool) -> bool:
    """Whether observations go to a table's stays by name, and not by their time on `clock`.

    Dates decide wherever they can, because a laboratory names no stay. Elapsed times may restart
    with each stay, so there a name decides if there is one.
    """
    return not has_starts or (has_names and clock is Clock.ELAPSED)


def divided_by_visit(visits: Iterable[str]) -> bool:
    """Whether the visits that messages name divide an unadmitted patient's time into stays.

    Laboratories name no visit, so they do only if every observation has one.
    """
    return all(visits)


def hour_zero(start: Any, clock: Clock, first_valid: Any) -> Any:
    """A stay's stated start; else zero for elapsed times; else its first valid reading.

    It takes arrays too. `NEVER` stands for a time that is not known.
    """
    return np.where(start != NEVER, start, 0 if clock is Clock.ELAPSED else first_valid)


def admitted_stays(patient: str, movements: Iterable[Movement], site: Site) -> list[Stay]:
    """In order of time, from the movements of the patient with this number, in order of arrival."""
    census = _Census(patient, site)
    for movement in _standing(movements):
        census.apply(movement)
    return [stay for stay in census.stays if stay.until > stay.since]


def unadmitted_periods(movements: Iterable[Movement], admitted: Sequence[Stay]) -> list[Stay]:
    """The spans in which observations imply a stay although no admission is known.

    Discharges divide them. Once a patient has been admitted, only a discharge by hand opens one.
    """
    discharges = [
        movement
        for movement in _standing(movements)
        if movement.kind is Move.DISCHARGE and movement.setting is not Setting.OUTPATIENT
    ]
    by_hand = {discharge.time for discharge in discharges if not discharge.origin}
    bounds = sorted({-NEVER, *(discharge.time for discharge in discharges), NEVER})
    periods = []
    for since, until in itertools.pairwise(bounds):
        earlier = [stay for stay in admitted if stay.since < until]
        is_free = all(stay.until <= since for stay in earlier)
        if not earlier or (is_free and since in by_hand):
            ended = until != NEVER
            periods.append(Stay("", since, until, admitted=False, discharged=ended, by_name=True))
    return periods


def implied_stays(period: Stay, visits: Collection[str]) -> list[Stay]:
    """The stays in an unadmitted period whose observations name these visits."""
    if len(visits) > 1 and not divided_by_visit(visits):
        return [dataclasses.replace(period, by_name=False)]
    return [dataclasses.replace(period, name=visit) for visit in visits]


def home_of(time: int, visit: str, stays: Sequence[Stay], patient: str) -> int | None:
    """The position of the stay that an observation belongs to, if any, among the patient's."""
    if time == NEVER:
        return home_of_pinned(time_for_untimed(stays, visit), visit, stays)
    homes = [position for position, stay in enumerate(stays) if stay.holds(time, visit)]
    if len(homes) > 1:
        raise SlanError(
            f"Patient {patient} has several stays that a row fits; add a stay column, or starts "
            "to --stays."
        )
    return homes[0] if homes else None


def time_for_untimed(stays: Sequence[Stay], visit: str) -> int:
    """The time to which a static feature without one is pinned: when the current stay began."""
    going_on = [stay for stay in stays if not stay.discharged and stay.answers_to(visit)]
    if going_on:
        return going_on[-1].since
    return max((stay.until for stay in stays if stay.discharged), default=-NEVER)


def home_of_pinned(time: int, visit: str, stays: Sequence[Stay]) -> int | None:
    """The position of the first stay that ends after a pinned time. A table may move its start."""
    later = (n for n, stay in enumerate(stays) if time < stay.until and stay.answers_to(visit))
    return next(later, None)


def lists_same_stay(earlier: Movement, listed: Movement) -> bool:
    """Whether a stays table's row is a new version of an earlier table's."""
    if earlier.kind not in LISTED:
        return False
    if earlier.visit and earlier.visit == listed.visit:
        return True
    if earlier.kind is listed.kind is Move.LISTED_BY_NAME:
        return False
    return earlier.time in (listed.time, -NEVER) or listed.time == -NEVER


def spans_of_visit(visit: str, stays: Iterable[Stay]) -> list[Span]:
    """The observations of a visit: those that name it, and those in its stays that name none."""
    unnamed = [Span("", stay.since, stay.until) for stay in stays if stay.name == visit]
    return [Span(visit, -NEVER, NEVER), *unnamed]


def features_of(stay: Stay, demographics: Iterable[Demographic], site: Site) -> list[Demographic]:
    """The stay's static features, from the patient's demographics in order of arrival.

    What was said of the stay beats what was said of the patient, and later records beat earlier.
    """
    latest = {}
    if unit := site.category("ICUType", stay.ward):
        latest["ICUType"] = Demographic("ICUType", unit)
    for fact in sorted(demographics, key=lambda fact: (fact.time != NEVER, fact.recorded)):
        if fact.time == NEVER or stay.holds(fact.time, fact.visit):
            latest[fact.gives] = Demographic(fact.name, fact.value, fact.unit)
    return [latest[name] for name in sorted(latest)]


def as_observation(feature: Demographic, hour_zero: int) -> Observation:
    """A static feature at its stay's hour 0. A date of birth gives the age then, in whole years."""
    if feature.name != BIRTH_DATE:
        return Observation(hour_zero, "", feature.name, feature.value, feature.unit)
    born = dt.date.fromisoformat(str(feature.value))
    today = Clock.LOCAL.epoch + dt.timedelta(milliseconds=hour_zero)
    before_birthday = (today.month, today.day) < (born.month, born.day)
    return Observation(
        hour_zero, "", feature.gives, float(today.year - born.year - before_birthday)
    )


@dataclass
class _Census:
    """One patient's stays, built by applying movements in order of time."""

    patient: str
    site: Site
    stays: list[Stay] = field(default_factory=list)
    _current: Stay | None = None
    _movements: list[Movement] = field(default_factory=list)
    """Those of the latest stay. The first began it."""
    _ended_by_part: bool = False
    _last_in_icu: int | None = None
    """Until when the current stay was in intensive care: `NEVER` if it still is; None if never."""

    def apply(self, movement: Movement) -> None:
        if self._current and self._current.until <= movement.time:
            self._current = None
        if movement.kind is Move.LISTED_BY_NAME:
            self.stays.append(Stay(movement.visit, movement.time, movement.until, by_name=True))
        elif movement.kind is Move.LISTED:
            self._begin(movement)
        elif movement.kind is Move.DISCHARGE and not movement.origin:
            self._discharge_by_hand(movement.time)
        elif movement.kind is Move.DISCHARGE:
            self._leave(movement)
        elif not self.site.wards or self._is_icu(movement):
            self._enter(movement)
        elif movement.ward:  # A message that names no ward does not say that the patient has left.
            self._leave(movement)

    def _is_icu(self, movement: Movement) -> bool:
        if self.site.wards:
            return name_key(movement.ward) in map(name_key, self.site.wards)
        has_unit_type = self.site.category("ICUType", movement.ward)
        is_stated = movement.setting is Setting.INTENSIVE or movement.kind is Move.LISTED
        return bool(is_stated or has_unit_type or is_intensive_care(movement.ward))

    def _enter(self, movement: Movement) -> None:
        if self._resumes_stay(movement):
            self._current = self.stays[-1]
            self._current.until = NEVER
            self._current.discharged = False
            self._movements.insert(0, movement)
        elif self._begins_stay(movement):
            self._begin(movement)
        elif self._current and (self._is_icu(movement) or not self._is_other_visit(movement)):
            self._movements.append(movement)
        else:
            return
        assert self._current
        self._current.place = f"{movement.ward} {movement.bed}".strip() or self._current.place
        if self._is_icu(movement):
            self._last_in_icu = NEVER
        elif movement.ward and self._last_in_icu == NEVER and not self._is_icu_part(movement):
            self._last_in_icu = movement.time

    def _resumes_stay(self, movement: Movement) -> bool:
        """Whether one part of a visit follows another in intensive care without a gap."""
        follows = self._ended_by_part and not self._current
        return follows and self.stays[-1].until == movement.time and self._is_icu(movement)

    def _begins_stay(self, movement: Movement) -> bool:
        is_admission = movement.kind is not Move.TRANSFER and not movement.part
        if not self._is_icu(movement):
            if not is_admission or movement.setting is Setting.OUTPATIENT:
                return False
            if self._last_in_icu == NEVER and self._current and movement.ward:
                return False  # Another visit does not take a patient out of intensive care.
        if self._current is None:
            return is_admission or bool(self.site.wards or movement.part) or self._is_in_hospital()
        if self._is_icu(movement) and self._comes_from_ward(movement):
            return True
        return is_admission and movement.kind is Move.ADMIT and self._is_readmission(movement)

    def _is_in_hospital(self) -> bool:
        """Whether the last stay ended without the patient's leaving."""
        return self._ended_by_part

    def _comes_from_ward(self, movement: Movement) -> bool:
        if self._last_in_icu is not None:
            return movement.time - self._last_in_icu > _LONGEST_ABSENCE
        # A stay that no ward was ever named for may have been in intensive care all along.
        return bool(movement.part) or any(known.ward for known in self._movements)

    def _is_icu_part(self, movement: Movement) -> bool:
        first = self._movements[0]
        return bool(first.part) and first.setting is Setting.INTENSIVE

    def _begin(self, movement: Movement) -> None:
        if self._current:
            self._current.until = movement.time
            self._current.discharged = movement.kind is not Move.LISTED
        self._current = Stay(movement.visit, movement.time, movement.until, ward=movement.ward)
        self._movements = [movement]
        self._ended_by_part = False
        self._last_in_icu = NEVER if self._is_icu(movement) else None
        self.stays.append(self._current)

    def _leave(self, movement: Movement) -> None:
        if not self._current:
            self._ended_by_part &= bool(movement.part)
        elif self._ends_stay(movement):
            self._current.until = movement.time
            self._current.discharged = True
            self._ended_by_part = bool(movement.part) and movement.kind is Move.DISCHARGE

    def _discharge_by_hand(self, time: int) -> None:
        for stay in self.stays:
            stay.until = min(stay.until, time)
            stay.discharged = True

    def _is_readmission(self, admission: Movement) -> bool:
        """Whether an admission during a stay shows that a discharge was missed."""
        assert self._current
        if admission.visit and any(known.visit == admission.visit for known in self._movements):
            return False
        from_other_record = all(known.origin != admission.origin for known in self._movements)
        return admission.time - self._current.since > (_SAME_ARRIVAL if from_other_record else 0)

    def _is_other_visit(self, movement: Movement) -> bool:
        visits = {known.visit for known in self._movements} - {""}
        if movement.visit and visits:
            return movement.visit not in visits and any(
                known.origin == movement.origin for known in self._movements
            )
        takes_from_icu = movement.kind is Move.ADMIT and bool(movement.ward)
        is_in_icu = self._last_in_icu == NEVER
        return movement.setting is Setting.OUTPATIENT or (takes_from_icu and is_in_icu)

    def _ends_stay(self, leaving: Movement) -> bool:
        """Another visit's end does not, and neither does the closing of a duplicate record."""
        if leaving.part and leaving.kind is Move.DISCHARGE:
            return leaving.part == self._movements[0].part
        of_patient = [known for known in self._movements if known.origin == self.patient]
        relevant = of_patient or self._movements
        visits = {known.visit for known in relevant} - {""}
        if leaving.setting is Setting.OUTPATIENT:
            return leaving.visit in visits
        if not of_patient and leaving.origin == self.patient:
            return True
        if leaving.visit and visits:
            return leaving.visit in visits
        return any(known.origin in ("", leaving.origin) for known in relevant)


def _standing(movements: Iterable[Movement]) -> list[Movement]:
    """As amended, without the cancelled, in order of time. At one time a discharge comes first."""
    kept: list[Movement] = []
    for movement in _renumbered(sorted(movements, key=lambda movement: movement.recorded)):
        if movement.kind is Move.CANCEL_VISIT:
            kept = [earlier for earlier in kept if not _is_voided(earlier, movement)]
        elif movement.kind in _CANCELS:
            kept = _without_last(kept, _CANCELS[movement.kind], movement.visit)
        elif movement.kind is Move.AMEND_ADMIT:
            kept = _amended(kept, movement)
        else:
            kept.append(movement)
    return sorted(kept, key=lambda each: (each.time, each.kind is not Move.DISCHARGE, each.kind))


def _renumbered(movements: list[Movement]) -> list[Movement]:
    """With each visit under its latest number."""
    latest: dict[str, str] = {}
    for change in movements:
        if change.kind is Move.RENUMBER:
            follows = [old for old, new in latest.items() if new == change.part]
            latest |= dict.fromkeys([*follows, change.part, change.visit], change.visit)
    return [
        movement._replace(visit=latest[movement.visit]) if movement.visit in latest else movement
        for movement in movements
        if movement.kind is not Move.RENUMBER
    ]


def _amended(movements: list[Movement], amendment: Movement) -> list[Movement]:
    """With the amendment's time for the last admission of its visit, however often it was sent."""
    admissions = [
        movement
        for movement in movements
        if movement.kind is Move.ADMIT and movement.visit == amendment.visit
    ]
    amended = [admission for admission in admissions if admission.time == admissions[-1].time]
    return [each._replace(time=amendment.time) if each in amended else each for each in movements]


def _is_voided(movement: Movement, cancellation: Movement) -> bool:
    """What was recorded together with the cancellation is the visit's new version."""
    of_visit = (movement.part or movement.visit) == cancellation.visit
    return of_visit and movement.recorded != cancellation.recorded


def _without_last(movements: list[Movement], kinds: Sequence[Move], visit: str) -> list[Movement]:
    """Without the last movement of these kinds and this visit, however often it was sent."""
    candidates = [
        movement._replace(recorded=0)
        for movement in movements
        if movement.kind in kinds and (not visit or movement.visit in (visit, ""))
    ]
    return [each for each in movements if each._replace(recorded=0) not in candidates[-1:]]
