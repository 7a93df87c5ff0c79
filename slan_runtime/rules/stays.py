"""Which stays a patient has had, which observations belong to each, and when its hour 0 is.

Stays follow from the set of all movements so far, so a late or repeated message needs no special
case. A stays table is such a set too. `admissions.py` works them out.
"""

import dataclasses
import datetime as dt
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..facts import BIRTH_DATE, LISTED, Demographic, Move, Movement, Observation, Setting
from .movements import standing_movements
from .site import Site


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

    def holds(self, observation: Observation) -> bool:
        """Whether it stands for this observation."""
        return observation.visit == self.visit and is_within(
            observation.time, self.since, self.until
        )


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


def half_named(where: str) -> SlanError:
    """The refusal of a table in which one patient's rows name a stay only sometimes."""
    return SlanError(
        f"{where}: some rows of the patient name a stay and others do not; give --stays with each "
        "stay's start, to assign rows by time."
    )


def hour_zero(start: Any, clock: Clock, first_valid: Any) -> Any:
    """A stay's stated start; else zero for elapsed times; else its first valid reading.

    It takes arrays too. `NEVER` stands for a time that is not known.
    """
    return np.where(start != NEVER, start, 0 if clock is Clock.ELAPSED else first_valid)


def unadmitted_periods(movements: Iterable[Movement], admitted: Sequence[Stay]) -> list[Stay]:
    """The spans in which observations imply a stay although no admission is known.

    Discharges divide them. Once a patient has been admitted, only a discharge by hand opens one.
    """
    discharges = [
        movement
        for movement in standing_movements(movements)
        if movement.kind is Move.DISCHARGE and movement.setting is not Setting.OUTPATIENT
    ]
    by_hand = {discharge.time for discharge in discharges if discharge.is_by_hand}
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
