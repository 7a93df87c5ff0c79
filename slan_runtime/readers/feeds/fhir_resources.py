"""The parts of FHIR R4's resources that are read. Any other element is passed over."""

from typing import Any, Literal

from msgspec import Struct, field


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
    value: str = ""


class Reference(Element):
    reference: str = ""
    display: str = ""
    identifier: Identifier = field(default_factory=Identifier)


class Period(Element):
    start: str = ""
    end: str = ""


class Quantity(Element):
    value: float | None = None
    unit: str = ""
    code: str = ""


class Meta(Element):
    last_updated: str = ""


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
    category: list[Concept] = []
    subject: Reference = field(default_factory=Reference)
    encounter: Reference = field(default_factory=Reference)
    specimen: Reference = field(default_factory=Reference)
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = field(default_factory=Period)
    issued: str = ""
    component: list[Component] = []


class Location(Element, kw_only=True):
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
    entry: list[Entry] = []
