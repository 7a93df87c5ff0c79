"""What a FHIR reference points to: a resource that came with it, a patient, or just an id."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...errors import SlanError
from ...facts import Identifier
from ...rules.identity import is_foreign
from ...rules.site import Site
from . import fhir_resources as r4
from .message import identifier

Resource = dict[str, Any]

_REFERENCE = re.compile(
    r"(?:(?P<base>.*)/)?(?P<type>[A-Z][A-Za-z]+)"
    r"(?:/(?P<id>[^/?]+)(?:/_history/[^/]+)?|\?identifier=(?:(?P<system>.*)\|)?(?P<value>.+))"
)


class Target(NamedTuple):
    """What a reference says by itself."""

    type: str
    id: str
    issuer: str = ""
    """The server of an absolute URL, or the system of an identifier."""


@dataclass(frozen=True)
class Context:
    """Where a resource stands, which decides what its references mean."""

    site: Site
    neighbours: dict[str, Resource] = field(default_factory=dict)
    """The Bundle's resources, by their full URL and by type and id."""
    contained: dict[str, Resource] = field(default_factory=dict)
    base: str = ""
    """The server in the resource's own full URL, if that has one."""
    is_update: bool = False
    """Whether it was sent with PUT, and so replaces what has its id."""

    def resolve(self, reference: r4.Reference) -> Resource | None:
        """The resource that is referred to, if it came in the same message."""
        return self.contained.get(reference.reference) or self.neighbours.get(reference.reference)

    def id_of(self, reference: r4.Reference) -> str:
        """The id of what is referred to, also where the reference is a Bundle's own URN."""
        found = self.resolve(reference) or {}
        return str(found.get("id") or target_of(reference).id)

    def subject(self, reference: r4.Reference) -> Identifier:
        """The patient that is referred to. A reference to anything else is refused."""
        found = self.resolve(reference)
        target = target_of(reference)
        kind = str(found.get("resourceType")) if found else target.type
        if kind not in ("", "Patient"):
            raise SlanError(f"its subject is a {kind[:50]}, and not a Patient.")
        if reference.reference.startswith("#"):
            if not found:
                raise SlanError(f"it contains no {reference.reference[:50]}.")
            return self._business_identifier(r4.convert(found, r4.Patient))
        if found and reference.reference.startswith("urn:"):
            return self.patient(r4.convert(found, r4.Patient), base="")
        is_relative = bool(target.type) and "?" not in reference.reference
        return _issued(target.id, target.issuer or (self.base if is_relative else ""))

    def patient(self, patient: r4.Patient, base: str) -> Identifier:
        """A Patient resource's identifier: its id on the server `base`, or else its number."""
        return _issued(patient.id, base) if patient.id else self._business_identifier(patient)

    def _business_identifier(self, patient: r4.Patient) -> Identifier:
        """The medical record number, or else the first identifier, preferring the site's own."""

        def rank(stated: r4.Identifier) -> tuple[bool, bool]:
            is_record_number = any(coding.code == "MR" for coding in stated.type.coding)
            foreign = is_foreign(_issued(stated.value, stated.system), self.site)
            return foreign, not is_record_number

        filled = [stated for stated in patient.identifier if stated.value]
        chosen = min(filled, key=rank, default=r4.Identifier())
        return _issued(chosen.value, chosen.system)


def target_of(reference: r4.Reference) -> Target:
    """The type, id and issuer that a reference states."""
    parts = _REFERENCE.fullmatch(unquote(reference.reference[:1000]))
    if parts and parts["id"]:
        return Target(parts["type"], parts["id"], parts["base"] or "")
    if parts:
        return Target(parts["type"], parts["value"], parts["system"] or "")
    kind = reference.type.rpartition("/")[2]
    if reference.identifier.value:
        return Target(kind, reference.identifier.value, reference.identifier.system)
    return Target(kind, reference.reference.removeprefix("urn:uuid:"))


def _issued(value: str, issuer: str) -> Identifier:
    oid = issuer.removeprefix("urn:oid:") if issuer.startswith("urn:oid:") else ""
    return identifier(value, issuer=issuer.rstrip("/"), issuer_oid=oid)
