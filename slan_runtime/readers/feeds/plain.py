"""The server's own JSON."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ...errors import SlanError
from ...limits import TEXT_CHARACTERS
from ...parsing.vocabulary import REVISIONS
from ...schema.sensors import name_key
from .message import Message

Text = Annotated[str, Meta(max_length=TEXT_CHARACTERS)]
Patient = Annotated[str, Meta(min_length=1, max_length=TEXT_CHARACTERS, examples=["007"])]
Time = Annotated[
    str,
    Meta(
        max_length=64, examples=["2026-03-25T14:00:00Z"], description="ISO 8601, with its offset."
    ),
]
Cell = float | bool | Text | None


class Measurements(Struct, forbid_unknown_fields=True):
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

    def tell(self, message: Message) -> None:
        time, revision = message.time(self.time), REVISIONS[name_key(self.status)]
        available = message.time(self.available) if self.available else None
        for name, cell in self.values.items():
            message.observe(self.patient, time, message.named(name), cell, revision, available)


class Transfer(Struct, forbid_unknown_fields=True):
    """The patient has moved to this ward and bed."""

    patient: Patient
    time: Time
    stay: Text = ""
    ward: Text = ""
    bed: Text = ""

    def tell(self, message: Message) -> None:
        message.move(
            self.patient, "transfer", message.time(self.time), self.stay, (self.ward, self.bed)
        )


class Admission(Transfer):
    """A new stay, whose hour 0 is `time`. Send it again to correct its static features."""

    static: Annotated[dict[Text, Cell], Meta(examples=[{"Age": 71, "Gender": "M"}])] = {}
    available: Time | None = None
    """Of several corrections, the latest stands."""

    def tell(self, message: Message) -> None:
        time = message.time(self.time)
        message.move(self.patient, "admit", time, self.stay, (self.ward, self.bed))
        for name, cell in self.static.items():
            known, unit, _ = message.named(name)
            known = f"{known} ({unit})" if unit else message.mapper.standard(known)
            message.state(
                self.patient,
                known,
                cell,
                time,
                message.time(self.available) if self.available else 0,
            )


class Discharge(Struct, forbid_unknown_fields=True):
    """The end of the stay that went on at `time`."""

    patient: Patient
    time: Time

    def tell(self, message: Message) -> None:
        message.move(self.patient, "discharge", message.time(self.time))


class Merge(Struct, forbid_unknown_fields=True):
    """Two identifiers are one patient. All of `patient`, past and future, goes to `into`."""

    patient: Patient
    into: Patient

    def tell(self, message: Message) -> None:
        message.merge(self.patient, self.into)


Body = Measurements | Transfer | Admission | Discharge | Merge


def parse(content: bytes, message: Message, kind: type[Body] = Measurements) -> None:
    """One object of this kind, or a list of them."""
    try:
        found = msgspec.json.decode(content, type=kind | list[kind])  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SlanError(f"This is not the JSON of {kind.__name__.lower()}: {error}.") from None
    for body in found if isinstance(found, list) else [found]:
        body.tell(message)
