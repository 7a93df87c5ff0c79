"""The stays that a patient's admissions, transfers and discharges give.

If the site file names `wards`, a stay is the time spent in them. Otherwise an admission starts a
stay, and so does entering what is evidently intensive care; only a discharge ends one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..clock import HOUR, NEVER
from ..facts import Move, Movement, Setting
from ..parsing.vocabulary import is_intensive_care
from ..schema.sensors import name_key
from .movements import standing_movements
from .site import Site
from .stays import Stay

_SAME_ARRIVAL = 24 * HOUR
"""Within this time, the admissions of two records that were merged are one."""
_LONGEST_ABSENCE = 24 * HOUR
"""After longer than this on other wards, a return to intensive care is a new stay."""


def admitted_stays(number: str, movements: Iterable[Movement], site: Site) -> list[Stay]:
    """In order of time, from the movements of the patient with this number, in order of arrival."""
    builder = _StayBuilder(number, site)
    for movement in standing_movements(movements):
        builder.apply(movement)
    return [stay for stay in builder.stays if stay.until > stay.since]


@dataclass
class _StayBuilder:
    """One patient's stays, built by applying movements in order of time."""

    number: str
    site: Site
    stays: list[Stay] = field(default_factory=list)
    _current: Stay | None = None
    _movements: list[Movement] = field(default_factory=list)
    """Those of the latest stay. The first began it."""
    _ended_by_part: bool = False
    """Whether the latest stay ended with a part of its visit, so that the patient is still here."""
    _last_in_icu: int | None = None
    """Until when the current stay was in intensive care: `NEVER` if it still is; None if never."""

    def apply(self, movement: Movement) -> None:
        if self._current and self._current.until <= movement.time:
            self._current = None
        if movement.kind is Move.LISTED_BY_NAME:
            self.stays.append(Stay(movement.visit, movement.time, movement.until, by_name=True))
        elif movement.kind is Move.LISTED:
            self._begin(movement)
        elif movement.kind is Move.DISCHARGE and movement.is_by_hand:
            self._discharge_by_hand(movement.time)
        elif movement.kind is Move.DISCHARGE:
            self._leave(movement)
        elif movement.setting is Setting.OUTPATIENT and not self._takes_outpatient(movement):
            return
        elif not self.site.wards or self._is_icu(movement):
            self._enter(movement)
        elif movement.ward:  # A message that names no ward does not say that the patient has left.
            self._leave(movement)

    def _takes_outpatient(self, movement: Movement) -> bool:
        """Only the stay's own visit counts, or else one to a ward that the site file names."""
        if not self._current:
            return bool(self.site.wards)
        return movement.visit in self._visits(self._movements)

    @staticmethod
    def _visits(movements: list[Movement]) -> set[str]:
        return {movement.visit for movement in movements} - {""}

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
            self._movements.insert(0, movement)  # so that the end of this part ends the stay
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
        elif movement.ward and self._last_in_icu == NEVER and not self._began_as_icu_part():
            self._last_in_icu = movement.time

    def _resumes_stay(self, movement: Movement) -> bool:
        """Whether one part of a visit follows another in intensive care without a gap."""
        follows = self._ended_by_part and not self._current
        return follows and self.stays[-1].until == movement.time and self._is_icu(movement)

    def _begins_stay(self, movement: Movement) -> bool:
        is_admission = movement.kind is not Move.TRANSFER and not movement.part
        if not self._is_icu(movement):
            if not is_admission:
                return False
            if self._current and self._is_elsewhere(movement):
                return False  # Another visit does not take a patient out of intensive care.
        if self._current is None:
            return is_admission or bool(self.site.wards or movement.part) or self._ended_by_part
        if self._is_icu(movement) and self._comes_from_ward(movement):
            return True
        return is_admission and movement.kind is Move.ADMIT and self._is_readmission(movement)

    def _comes_from_ward(self, movement: Movement) -> bool:
        if self._last_in_icu is not None:
            return movement.time - self._last_in_icu > _LONGEST_ABSENCE
        # A stay that no ward was ever named for may have been in intensive care all along.
        return bool(movement.part) or any(earlier.ward for earlier in self._movements)

    def _began_as_icu_part(self) -> bool:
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
        if admission.visit and any(earlier.visit == admission.visit for earlier in self._movements):
            return False
        from_other_record = all(
            earlier.sent_under != admission.sent_under for earlier in self._movements
        )
        return admission.time - self._current.since > (_SAME_ARRIVAL if from_other_record else 0)

    def _is_other_visit(self, movement: Movement) -> bool:
        visits = self._visits(self._movements)
        if movement.visit and visits:
            of_same_record = any(each.sent_under == movement.sent_under for each in self._movements)
            return movement.visit not in visits and (of_same_record or self._is_elsewhere(movement))
        return movement.kind is Move.ADMIT and self._is_elsewhere(movement)

    def _is_elsewhere(self, movement: Movement) -> bool:
        """Whether the patient is in intensive care, and the movement evidently elsewhere."""
        is_placed = bool(movement.ward) or movement.setting is Setting.EMERGENCY
        return self._last_in_icu == NEVER and is_placed and not self._is_icu(movement)

    def _ends_stay(self, leaving: Movement) -> bool:
        """Whether a discharge, or a move away from the named wards, is about the current stay."""
        if leaving.part and leaving.kind is Move.DISCHARGE:
            return leaving.part == self._movements[0].part
        # After a merge, the remaining record's movements count before the duplicate's.
        of_remaining = [each for each in self._movements if each.sent_under == self.number]
        relevant = of_remaining or self._movements
        visits = self._visits(relevant)
        may_be_other_visit = leaving.setting is Setting.EMERGENCY or bool(leaving.visit and visits)
        if leaving.setting is Setting.OUTPATIENT or (
            may_be_other_visit and self._is_elsewhere(leaving)
        ):
            return leaving.visit in visits
        if not of_remaining and leaving.sent_under == self.number:
            return True  # The stay is the duplicate's, whose visit may have had another number.
        if leaving.visit and visits:
            return leaving.visit in visits
        return any(each.is_by_hand or each.sent_under == leaving.sent_under for each in relevant)
