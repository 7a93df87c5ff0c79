"""The HTTP interface, and its OpenAPI description."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from ..errors import SlanError
from ..readers.feeds import fhir, plain
from ..store.database import StoreError
from . import fhir_responses, views
from .guard import OPEN, Guard, body
from .mllp import acknowledged
from .service import Service, Unknown, Withheld

_STATIC = Path(__file__).with_name("static")
_JSON, _FHIR, _HL7 = "application/json", "application/fhir+json", "text/plain"
_BODIES: dict[str, type[plain.Body]] = {
    "/measurements": plain.Measurements,
    "/admissions": plain.Admission,
    "/transfers": plain.Transfer,
    "/discharges": plain.Discharge,
    "/merges": plain.Merge,
}
_REFERENCE = "#/components/schemas/{name}"
_ANSWERS = views.Accepted, views.Overview, views.Detailed, views.Issued, views.Refusal
_MOST_ISSUES = 10_000

Patient = Annotated[str, Query(max_length=300)]


def make_app(service: Service, token: str) -> FastAPI:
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
    _add_patients(app, service)
    _add_operations(app, service)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        raise SlanError(" ".join(f"{own['loc'][-1]}: {own['msg']}." for own in error.errors()))

    describe = app.openapi
    app.openapi = lambda: app.openapi_schema or _completed(describe())  # type: ignore[method-assign]
    return app


def _add_feeds(app: FastAPI, service: Service) -> None:
    def taking(kind: type[plain.Body]) -> Callable[[Request], Awaitable[Response]]:
        async def take(request: Request) -> Response:
            content = await body(request)
            return _json(
                await service.receive("json", lambda message: plain.parse(content, message, kind))
            )

        return take

    for path, kind in _BODIES.items():
        either = {"anyOf": [_schema(kind), {"type": "array", "items": _schema(kind)}]}
        described = _described(_schema(views.Accepted), either)
        app.post(path, name=path[1:], description=kind.__doc__, tags=["feeds"], **described)(
            taking(kind)
        )

    resource = _described(
        {"type": "object"}, {"type": "object", "required": ["resourceType"]}, _FHIR
    )

    @app.post("/fhir", tags=["fhir"], **resource)
    async def fhir_bundle(request: Request) -> Response:
        """A Bundle, or any one resource. It is kept whole or not at all."""
        content = await body(request)
        accepted = await service.receive("fhir", lambda message: fhir.parse(content, message))
        return _json(fhir_responses.operation_outcome(accepted), _FHIR)

    @app.post("/fhir/{kind}", tags=["fhir"], **resource)
    async def fhir_create(
        request: Request, kind: Literal["Observation", "Encounter", "Patient", "Bundle"]
    ) -> Response:
        return await fhir_bundle(request)

    @app.put("/fhir/{kind}/{id}", tags=["fhir"], **resource)
    async def fhir_update(
        request: Request, kind: Literal["Observation", "Encounter", "Patient"], id: str
    ) -> Response:
        """As a subscription sends it."""
        return await fhir_bundle(request)

    @app.post("/hl7", tags=["feeds"], **_described({"type": "string"}, {"type": "string"}, _HL7))
    async def hl7_message(request: Request) -> Response:
        """One ORU or ADT message. The answer is its acknowledgement."""
        answer, error = await acknowledged(service, await body(request))
        statuses = {type(None): 200, StoreError: 503, Withheld: 403}
        return Response(
            answer,
            statuses.get(type(error), 422 if isinstance(error, SlanError) else 500),
            media_type=_HL7,
        )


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
        limit: Annotated[int, Query(ge=1, le=_MOST_ISSUES)] = 1000,
    ) -> Response:
        """Each risk as it was issued, oldest first."""
        return _json(await service.audit(patient, skip, limit))

    @app.get("/fhir/RiskAssessment", tags=["fhir"], **_described({"type": "object"}, media=_FHIR))
    async def risk_assessment(patient: Patient) -> Response:
        """A search for the patient's current RiskAssessment."""
        try:
            found = [await service.patient(patient.removeprefix("Patient/"))]
        except Unknown:
            found = []
        method = service.ward.card.task.describe()
        resources = [
            fhir_responses.risk_assessment(own, method, demo=service.demo) for own in found
        ]
        return _json(fhir_responses.search_result(resources), _FHIR)


def _add_operations(app: FastAPI, service: Service) -> None:
    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "ward.html")

    @app.get("/health", tags=["operations"], responses={503: {"description": "The store fails."}})
    async def health() -> Response:
        """Whether the store answers, and its last write succeeded."""
        await service.worker.run(lambda *_: None)
        status = {
            "status": "failing" if service.worker.failing else "ok",
            "model": service.ward.session.digest,
        }
        return Response(
            msgspec.json.encode(status), 503 if service.worker.failing else 200, media_type=_JSON
        )

    @app.get("/metrics", tags=["operations"], response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _json(content: object, media: str = _JSON) -> Response:
    return Response(msgspec.json.encode(content), media_type=media)


def _schema(kind: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=kind.__name__)}


def _described(answer: dict, given: dict | None = None, media: str = _JSON) -> dict[str, Any]:
    """A route's options. FastAPI cannot see bodies that msgspec reads and writes."""
    refusal: dict[str, dict] = {_JSON: {"schema": _schema(views.Refusal)}} | (
        {media: {}} if media in (_FHIR, _HL7) else {}
    )
    responses = {
        200: {"content": {media: {"schema": answer}}},
        "4XX": {"description": "Refused, and nothing was kept.", "content": refusal},
        503: {"description": "The store fails; send it again later.", "content": refusal},
    }
    request = (
        {"requestBody": {"required": True, "content": {media: {"schema": given}}}}
        if given
        else None
    )
    return {"response_class": Response, "responses": responses, "openapi_extra": request}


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
