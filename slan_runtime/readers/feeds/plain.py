"""The server's own JSON."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ...errors import SlanError
from ...facts import Move, Movement
from ...limits import TEXT_CHARACTERS
from ...parsing.vocabulary import REVISIONS
from ...schema.sensors import name_key
from .message import Message, Provenance, identifier

Text = Annotated[str, Meta(max_length=TEXT_CHARACTERS)]
Patient = Annotated[str, Meta(min_length=1, max_length=TEXT_CHARACTERS, examples=["007"])]
Time = Annotated[
    str,
    Meta(
        max_length=64, examples=["2026-03-25T14:00:00Z"], description="ISO 8601, with its offset."
    ),
]
Cell = float | bool | Text | None


class Readings(Struct, forbid_unknown_fields=True):
    """The values that were taken from one patient at one time."""

    patient: Patient
    time: Time
    values: Annotated[
        dict[Text, Cell], Meta(examples=[{"HR": 112, "Temp (°F)": 101.3, "NIBP": "96/54"}])
    ]
    status: Literal["final", "preliminary", "corrected", "withdrawn"] = "final"
    available: (
        Annotated[Time, Meta(description="Of several corrections, the latest stands.")] | None
    ) = None

    def add_to(self, message: Message) -> None:
        """Add its facts to the message."""
        patient = identifier(self.patient)
        time = message.time(self.time)
        available = message.time(self.available) if self.available else None
        source = Provenance(REVISIONS[name_key(self.status)], available=available)
        for name, cell in self.values.items():
            message.observe(patient, time, message.named_item(name), cell, source)


class Transfer(Struct, forbid_unknown_fields=True):
    """The patient has moved to this ward and bed."""

    patient: Patient
    time: Time
    stay: Text = ""
    ward: Text = ""
    bed: Text = ""

    def add_to(self, message: Message) -> None:
        """Add its facts to the message."""
        transfer = Movement(Move.TRANSFER, message.time(self.time), self.stay, self.ward, self.bed)
        message.move(identifier(self.patient), transfer)


class Admission(Transfer):
    """A new stay, whose hour 0 is `time`. Send it again to correct its static features."""

    static: Annotated[dict[Text, Cell], Meta(examples=[{"Age": 71, "Gender": "M"}])] = {}
    available: Time | None = None
    """Of several corrections, the latest stands."""

    def add_to(self, message: Message) -> None:
        """Add its facts to the message."""
        patient = identifier(self.patient)
        time = message.time(self.time)
        recorded = message.time(self.available) if self.available else 0
        message.move(patient, Movement(Move.ADMIT, time, self.stay, self.ward, self.bed))
        for name, cell in self.static.items():
            message.describe(patient, message.named_item(name), cell, time, recorded)


class Discharge(Struct, forbid_unknown_fields=True):
    """The end of the stay that went on at `time`."""

    patient: Patient
    time: Time

    def add_to(self, message: Message) -> None:
        """Add its facts to the message."""
        message.move(identifier(self.patient), Movement(Move.DISCHARGE, message.time(self.time)))


class Merge(Struct, forbid_unknown_fields=True):
    """Two identifiers are one patient. All of `patient`, past and future, goes to `into`."""

    patient: Patient
    into: Patient

    def add_to(self, message: Message) -> None:
        """Add its facts to the message."""
        message.merge(identifier(self.patient), identifier(self.into))


Body = Readings | Transfer | Admission | Discharge | Merge


def parse(content: bytes, message: Message, kind: type[Body] = Readings) -> None:
    """Add the facts of one object of this kind, or of a list of them in order."""
    try:
        found = msgspec.json.decode(content, type=kind | list[kind])  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SlanError(f"This is not the JSON of {kind.__name__.lower()}: {error}.") from None
    for body in found if isinstance(found, list) else [found]:
        message.begin_next()
        body.add_to(message)
