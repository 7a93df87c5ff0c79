"""What a source says about patients, before any rule has decided what it means.

Readers produce these facts, and the store keeps them. Times are milliseconds on the source's clock.
"""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from .clock import NEVER, Clock

Value = float | str
"""A number, or else a text, which is empty where the value is missing."""


class Identifier(NamedTuple):
    """A patient's number, with as much as the source says about where it comes from."""

    value: str
    type: str = ""
    """Such as MR, for a medical record number."""
    issuer: str = ""
    """The name of HL7's assigning authority, or FHIR's system or base URL."""
    issuer_oid: str = ""

    def __str__(self) -> str:
        """As HL7 writes it: 123^^^MAIN&1.2.3^MR, or 123 if only the value is known."""
        issuer = f"{self.issuer}&{self.issuer_oid}" if self.issuer_oid else self.issuer
        if self.type:
            return f"{self.value}^^^{issuer}^{self.type}"
        return f"{self.value}^^^{issuer}" if issuer else self.value


class Revision(enum.IntEnum):
    """What a source says about a value: that it is a result, or that it revises one."""

    FLAGGED = -2
    """Marked as an error. It voids any result with its value, whenever that was issued."""
    PRELIMINARY = -1
    ORIGINAL = 0
    CORRECTION = 1
    WITHDRAWAL = 2
    RETRACTION = 3
    """A withdrawal that no source sent. It marks the place that a moved result has left."""


class Version(msgspec.Struct, frozen=True, gc=False):
    """Which result a value belongs to, and what tells whether it came before or after another."""

    result_id: str = ""
    """The identity that the source gives the result, if any."""
    id_may_recur: bool = False
    """Whether other results may have that identity too, as where a monitor has one order number."""
    dated: bool = False
    """Whether the source says when the value became available."""
    sent_at: int = 0
    """The time stamp of its message or resource, or 0."""
    arrival: int = 0
    """The number of the call or message that brought it. All rows of one table share one."""


UNDATED = Version()
DATED = Version(dated=True)


class Observation(NamedTuple):
    """One value, in the source's unit and not yet matched to any model's inputs."""

    time: int
    """`NEVER` for a static feature that has no time."""
    visit: str
    """The stay or hospital visit that the source names, if any."""
    name: str
    value: Value
    unit: str = ""
    revision: int = Revision.ORIGINAL
    delay: int = 0
    """From `time` until the value became available."""
    version: Version = UNDATED
    label: str = ""
    """The codes, name and unit that it was sent under. The site file made `name` of them."""


class Move(enum.StrEnum):
    """The kinds of `Movement`."""

    ADMIT = "admit"
    ARRIVE = "arrive"
    """An admission, unless the patient is admitted already."""
    TRANSFER = "transfer"
    DISCHARGE = "discharge"
    LISTED = "listed"
    """A row of a stays table: an admission with its end."""
    LISTED_BY_NAME = "listed by name"
    """Such a row, where observations go to it by its name and not by their time alone."""
    CANCEL_ADMIT = "cancel admit"
    CANCEL_TRANSFER = "cancel transfer"
    CANCEL_DISCHARGE = "cancel discharge"
    CANCEL_VISIT = "cancel visit"
    """It voids all that was said of the visit before."""
    AMEND_ADMIT = "amend admit"
    """It gives the visit's admission another time."""
    RENUMBER = "renumber"
    """The visit that was numbered `old_visit` is now numbered `visit`."""


LISTED = (Move.LISTED, Move.LISTED_BY_NAME)
ADMISSIONS = (Move.ADMIT, Move.ARRIVE, *LISTED)


class Setting(enum.StrEnum):
    """What kind of care a source says a visit is."""

    UNSTATED = ""
    OUTPATIENT = "outpatient"
    EMERGENCY = "emergency"
    INTENSIVE = "intensive"


class Movement(NamedTuple):
    """An admission, a transfer or a discharge, or a change to an earlier one."""

    kind: Move
    time: int
    """`-NEVER` for a listed stay whose start is not given."""
    visit: str = ""
    ward: str = ""
    bed: str = ""
    sent_under: str = ""
    """The patient's number in the message, before any merge."""
    recorded: int = 0
    """When it was recorded or sent, or 0."""
    until: int = NEVER
    """The end of a listed stay."""
    setting: Setting = Setting.UNSTATED
    part: str = ""
    """The id of the part of the visit that it is about, such as a FHIR Encounter in the ICU."""
    old_visit: str = ""

    @property
    def is_by_hand(self) -> bool:
        """Whether it comes from a stays table or a command, and not from a message."""
        return not self.sent_under


BIRTH_DATE = "(birth date)"
"""The name of the `Demographic` whose value is a date of birth, in ISO 8601."""


class Demographic(NamedTuple):
    """A static feature, such as sex or height. The one that was recorded last counts."""

    name: str
    value: Value
    unit: str = ""
    time: int = NEVER
    """A time within the stay that it describes, or `NEVER` if it describes the patient."""
    visit: str = ""
    recorded: int = 0

    @property
    def gives(self) -> str:
        """The name of the input that it gives a value for."""
        return "Age" if self.name == BIRTH_DATE else self.name


class Merge(NamedTuple):
    """Two identifiers are one patient, who is known by `remaining` from now on."""

    replaced: Identifier
    remaining: Identifier
    recorded: int = 0
    undo: bool = False
    """Whether this takes an earlier merge of the two back."""


class VisitMove(NamedTuple):
    """A visit was filed under the wrong patient, and goes to the right one."""

    visit: str
    wrong: Identifier
    right: Identifier
    arrival: int = 0
    """As in `Version`."""


@dataclass
class Facts:
    """All that one call or message says, each fact with the identifier that it came under."""

    clock: Clock | None = None
    observations: list[tuple[Identifier, Observation]] = field(default_factory=list)
    movements: list[tuple[Identifier, Movement]] = field(default_factory=list)
    demographics: list[tuple[Identifier, Demographic]] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    visit_moves: list[VisitMove] = field(default_factory=list)

    def admitted(self) -> list[Identifier]:
        """The identifiers that are given a stay: by an admission, or by a visit that is moved."""
        admitted = [who for who, movement in self.movements if movement.kind in ADMISSIONS]
        return admitted + [move.right for move in self.visit_moves]

    def identifiers(self) -> list[Identifier]:
        """Each identifier that any of the facts names, once."""
        named = [
            identifier
            for facts in (self.movements, self.observations, self.demographics)
            for identifier, _ in facts
        ]
        for merge in self.merges:
            named += [merge.remaining, merge.replaced]
        for move in self.visit_moves:
            named += [move.right, move.wrong]
        return list(dict.fromkeys(named))
