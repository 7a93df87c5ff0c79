"""FHIR R4: Observation, Encounter and Patient, alone, in Bundles or one to a line."""

import dataclasses
import datetime as dt
import re
from typing import Any

import msgspec

from ...clock import NEVER
from ...errors import SlanError
from ...facts import Identifier, Move, Movement, Revision, Setting
from ...ingest_report import Reason
from ...parsing.vocabulary import PRESSURE_PANELS, REVISIONS, VENOUS, is_intensive_care
from ...schema.codes import MDC
from ...schema.sensors import name_key
from . import fhir_resources as r4
from .fhir_references import Context, Resource, target_of
from .message import Message, Provenance

READ_TYPES = ("Bundle", "Observation", "Encounter", "Patient")
_MDC_SYSTEMS = ("urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24")
_SATURATION = "2708-6"
_BY_OXIMETER = "59408-5"
_NOT_ADMITTED = ("AMB", "HH", "VR", "FLD", "PRENC")
_TYPE = re.compile(r"[A-Z][A-Za-z]+")
_DATE = re.compile(r"\d{4}(-\d\d){0,2}")
_DECODER = msgspec.json.Decoder(Resource | list[Resource])


def parse(content: bytes, message: Message) -> None:
    """Add the facts of a resource, a list of them, or one on each line."""
    for resource in decode(content):
        message.begin_next()
        read(resource, Context(message.site), message)


def decode(content: bytes) -> list[Resource]:
    """The JSON objects that should be resources."""
    try:
        lines = _DECODER.decode_lines(content) or [{}]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SlanError(f"This is not FHIR R4 in JSON: {error}.") from None
    return [each for line in lines for each in (line if isinstance(line, list) else [line])]


def read(resource: Resource, context: Context, message: Message) -> None:
    """Add the facts of one resource, which may be a Bundle."""
    kind = resource.get("resourceType")
    if not isinstance(kind, str):
        raise SlanError("This is not FHIR, since it has no resourceType.")
    try:
        _read_typed(kind, resource, context, message)
    except RecursionError:
        raise SlanError("The Bundles are nested too deeply.") from None
    except SlanError as error:
        named = f"{kind[:50]} {str(resource.get('id', ''))[:64]}".strip()
        raise SlanError(f"{named}: {error}") from None


def neighbours_in(bundle: r4.Bundle) -> dict[str, Resource]:
    """A Bundle's resources under each reference that would reach them."""
    neighbours = {}
    for entry in bundle.entry:
        if resource := entry.resource:
            neighbours[entry.full_url] = resource
            neighbours[f"{resource.get('resourceType')}/{resource.get('id')}"] = resource
    neighbours.pop("", None)
    return neighbours


def read_entry(entry: r4.Entry, neighbours: dict[str, Resource], message: Message) -> None:
    """Add the facts of one of a Bundle's entries."""
    if entry.request.method in ("DELETE", "PATCH"):
        raise SlanError("to revise a resource, send it whole with its new status.")
    if entry.request.method in ("GET", "HEAD"):
        raise SlanError("an entry cannot ask for anything; search for RiskAssessment on its own.")
    if entry.resource:
        base = target_of(r4.Reference(reference=entry.full_url)).issuer if entry.full_url else ""
        is_update = entry.request.method == "PUT"
        read(entry.resource, Context(message.site, neighbours, {}, base, is_update), message)


def is_test_data(resource: Resource | None, message: Message) -> bool:
    """Whether a resource is labelled HTEST, and such data is not wanted."""
    if not resource or "meta" not in resource or message.takes_test_data:
        return False
    meta = r4.convert(resource["meta"], r4.Meta)
    return any(label.code == "HTEST" for label in (*meta.security, *meta.tag))


def _read_typed(kind: str, resource: Resource, context: Context, message: Message) -> None:
    if kind not in READ_TYPES:
        if not _TYPE.fullmatch(kind) or kind.title() in READ_TYPES:
            raise SlanError("this is not how FHIR spells a resourceType.")
        if kind not in ("Specimen", "Location"):  # which are read through references to them
            message.pass_over(kind, Reason.UNREAD_RESOURCE)
    elif is_test_data(resource, message):
        message.pass_over(kind, Reason.TEST_DATA)
    elif kind == "Bundle":
        bundle = r4.convert(resource, r4.Bundle)
        neighbours = neighbours_in(bundle)
        for entry in bundle.entry:
            read_entry(entry, neighbours, message)
    elif kind == "Patient":
        _read_patient(r4.convert(resource, r4.Patient), context, message)
    else:
        _read_clinical(kind, resource, context, message)


def _read_clinical(kind: str, resource: Resource, context: Context, message: Message) -> None:
    """An Observation or an Encounter."""
    clinical = r4.convert(resource, r4.Observation if kind == "Observation" else r4.Encounter)
    assert isinstance(clinical, (r4.Observation, r4.Encounter))
    if clinical.contained:
        contained = {f"#{inner.get('id')}": inner for inner in clinical.contained}
        context = dataclasses.replace(context, contained=contained)
    patient = context.subject(clinical.subject)
    if is_test_data(context.resolve(clinical.subject), message):
        message.pass_over(kind, Reason.TEST_DATA)
    elif isinstance(clinical, r4.Observation):
        _read_observation(clinical, patient, context, message)
    else:
        _read_encounter(clinical, patient, context, message)


def _read_observation(
    observation: r4.Observation, patient: Identifier, context: Context, message: Message
) -> None:
    source = _provenance(observation, context, message)
    is_revision = source.revision > Revision.ORIGINAL
    specimen = _specimen(observation.specimen, context)
    period = observation.effective_period
    # A value for a period, such as a volume of urine, is known at its end.
    stated = observation.effective_date_time or observation.effective_instant
    stated = stated or period.end or period.start
    is_about_patient = all(
        focus.reference and focus.reference == observation.subject.reference
        for focus in observation.focus
    )
    is_bare_panel = not observation.component and PRESSURE_PANELS & {*_codes(observation.code)}
    if is_revision and is_bare_panel:
        raise SlanError("a revision of a panel needs the components that it revises; add them.")
    for part in (observation, *observation.component):
        cell, unit = _value(part)
        is_not_one_value = part.value_range or part.value_ratio or part.value_sampled_data
        has_no_value = cell is None and not is_revision
        # A version that gives no value of the patient's still replaces one that did.
        replaces = bool(source.result_id and stated) and (is_revision or not source.id_may_recur)
        if has_no_value and not is_not_one_value and not replaces:
            continue
        codes = _sensor_codes(part, observation)
        panel = () if part is observation else _codes(observation.code)
        item = message.coded_item(codes, specimen, unit, panel)
        of_part = source
        if part is not observation and source.result_id:
            of_part = source._replace(result_id=f"{source.result_id}|{codes[0][:64]}")
        if not is_about_patient or has_no_value:
            if not is_about_patient or is_not_one_value:
                reason = Reason.NOT_ONE_VALUE if is_about_patient else Reason.OTHER_FOCUS
                message.pass_over(item.name, reason)
            if replaces and message.mapper.knows(item.name) and not _DATE.fullmatch(stated):
                retraction = of_part._replace(revision=Revision.WITHDRAWAL)
                message.observe(patient, _time(stated, message), item, None, retraction)
        elif not stated and is_revision:
            raise SlanError("a revision needs the effective time of what it revises; add it.")
        elif not stated or (message.live and _DATE.fullmatch(stated)):
            message.pass_over(item.name, Reason.NO_TIME_OF_DAY)
        else:
            message.observe(patient, _time(stated, message), item, cell, of_part)


def _provenance(observation: r4.Observation, context: Context, message: Message) -> Provenance:
    meta = observation.meta
    last_updated = _recorded(meta, message)
    revision = REVISIONS[name_key(observation.status)]
    sent_at = _version(meta, message)
    server = "" if context.base in message.site.authorities else context.base
    return Provenance(
        revision,
        visit=context.id_of(observation.encounter),
        available=_time(observation.issued, message) if observation.issued else None,
        revised_at=last_updated if revision > Revision.ORIGINAL else 0,
        sent_at=sent_at,
        result_id=observation.id and f"{server}/Observation/{observation.id}"[:400],
        # Senders that keep no versions often reuse an id.
        id_may_recur=not (sent_at or context.is_update),
    )


def _sensor_codes(part: r4.Component, observation: r4.Observation) -> list[str]:
    codes = _codes(part.code) or [part.code.text]
    if _SATURATION not in codes:
        return codes
    # FHIR's vital signs give an oximeter's reading the code of the laboratory's saturation.
    categories = [code for concept in observation.category for code in _codes(concept)]
    is_oximetry = "vital-signs" in categories or _BY_OXIMETER in codes
    return [_BY_OXIMETER, *codes] if is_oximetry else codes


def _specimen(reference: r4.Reference, context: Context) -> str:
    """The kind of specimen in words, or its code if that says venous."""
    found = context.resolve(reference)
    if not found:
        return reference.display
    kind = r4.convert(found, r4.Specimen).type
    words = [kind.text, *(coding.display for coding in kind.coding), reference.display]
    stated = list(filter(None, [*words, *_codes(kind)]))
    venous = [text for text in stated if any(mark in name_key(text) for mark in VENOUS)]
    return next(iter(venous or stated), "")


def _read_encounter(
    encounter: r4.Encounter, patient: Identifier, context: Context, message: Message
) -> None:
    recorded = _version(encounter.meta, message)
    new_version = Movement(Move.CANCEL_VISIT, 0, encounter.id, recorded=recorded or NEVER)
    if encounter.status in ("cancelled", "entered-in-error"):
        if encounter.id or not encounter.part_of:
            message.move(patient, new_version)
        return
    if recorded and encounter.id:
        message.move(patient, new_version)
    if encounter.status in ("planned", "unknown") or encounter.setting.code in _NOT_ADMITTED:
        message.pass_over("Encounter", Reason.NO_ADMISSION)
        return
    period = encounter.period
    is_finished = encounter.status == "finished"
    if not period.start or (is_finished and not period.end):
        raise SlanError("its period needs a start and, once it has finished, an end.")

    start = _exact_time(period.start, message)
    admission = Movement(Move.ADMIT, start, encounter.id, recorded=recorded)
    if encounter.part_of:
        visit = context.id_of(encounter.part_of)
        admission = admission._replace(visit=visit, part=encounter.id or period.start)
    transfers = _transfers(encounter, admission, context, message)
    first = next((transfer for transfer in transfers if transfer.time == start), admission)
    setting = _setting(encounter) or first.setting
    message.move(patient, admission._replace(ward=first.ward, setting=setting))
    for transfer in transfers:
        message.move(patient, transfer)
    if is_finished:
        end = _exact_time(period.end, message)
        message.move(patient, admission._replace(kind=Move.DISCHARGE, time=end, setting=setting))


def _setting(encounter: r4.Encounter) -> Setting:
    """An ICU stay is named so, or is modelled as an acute part of the hospital's Encounter."""
    is_acute_part = encounter.part_of and encounter.setting.code == "ACUTE"
    if is_acute_part or _names_intensive_care([*encounter.type, encounter.service_type]):
        return Setting.INTENSIVE
    return Setting.EMERGENCY if encounter.setting.code == "EMER" else Setting.UNSTATED


def _transfers(
    encounter: r4.Encounter, admission: Movement, context: Context, message: Message
) -> list[Movement]:
    """One to each location, and one away from the last if the patient is no longer in any."""
    transfers = []
    ends = []
    for place in encounter.location:
        if place.status not in ("active", "completed"):
            continue
        since = _exact_time(place.period.start or encounter.period.start, message)
        details = r4.convert(context.resolve(place.location) or {}, r4.Place)
        is_icu = is_intensive_care(details.name) or _names_intensive_care(details.type)
        transfer = admission._replace(
            kind=Move.TRANSFER,
            time=max(since, admission.time),
            ward=place.location.display or context.id_of(place.location),
            setting=Setting.INTENSIVE if is_icu else Setting.UNSTATED,
        )
        transfers.append(transfer)
        is_over = place.status == "completed" and place.period.end
        ends.append(_exact_time(place.period.end, message) if is_over else NEVER)
    left = max(ends, default=NEVER)
    if left != NEVER and not encounter.part_of and encounter.status != "finished":
        transfers.append(admission._replace(kind=Move.TRANSFER, time=left, ward="elsewhere"))
    return transfers


def _names_intensive_care(concepts: list[r4.Concept]) -> bool:
    words = [concept.text for concept in concepts]
    for coding in (coding for concept in concepts for coding in concept.coding):
        words += [coding.code, coding.display]
    return any(map(is_intensive_care, words))


def _read_patient(resource: r4.Patient, context: Context, message: Message) -> None:
    patient = context.patient(resource, context.base)
    recorded = _recorded(resource.meta, message)
    message.register(patient, _birth_date(resource.birth_date), resource.gender, recorded)
    for link in resource.link:
        if link.type == "replaced-by":
            message.merge(patient, context.subject(link.other), recorded)
        elif link.type == "replaces":
            message.merge(context.subject(link.other), patient, recorded)


def _birth_date(text: str) -> dt.date | None:
    """A year alone is taken as its middle, which still gives the age within one."""
    try:
        return dt.date.fromisoformat(text + "0000-07-01"[len(text) :]) if text else None
    except ValueError:
        raise SlanError(f"{text[:40]!r} is not a date of birth.") from None


def _recorded(meta: r4.Meta, message: Message) -> int:
    return _time(meta.last_updated, message) if meta.last_updated else 0


def _version(meta: r4.Meta, message: Message) -> int:
    """What puts a resource's versions in order: their time stamps, or else their numbers."""
    is_numbered = meta.version_id.isdecimal() and len(meta.version_id) < 10
    return _recorded(meta, message) or (int(meta.version_id) if is_numbered else 0)


def _exact_time(text: str, message: Message) -> int:
    if message.live and _DATE.fullmatch(text):
        raise SlanError(f"{text} has no time of day; add it.")
    return _time(text, message)


def _time(text: str, message: Message) -> int:
    """A date alone has no zone in FHIR. It is taken as midnight, at the site or else in UTC."""
    if not _DATE.fullmatch(text):
        return message.time(text[:64])
    if len(text) < len("2026-03-25"):
        raise SlanError(f"{text} has no time of day; add it.")
    return message.time(f"{text}T00:00" if message.site.timezone else f"{text}T00:00Z")


def _codes(concept: r4.Concept) -> list[str]:
    return [_with_system(coding.code, coding.system) for coding in concept.coding if coding.code]


def _with_system(code: str, system: str) -> str:
    return MDC + code if system in _MDC_SYSTEMS else code


def _value(part: r4.Component) -> tuple[Any, str]:
    """The value, or None, and its unit. With a comparator, the bound is taken as the value."""
    if quantity := part.value_quantity:
        coded_unit = quantity.code and _with_system(quantity.code, quantity.system)
        return quantity.value, coded_unit or quantity.unit
    if concept := part.value_codeable_concept:
        return _coded_value(concept), ""
    simple = part.value_integer, part.value_boolean, part.value_string
    return next((value for value in simple if value is not None), None), ""


def _coded_value(concept: r4.Concept) -> float | str | None:
    """The points that a coded answer scores, as a part of the GCS does; or else its text."""
    for coding in concept.coding:
        for extension in coding.extension:
            if extension.url.endswith("/ordinalValue"):
                return extension.value_decimal
    return concept.text or next((each.display or each.code for each in concept.coding), None)
