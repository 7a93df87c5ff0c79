"""FHIR R4: Observation, Encounter and Patient, alone, in Bundles or one to a line."""

import datetime as dt
import re
from typing import Any, TypeVar

import msgspec

from ...clock import NEVER
from ...errors import SlanError
from ...parsing.vocabulary import REVISIONS
from ...rules.sensor_mapping import MDC
from ...rules.stays import WHOLE_VISIT
from ...schema.sensors import name_key
from . import fhir_resources as r4
from .message import Message

_MDC_SYSTEMS = ("urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24")
_SATURATION, _BY_OXIMETER = "2708-6", "59408-5"
_NOT_ADMITTED = ("AMB", "HH", "VR", "FLD", "PRENC")
_REFERENCE = re.compile(
    r"(?:^|/)([A-Z][A-Za-z]+)(?:/([^/]+)(?:/_history/[^/]+)?|\?identifier=(?:.*\|)?(.+))$"
)
_TYPE = re.compile(r"[A-Z][A-Za-z]+")
_DATE = re.compile(r"\d{4}(-\d\d){0,2}")

T = TypeVar("T", bound=r4.Element)


def parse(content: bytes, message: Message) -> None:
    try:
        for resource in msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]]).decode_lines(
            content
        ) or [{}]:
            for own in resource if isinstance(resource, list) else [resource]:
                _Resources(message).read(own)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SlanError(f"This is not FHIR R4 in JSON: {error}.") from None


class _Resources:
    def __init__(self, message: Message) -> None:
        self._message, self._ids = message, dict[str, str]()

    def read(self, resource: dict[str, Any]) -> None:
        kind = resource.get("resourceType")
        if not isinstance(kind, str):
            raise SlanError("This is not FHIR, since it has no resourceType.")
        try:
            if kind == "Bundle":
                self._bundle(_as(r4.Bundle, resource))
            elif kind == "Observation":
                self._observation(_as(r4.Observation, resource))
            elif kind == "Encounter":
                self._encounter(_as(r4.Encounter, resource))
            elif kind == "Patient":
                self._patient(_as(r4.Patient, resource))
            elif not _TYPE.fullmatch(kind) or kind.title() in (
                "Bundle",
                "Observation",
                "Encounter",
                "Patient",
            ):
                raise SlanError("this is not how FHIR spells a resourceType.")
            else:
                self._message.pass_over(kind, "of resources that are not read")
        except SlanError as error:
            raise SlanError(
                f"{kind[:50]} {str(resource.get('id', ''))[:64]}".strip() + f": {error}"
            ) from None

    def _bundle(self, bundle: r4.Bundle) -> None:
        for entry in bundle.entry:
            if entry.request.method in ("DELETE", "PATCH"):
                raise SlanError("to revise a resource, send it whole with its new status.")
            if entry.resource and entry.resource.get("resourceType") == "Patient":
                self._ids[entry.full_url] = _id(_as(r4.Patient, entry.resource))
        for entry in bundle.entry:
            if entry.resource:
                self.read(entry.resource)

    def _observation(self, observation: r4.Observation) -> None:
        message, period = self._message, observation.effective_period
        patient = self._whose(observation.subject)
        revision = REVISIONS[name_key(observation.status)]
        vital = any(
            c.code == "vital-signs" for concept in observation.category for c in concept.coding
        )
        # A value for a period, such as a volume of urine, is known at its end.
        stated = (
            observation.effective_date_time
            or observation.effective_instant
            or period.end
            or period.start
        )
        issued = observation.issued or (observation.meta.last_updated if revision > 0 else "")
        for part in (observation, *observation.component):
            codes = _codes(part.code)
            # FHIR's vital signs give an oximeter's reading the code of the laboratory's saturation.
            if _SATURATION in codes and (vital or _BY_OXIMETER in codes):
                codes.insert(0, _BY_OXIMETER)
            cell, unit = _value(part)
            unread = cell is None and (
                part.value_range or part.value_ratio or part.value_sampled_data
            )
            if cell is None and revision <= 0 and not unread:
                continue
            name = message.coded_name(
                codes or [part.code.text],
                observation.specimen.display,
                unit,
                () if part is observation else _codes(observation.code),
            )
            if unread and revision <= 0:
                message.pass_over(name.sensor, "that are a range, a ratio or a waveform")
                continue
            if not stated and revision > 0:
                raise SlanError("a revision needs the effective time of what it revises; add it.")
            if not stated or (message.live and _DATE.fullmatch(stated)):
                message.pass_over(name.sensor, "without a time of day")
                continue
            available = self._time(issued) if issued else None
            stay = _target(observation.encounter)[1]
            message.observe(patient, self._time(stated), name, cell, revision, available, stay)

    def _encounter(self, encounter: r4.Encounter) -> None:
        message, patient, stay = self._message, self._whose(encounter.subject), encounter.id
        recorded, period = self._recorded(encounter.meta), encounter.period
        if parent := encounter.part_of:  # such as a scan: it may move the patient, and no more
            stay = _target(parent)[1]
        if encounter.status in ("cancelled", "entered-in-error"):
            if not parent:
                message.cancel(patient, WHOLE_VISIT, stay, recorded or NEVER)
            return
        if encounter.status in ("planned", "unknown") or encounter.setting.code in _NOT_ADMITTED:
            message.pass_over("Encounter", "that admits no one, being planned or ambulatory")
            return
        finished = encounter.status == "finished"
        if not period.start or (finished and not period.end):
            raise SlanError("its period needs a start and, once it has finished, an end.")
        start, places = self._time(period.start, exact=True), []
        if not parent:
            if recorded and stay:  # This version replaces the earlier ones.
                message.cancel(patient, WHOLE_VISIT, stay, recorded)
            message.move(patient, "admit", start, stay, recorded=recorded)
            if finished:
                message.move(
                    patient,
                    "discharge",
                    self._time(period.end, exact=True),
                    stay,
                    recorded=recorded,
                )
        for place in encounter.location:
            if place.status in ("active", "completed"):
                since = max(self._time(place.period.start or period.start, exact=True), start)
                over = place.status == "completed" and place.period.end
                ward = place.location.display or _target(place.location)[1]
                message.move(patient, "transfer", since, stay, (ward, ""), recorded)
                places.append(self._time(place.period.end, exact=True) if over else NEVER)
        if not parent and not finished and (left := max(places, default=NEVER)) != NEVER:
            message.move(patient, "transfer", left, stay, ("elsewhere", ""), recorded)

    def _patient(self, patient: r4.Patient) -> None:
        try:  # A year alone still gives the age within one.
            born = dt.date.fromisoformat(
                patient.birth_date + "0000-07-01"[len(patient.birth_date) :]
            )
        except ValueError:
            if patient.birth_date:
                raise SlanError(f"{patient.birth_date[:40]!r} is not a date of birth.") from None
            born = None
        self._message.describe(_id(patient), born, patient.gender, self._recorded(patient.meta))
        for link in patient.link:
            if link.type in ("replaced-by", "replaces"):
                pair = _id(patient), self._whose(link.other)
                self._message.merge(*pair[:: 1 if link.type == "replaced-by" else -1])

    def _whose(self, subject: r4.Reference) -> str:
        kind, name = _target(subject)
        if kind not in ("", "Patient"):
            raise SlanError(f"its subject is a {kind}, and not a Patient.")
        return (subject.reference and self._ids.get(subject.reference)) or name

    def _recorded(self, meta: r4.Meta) -> int:
        return self._time(meta.last_updated) if meta.last_updated else 0

    def _time(self, text: str, *, exact: bool = False) -> int:
        """A date alone has no zone in FHIR. It is taken as midnight, at the site or else in UTC."""
        if _DATE.fullmatch(text):
            if len(text) < 10 or (exact and self._message.live):
                raise SlanError(f"{text} has no time of day; add it.")
            text += "T00:00" + "Z" * (not self._message.site.timezone)
        return self._message.time(text[:64])


def _as(kind: type[T], resource: dict[str, Any]) -> T:
    try:
        element = msgspec.convert(resource, kind)
    except msgspec.ValidationError as error:
        raise SlanError(f"{error}; correct it.") from None
    if any(own.modifier_extension for own in (element, *getattr(element, "component", ()))):
        raise SlanError("a modifierExtension changes its meaning in a way that is unknown here.")
    return element


def _codes(concept: r4.Concept) -> list[str]:
    return [MDC * (c.system in _MDC_SYSTEMS) + c.code for c in concept.coding if c.code]


def _id(patient: r4.Patient) -> str:
    return patient.id or next((identifier.value for identifier in patient.identifier), "")


def _target(reference: r4.Reference) -> tuple[str, str]:
    """The type, if stated, and the id of what is referred to."""
    if found := _REFERENCE.search(reference.reference[:1000]):
        return found[1], found[2] or found[3]
    return "", reference.identifier.value or reference.reference.removeprefix("urn:uuid:")


def _value(part: r4.Component) -> tuple[Any, str]:
    """And its unit. With a comparator, the bound is taken as the value."""
    if quantity := part.value_quantity:
        return quantity.value, quantity.code or quantity.unit
    if concept := part.value_codeable_concept:
        ranks = (
            e.value_decimal
            for c in concept.coding
            for e in c.extension
            if e.url.endswith("/ordinalValue")
        )
        return next(
            ranks, concept.text or next((c.display or c.code for c in concept.coding), None)
        ), ""
    simple = (part.value_integer, part.value_boolean, part.value_string)
    return next((value for value in simple if value is not None), None), ""
