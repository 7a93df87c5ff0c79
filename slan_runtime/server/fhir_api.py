"""FHIR's ways of writing: create, update, transaction and batch."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from ..errors import SlanError
from ..ingest_report import Reason
from ..readers.feeds import fhir
from ..readers.feeds import fhir_resources as r4
from ..readers.feeds.fhir_references import Context, Resource
from ..readers.feeds.message import Message
from . import fhir_responses
from .guard import status_of
from .metrics import Feed
from .service import Service

_NOT_A_RESULT = ("cancelled", "entered-in-error")


class Answer(NamedTuple):
    """A response to a write."""

    resource: Resource
    location: str = ""
    """Of what was created, relative to the server's base."""


async def write(
    service: Service, content: bytes, *, kind: str = "", update_of: str | None = None
) -> Answer:
    """Take a body of resources. `kind` is the type in the URL, and `update_of` a PUT's id."""
    with service.counting_refusal(Feed.FHIR):
        resources = fhir.decode(content)
        only = resources[0] if len(resources) == 1 else {}
        if update_of is not None and only.setdefault("id", update_of) != update_of:
            raise SlanError("The resource's id is not the one in the URL; make them the same.")
        is_bundle = only.get("resourceType") == "Bundle"
        if kind and only and only.get("resourceType") != kind:
            raise SlanError(f"This route takes a {kind}; check the resourceType, or use /fhir.")
        is_batch = is_bundle and only.get("type") == "batch" and isinstance(only.get("entry"), list)
        bundle = r4.convert(only, r4.Bundle) if is_bundle and not is_batch else r4.Bundle()
    if is_batch:
        return Answer(await _write_batch(service, only))
    if bundle.type == "transaction":
        return Answer(await _write_transaction(service, bundle, only))
    location = _create(only) if kind and update_of is None else ""

    def parse(message: Message) -> None:
        for resource in resources:
            message.begin_next()
            fhir.read(resource, Context(message.site, is_update=update_of is not None), message)

    accepted = await service.receive(Feed.FHIR, parse)
    return Answer(fhir_responses.stored_outcome(accepted), location)


async def _write_transaction(service: Service, bundle: r4.Bundle, resource: Resource) -> Resource:
    """All entries are kept, or none. The first one's response has the outcome of the whole."""
    responses = list(map(_response, bundle.entry))
    parse = _parser(fhir.neighbours_in(bundle), resource, bundle.entry)
    accepted = await service.receive(Feed.FHIR, parse)
    for response in responses[:1]:
        response["outcome"] = fhir_responses.stored_outcome(accepted)
    entries = [{"response": response} for response in responses]
    return fhir_responses.bundle("transaction-response", entries)


async def _write_batch(service: Service, resource: Resource) -> Resource:
    """Each entry is a message of its own, so a bad one costs the others nothing."""
    well_formed = []
    for content in resource["entry"]:
        with contextlib.suppress(SlanError):
            well_formed.append(r4.convert(content, r4.Entry))
    neighbours = fhir.neighbours_in(r4.Bundle(entry=well_formed))

    async def write_entry(content: object) -> Resource:
        try:
            with service.counting_refusal(Feed.FHIR):
                entry = r4.convert(content, r4.Entry)
            response = _response(entry)
            accepted = await service.receive(Feed.FHIR, _parser(neighbours, resource, [entry]))
        except SlanError as error:
            status = status_of(error)
            if status != HTTPStatus.UNPROCESSABLE_ENTITY:  # The entry is not at fault.
                raise
            outcome = fhir_responses.refusal_outcome(status, str(error))
            return {"response": {"status": "422 Unprocessable Entity", "outcome": outcome}}
        return {"response": response | {"outcome": fhir_responses.stored_outcome(accepted)}}

    entries = await asyncio.gather(*map(write_entry, resource["entry"]))
    return fhir_responses.bundle("batch-response", entries)


def _parser(
    neighbours: dict[str, Resource], bundle: Resource, entries: list[r4.Entry]
) -> Callable[[Message], None]:
    def parse(message: Message) -> None:
        if fhir.is_test_data(bundle, message):
            message.pass_over("Bundle", Reason.TEST_DATA)
            return
        for entry in entries:
            fhir.read_entry(entry, neighbours, message)

    return parse


def _response(entry: r4.Entry) -> Resource:
    """What an entry is answered with if it is stored."""
    if not entry.resource or entry.request.method == "PUT":
        return {"status": "200 OK"}
    return {"status": "201 Created", "location": _create(entry.resource)}


def _create(resource: Resource) -> str:
    """The location of a new resource. A result without an id gets one, which a resend gets too."""
    id = resource.get("id")
    kind = resource.get("resourceType")
    if not id:
        id = hashlib.sha256(msgspec.json.encode(resource)).hexdigest()[:32]
        if kind == "Observation" and resource.get("status") not in _NOT_A_RESULT:
            resource["id"] = id
    return f"{quote(str(kind)[:64], safe='')}/{quote(str(id)[:200], safe='')}"
