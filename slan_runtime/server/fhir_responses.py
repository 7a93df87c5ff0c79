"""The server's answers as FHIR R4 resources."""

import datetime as dt
import hashlib
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from ..scoring.alerts import NO_ALERT, STATUSES, Status
from . import views
from .views import Availability

Resource = dict[str, Any]

_FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_CAVEATS = {
    STATUSES[Status.INSUFFICIENT_DATA]: "Too few sensors have been measured for a meaningful risk.",
    STATUSES[
        Status.PAST_WINDOW
    ]: "The stay is past the time for which the model has been validated.",
    Availability.PENDING: "The risk is being computed.",
    Availability.DISCHARGED: "The stay has ended.",
    Availability.SILENT: "The server is silent, and shows no risk.",
}
_WITH_PROBABILITY = STATUSES[Status.OK], STATUSES[Status.PAST_WINDOW]
_ISSUE_CODES = {
    401: "login",
    403: "forbidden",
    404: "not-found",
    413: "too-long",
    415: "not-supported",
    422: "invalid",
}
_STARTED = dt.datetime.now(dt.UTC)


def risk_assessment(patient: views.Detailed, method: str, *, demo: bool) -> Resource:
    """The patient's current RiskAssessment."""
    subject: Resource = {"identifier": {"value": patient.patient}}
    if _FHIR_ID.fullmatch(patient.patient):
        subject["reference"] = f"Patient/{patient.patient}"
    predictions = _predictions(patient)
    notes = [
        _CAVEATS.get(patient.status),
        patient.rule and f"The alert is high by a rule, whatever the risk: {patient.rule}.",
        patient.cautions and f"{patient.cautions}.",
        predictions and "probabilityDecimal is a fraction of 1: 0.25 is 25%.",
        patient.stale and patient.time and "STALE: no recent reading has arrived.",
        (demo or patient.simulated) and "SIMULATED: this means nothing for a real patient.",
        "From research software, not a certified medical device.",
    ]
    resource = {
        "resourceType": "RiskAssessment",
        "id": hashlib.sha256(repr((patient.patient, patient.admitted)).encode()).hexdigest()[:32],
        "status": "final" if predictions else "registered",
        "method": {"text": f"slan, {method}; model {patient.model}"},
        "subject": subject,
        "occurrenceDateTime": patient.time,
        "prediction": predictions,
        "note": [{"text": text} for text in notes if text],
    }
    return _without_empty(resource)


def search_result(resources: Sequence[Resource], base: str, query: str) -> Resource:
    """The Bundle that answers the search `query` on the server `base`."""
    entries = [
        {
            "fullUrl": f"{base}/{resource['resourceType']}/{resource['id']}",
            "resource": resource,
            "search": {"mode": "match"},
        }
        for resource in resources
    ]
    link = [{"relation": "self", "url": query}]
    return bundle("searchset", entries) | {"total": len(resources), "link": link}


def bundle(kind: str, entries: list[Resource]) -> Resource:
    """A Bundle of this type."""
    return _without_empty({"resourceType": "Bundle", "type": kind, "entry": entries})


def stored_outcome(accepted: views.Accepted) -> Resource:
    """The OperationOutcome of a message that was stored, with a warning for what was left out."""
    stored = {"severity": "information", "code": "informational", "diagnostics": "Stored."}
    warnings = [
        {"severity": "warning", "code": "incomplete", "diagnostics": line}
        for line in accepted.left_out_lines()
    ]
    return {"resourceType": "OperationOutcome", "issue": [stored, *warnings]}


def refusal_outcome(status: int, text: str) -> Resource:
    """The OperationOutcome that goes with this HTTP status."""
    issue = {
        "severity": "error",
        "code": _ISSUE_CODES.get(status, "transient"),
        "diagnostics": text,
    }
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def capability_statement(base: str) -> Resource:
    """What the server at `base` can do."""
    written = [
        {
            "type": kind,
            "interaction": [{"code": "create"}, {"code": "update"}],
            "updateCreate": True,
        }
        for kind in ("Observation", "Encounter", "Patient")
    ]
    searched = {
        "type": "RiskAssessment",
        "interaction": [{"code": "search-type"}],
        "searchParam": [{"name": "patient", "type": "reference"}],
    }
    rest = {
        "mode": "server",
        "security": {"description": "Send the server's token as a bearer token."},
        "resource": [*written, searched],
        "interaction": [{"code": "transaction"}, {"code": "batch"}],
    }
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": _STARTED,
        "kind": "instance",
        "software": {"name": "slan", "version": version("slan")},
        "implementation": {"description": "The slan ward server", "url": base},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [rest],
    }


def _predictions(patient: views.Detailed) -> list[Resource]:
    """A risk from too few sensors is not given, since a reader may skip the notes."""
    risks = patient.risks if patient.status in _WITH_PROBABILITY else {}
    predictions: list[Resource] = [
        {"outcome": {"text": name}, "probabilityDecimal": risk} for name, risk in risks.items()
    ]
    if predictions and patient.drivers:
        leading = list(risks.values()).index(patient.risk or 0)
        predictions[leading]["rationale"] = "; ".join(
            f"{driver.sensor} {driver.worst_shown or driver.shown} "
            f"({100 * driver.effect:+.1f} points)"
            for driver in patient.drivers
        )
    if patient.alert != NO_ALERT:
        outcome = patient.rule or next(iter(patient.risks), "The last alert")
        predictions = predictions or [{"outcome": {"text": outcome}}]
        # As text, since FHIR's own code for high means more likely than not.
        predictions[0]["qualitativeRisk"] = {"text": patient.alert}
    return predictions


def _without_empty(resource: Resource) -> Resource:
    """FHIR allows no null and no empty list."""
    return {name: element for name, element in resource.items() if element}
