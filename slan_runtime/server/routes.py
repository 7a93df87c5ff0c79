"""The HTTP interface, and its OpenAPI description."""

import contextlib
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from ..errors import SlanError
from ..readers.feeds import plain
from . import fhir_api, fhir_responses, mllp, views
from .guard import OPEN, Guard, WrongMediaType, body, status_of
from .metrics import Feed
from .service import Service, UnknownPatient

_STATIC = Path(__file__).with_name("static")
_JSON = "application/json"
_FHIR = "application/fhir+json"
_HL7 = "text/plain"
_BODIES: dict[str, type[plain.Body]] = {
    "/measurements": plain.Readings,
    "/admissions": plain.Admission,
    "/transfers": plain.Transfer,
    "/discharges": plain.Discharge,
    "/merges": plain.Merge,
}
_REFERENCE = "#/components/schemas/{name}"
_ANSWERS = views.Accepted, views.Overview, views.Detailed, views.Issued, views.Refusal
_MOST_ENTRIES = 10_000

Patient = Annotated[str, Query(max_length=300)]


def make_app(service: Service, token: str) -> FastAPI:
    """The application with all of its routes, behind the guard."""
    app = FastAPIOffline(
        title="slan",
        version=version("slan"),
        summary="Feeds in, risks out. Research software, not a certified medical device.",
        redoc_url=None,
        static_url="/static/docs",
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        # Its spans and logs would carry paths and errors, which name patients.
        telemetry=dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False),
    )
    app.add_middleware(Guard, token=token)
    _add_feeds(app, service)
    _add_fhir(app, service)
    _add_patients(app, service)
    _add_operations(app, service)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        raise SlanError(" ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()))

    describe = app.openapi
    app.openapi = lambda: app.openapi_schema or _completed(describe())  # type: ignore[method-assign]
    return app


def _add_feeds(app: FastAPI, service: Service) -> None:
    def taking(kind: type[plain.Body]) -> Callable[[Request], Awaitable[Response]]:
        async def take(request: Request) -> Response:
            content = await body(request)
            return _json(
                await service.receive(
                    Feed.JSON, lambda message: plain.parse(content, message, kind)
                )
            )

        return take

    for path, kind in _BODIES.items():
        either = {"anyOf": [_schema(kind), {"type": "array", "items": _schema(kind)}]}
        described = _described(_schema(views.Accepted), either)
        app.post(path, name=path[1:], description=kind.__doc__, tags=["feeds"], **described)(
            taking(kind)
        )

    @app.post("/hl7", tags=["feeds"], **_described({"type": "string"}, {"type": "string"}, _HL7))
    async def hl7_message(request: Request) -> Response:
        """One ORU, OUL or ADT message. The answer is its acknowledgement."""
        verdict = await mllp.receive(service, await body(request))
        status = status_of(verdict.error) if verdict.error else 200
        return Response(verdict.single(), status, media_type=_HL7)


def _add_fhir(app: FastAPI, service: Service) -> None:
    given = {"type": "object", "required": ["resourceType"]}
    writing = _described({"type": "object"}, given, _FHIR)
    creating = _described({"type": "object"}, given, _FHIR, status=201)
    reading = _described({"type": "object"}, media=_FHIR)

    @app.post("/fhir", tags=["fhir"], **writing)
    async def fhir_bundle(request: Request) -> Response:
        """A Bundle, or any one resource. Unless it is a batch, it is kept whole or not at all."""
        answer = await fhir_api.write(service, await _fhir_body(request))
        return _json(answer.resource, _FHIR)

    @app.post("/fhir/{kind}", tags=["fhir"], **creating)
    async def fhir_create(
        request: Request, kind: Literal["Observation", "Encounter", "Patient", "Bundle"]
    ) -> Response:
        """A new resource. An Observation without an id is given one, by which it can be revised."""
        answer = await fhir_api.write(service, await _fhir_body(request), kind=kind)
        response = _json(answer.resource, _FHIR, 201)
        if answer.location:
            response.headers["location"] = f"{_fhir_base(request)}/{answer.location}"
        return response

    @app.put("/fhir/{kind}/{id}", tags=["fhir"], **writing)
    async def fhir_update(
        request: Request, kind: Literal["Observation", "Encounter", "Patient"], id: str
    ) -> Response:
        """A resource's new version, which replaces the one with its id."""
        answer = await fhir_api.write(service, await _fhir_body(request), kind=kind, update_of=id)
        return _json(answer.resource, _FHIR)

    @app.get("/fhir/metadata", tags=["fhir"], **reading)
    async def capabilities(request: Request) -> Response:
        """The server's CapabilityStatement."""
        return _json(fhir_responses.capability_statement(_fhir_base(request)), _FHIR)

    @app.get("/fhir/RiskAssessment", tags=["fhir"], **reading)
    async def risk_assessment(request: Request, patient: Patient) -> Response:
        """A search for the patient's current RiskAssessment."""
        found = []
        with contextlib.suppress(UnknownPatient):
            detailed = await service.patient(patient.removeprefix("Patient/"))
            method = service.ward.card.task.describe()
            found.append(fhir_responses.risk_assessment(detailed, method, demo=service.demo))
        base = _fhir_base(request)
        query = f"{base}/RiskAssessment?{urlencode({'patient': patient})}"
        return _json(fhir_responses.search_result(found, base, query), _FHIR)


async def _fhir_body(request: Request) -> bytes:
    """Any media type but FHIR's other two is taken for JSON, since curl states a form's."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type.endswith(("xml", "turtle")):
        raise WrongMediaType(f"FHIR is read only as JSON; send {_FHIR}.")
    return await body(request)


def _fhir_base(request: Request) -> str:
    return f"{request.base_url}fhir"


def _add_patients(app: FastAPI, service: Service) -> None:
    @app.get("/patients", tags=["risks"], **_described(_schema(views.Overview)))
    async def ward() -> Response:
        """Every admitted patient. Drivers are renewed in the background, so they may lag."""
        return _json(await service.overview())

    @app.get("/patients/{patient:path}", tags=["risks"], **_described(_schema(views.Detailed)))
    async def patient(patient: str) -> Response:
        """The latest stay's risk, status, history and drivers."""
        return _json(await service.patient(patient))

    @app.get("/report", tags=["risks"], **_described({"type": "string"}, media="text/html"))
    async def report(patient: Patient) -> Response:
        return HTMLResponse(await service.report(patient))

    @app.get(
        "/audit", tags=["risks"], **_described({"type": "array", "items": _schema(views.Issued)})
    )
    async def audit(
        patient: Patient,
        skip: Annotated[int, Query(ge=0, le=10**12)] = 0,
        limit: Annotated[int, Query(ge=1, le=_MOST_ENTRIES)] = 1000,
    ) -> Response:
        """Each risk as it was issued, oldest first."""
        return _json(await service.audit(patient, skip, limit))


def _add_operations(app: FastAPI, service: Service) -> None:
    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "ward.html")

    @app.get("/health", tags=["operations"], responses={503: {"description": "It cannot work."}})
    async def health() -> Response:
        """Whether the store is there, its last write succeeded, and the clock seems right."""
        health = {"status": "ok", "model": service.ward.session.digest}
        if problem := await service.problem():
            return _json(health | {"status": "failing", "problem": problem}, status=503)
        return _json(health)

    @app.get("/metrics", tags=["operations"], response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _json(content: object, media: str = _JSON, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type=media)


def _schema(kind: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=kind.__name__)}


def _described(
    answer: dict, given: dict | None = None, media: str = _JSON, status: int = 200
) -> dict[str, Any]:
    """A route's options. FastAPI cannot see bodies that msgspec reads and writes."""
    refusal: dict[str, dict] = {_JSON: {"schema": _schema(views.Refusal)}}
    if media in (_FHIR, _HL7):
        refusal[media] = {}
    responses = {
        status: {"content": {media: {"schema": answer}}},
        "4XX": {"description": "Refused, and nothing was kept.", "content": refusal},
        503: {"description": "The store fails; send it again later.", "content": refusal},
    }
    options = {"response_class": Response, "responses": responses, "status_code": status}
    if given:
        request = {"required": True, "content": {media: {"schema": given}}}
        options["openapi_extra"] = {"requestBody": request}
    return options


def _completed(description: dict[str, Any]) -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components(
        [*_BODIES.values(), *_ANSWERS], ref_template=_REFERENCE
    )
    description["components"] = {
        "schemas": schemas,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN else [{"token": []}]
    return description
