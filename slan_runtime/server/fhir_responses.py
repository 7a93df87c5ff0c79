"""The server's answers as FHIR R4 resources."""

import hashlib
import re
from typing import Any

from ..scoring.alerts import NO_ALERT
from . import views

_FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_CAVEATS = {
    "insufficient_data": "Too few sensors have been measured for a meaningful risk.",
    "past_window": "The stay is past the time for which the model has been validated.",
    "pending": "The risk is being computed.",
    "discharged": "The stay has ended.",
    "silent": "The server is silent, and shows no risk.",
}


def risk_assessment(own: views.Detailed, method: str, *, demo: bool) -> dict[str, Any]:
    """A risk from too few sensors is not given, since a reader may skip the notes."""
    subject: dict[str, Any] = {"identifier": {"value": own.patient}}
    if _FHIR_ID.fullmatch(own.patient):
        subject["reference"] = f"Patient/{own.patient}"
    drivers = "; ".join(
        f"{d.sensor} {d.worst_shown or d.shown} ({100 * d.effect:+.1f} points)" for d in own.drivers
    )
    predictions: list[dict[str, Any]] = [
        {"outcome": {"text": name}, "probabilityDecimal": risk}
        for name, risk in own.risks.items()
        if own.status in ("ok", "past_window")
    ]
    if predictions and drivers:
        predictions[list(own.risks.values()).index(own.risk or 0)]["rationale"] = drivers
    if own.alert != NO_ALERT:
        predictions = predictions or [{"outcome": {"text": own.rule or next(iter(own.risks))}}]
        # As text, since FHIR's own code for high means more likely than not.
        predictions[0]["qualitativeRisk"] = {"text": own.alert}
    notes = [
        _CAVEATS.get(own.status),
        own.rule and f"The alert is high by a rule, whatever the risk: {own.rule}.",
        own.cautions and f"{own.cautions}.",
        predictions and "probabilityDecimal is a fraction of 1: 0.25 is 25%.",
        own.stale and own.time and "STALE: no recent reading has arrived.",
        (demo or own.simulated) and "SIMULATED: this means nothing for a real patient.",
        "From research software, not a certified medical device.",
    ]
    resource = {
        "resourceType": "RiskAssessment",
        "id": hashlib.sha256(repr((own.patient, own.admitted)).encode()).hexdigest()[:32],
        "status": "final" if predictions else "registered",
        "method": {"text": f"slan, {method}; model {own.model}"},
        "subject": subject,
        "occurrenceDateTime": own.time,
        "prediction": predictions,
        "note": [{"text": text} for text in notes if text],
    }
    return {name: element for name, element in resource.items() if element}


def search_result(resources: list[dict[str, Any]]) -> dict[str, Any]:
    entries = {"entry": [{"resource": resource} for resource in resources]} if resources else {}
    return {"resourceType": "Bundle", "type": "searchset", "total": len(resources)} | entries


def operation_outcome(accepted: views.Accepted) -> dict[str, Any]:
    issues = [("information", "informational", "Stored.")]
    issues += [("warning", "incomplete", text) for text in left_out_lines(accepted)]
    return {
        "resourceType": "OperationOutcome",
        "issue": [
            dict(zip(("severity", "code", "diagnostics"), own, strict=True)) for own in issues
        ],
    }


def left_out_lines(accepted: views.Accepted) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for own in accepted.left_out:
        reasons.setdefault(own.reason, []).append(own.name)
    return [f"Left out {reason}: {', '.join(names)}." for reason, names in reasons.items()]
