"""The parts of FHIR R4's resources that are read. Any other element is passed over.

Each class has the name and the fields of the FHIR type that it stands for.
"""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from ...errors import SlanError


class Element(Struct, rename="camel", kw_only=True):
    modifier_extension: list[Any] = []


class Extension(Element):
    url: str = ""
    value_decimal: float | None = None


class Coding(Element):
    system: str = ""
    code: str = ""
    display: str = ""
    extension: list[Extension] = []


class Concept(Element):
    coding: list[Coding] = []
    text: str = ""


class Identifier(Element):
    type: Concept = field(default_factory=Concept)
    system: str = ""
    value: str = ""


class Reference(Element):
    reference: str = ""
    type: str = ""
    display: str = ""
    identifier: Identifier = field(default_factory=Identifier)


class Period(Element):
    start: str = ""
    end: str = ""


class Quantity(Element):
    value: float | None = None
    unit: str = ""
    system: str = ""
    code: str = ""


class Meta(Element):
    version_id: str = ""
    last_updated: str = ""
    security: list[Coding] = []
    tag: list[Coding] = []


class Component(Element, kw_only=True):
    code: Concept
    value_quantity: Quantity | None = None
    value_codeable_concept: Concept | None = None
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_string: str | None = None
    value_range: Any = None
    value_ratio: Any = None
    value_sampled_data: Any = None


class Observation(Component, kw_only=True):
    status: Literal[
        "registered",
        "preliminary",
        "final",
        "amended",
        "corrected",
        "cancelled",
        "entered-in-error",
        "unknown",
    ]
    meta: Meta = field(default_factory=Meta)
    id: str = ""
    contained: list[dict[str, Any]] = []
    focus: list[Reference] = []
    category: list[Concept] = []
    subject: Reference = field(default_factory=Reference)
    encounter: Reference = field(default_factory=Reference)
    specimen: Reference = field(default_factory=Reference)
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = field(default_factory=Period)
    issued: str = ""
    component: list[Component] = []


class Specimen(Element):
    type: Concept = field(default_factory=Concept)


class Place(Element):
    """The resource Location."""

    name: str = ""
    type: list[Concept] = []


class Location(Element, kw_only=True):
    """An Encounter's time in one place."""

    location: Reference
    status: str = "active"
    period: Period = field(default_factory=Period)


class Encounter(Element, kw_only=True):
    status: Literal[
        "planned",
        "arrived",
        "triaged",
        "in-progress",
        "onleave",
        "finished",
        "cancelled",
        "entered-in-error",
        "unknown",
    ]
    id: str = ""
    meta: Meta = field(default_factory=Meta)
    setting: Coding = field(default_factory=Coding, name="class")
    type: list[Concept] = []
    service_type: Concept = field(default_factory=Concept)
    contained: list[dict[str, Any]] = []
    subject: Reference = field(default_factory=Reference)
    period: Period = field(default_factory=Period)
    location: list[Location] = []
    part_of: Reference | None = None


class Link(Element, kw_only=True):
    other: Reference
    type: Literal["replaced-by", "replaces", "refer", "seealso"]


class Patient(Element):
    id: str = ""
    meta: Meta = field(default_factory=Meta)
    identifier: list[Identifier] = []
    gender: Literal["male", "female", "other", "unknown"] = "unknown"
    birth_date: str = ""
    link: list[Link] = []


class Request(Element):
    method: str = ""


class Entry(Element):
    full_url: str = ""
    resource: dict[str, Any] | None = None
    request: Request = field(default_factory=Request)


class Bundle(Element):
    type: str = ""
    entry: list[Entry] = []


AnyElement = TypeVar("AnyElement", bound=Element)


def convert(content: Any, kind: type[AnyElement]) -> AnyElement:
    """Decoded JSON as this kind of element. One that is invalid or modified is refused."""
    try:
        element = msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise SlanError(f"{error}; correct it.") from None
    if any(part.modifier_extension for part in (element, *getattr(element, "component", ()))):
        raise SlanError("a modifierExtension changes its meaning in a way that is unknown here.")
    return element
