"""What the server says about patients. These are the shapes of its JSON."""

import datetime as dt
import math
from typing import Annotated

from msgspec import Meta, Struct

from ..clock import HOUR, Clock
from ..outcomes.task import Task
from ..scoring.alerts import LEVELS, NO_ALERT, STATUSES
from ..store.audit_log import AuditEntry
from ..store.store import Stay
from ..streaming.stay_scorer import Assessment
from ..ward.live import LiveWard

TREND_STEPS = 48


class Risk(Struct, kw_only=True):
    """A risk, which is that of the first output or of the likeliest class."""

    time: Annotated[dt.datetime | None, Meta(description="Of the newest reading.")] = None
    hours: float | None = None
    risk: float | None = None
    risks: Annotated[dict[str, float], Meta(description="Of every output.")] = {}
    status: Annotated[
        str, Meta(description="ok, insufficient_data, past_window, pending, discharged or silent.")
    ]
    alert: str = NO_ALERT
    rule: Annotated[
        str, Meta(description="The critical vital signs, if a rule on those made the alert high.")
    ] = ""
    cautions: Annotated[
        str, Meta(description="The inputs whose latest readings were left out as doubtful.")
    ] = ""


class Issued(Risk, kw_only=True):
    """A risk as it was issued."""

    at: dt.datetime
    silent: bool
    model: str


class Current(Risk, kw_only=True):
    """An admitted patient's risk now."""

    patient: str
    stay: str
    place: str
    admitted: dt.datetime
    age_seconds: Annotated[float | None, Meta(description="Of the newest reading.")] = None
    stale: bool = True


class Driver(Struct):
    """An input's effect: the risk, less what it would be with normal values at the same times."""

    sensor: str
    effect: float
    value: float
    shown: str
    hours: float
    measuring: Annotated[float, Meta(description="What the mere fact of measuring it adds.")]
    change: Annotated[float, Meta(description="What its course in the last hours has added.")]
    worst: Annotated[float | None, Meta(description="The step's value furthest from normal.")]
    worst_shown: str
    worst_hours: float | None
    normal: str


class Listed(Current, kw_only=True):
    trend: Annotated[list[tuple[float, float]], Meta(description="Hours and risk, lately.")] = []
    drivers: list[Driver] = []
    drivers_age_seconds: float | None = None


class Detailed(Current, kw_only=True):
    history: Annotated[list[Risk], Meta(description="Each step, after all revisions so far.")] = []
    drivers: list[Driver] = []
    model: str
    simulated: bool


class Overview(Struct):
    """The admitted patients: first high alerts, then those with no risk, then by falling risk."""

    patients: list[Listed]
    outcome: str
    thresholds: dict[str, float]
    stale_after_seconds: float
    silent: bool
    simulated: bool
    demo: bool
    store_failing: bool
    refusing: Annotated[bool, Meta(description="Whether a message was refused lately.")]
    model: str


class LeftOut(Struct):
    name: str
    reason: str


class Accepted(Struct):
    """The message is on disk."""

    patients: list[Current]
    left_out: list[LeftOut]


class Refusal(Struct):
    """Nothing of the request was kept."""

    error: str


def _risk_fields(task: Task, start: int, time: int | None, risks: list[float]) -> dict:
    known = not math.isnan(risks[0])
    return {
        "time": None if time is None else Clock.UTC.moment(time),
        "hours": None if time is None else (time - start) / HOUR,
        "risk": risks[task.lead_of(risks)] if known else None,
        "risks": dict(zip(task.outputs, risks, strict=True)) if known else {},
    }


def current_fields(ward: LiveWard, patient: str, stay: Stay, now: int, stale_after: float) -> dict:
    """Those of `Current`. A silent server tells only how fresh the readings are."""
    fields: dict[str, object] = {
        "patient": patient,
        "stay": stay.name,
        "place": stay.place or "",
        "admitted": Clock.UTC.moment(stay.since),
    }
    if not ward.is_admitted(stay):
        return fields | {"status": "discharged"}
    if ward.is_pending(stay) or not (issue := ward.trail.latest(stay)):
        return fields | {"status": "pending"}
    fields |= _issue_fields(issue)
    if issue.time is not None:
        age = max(now - issue.time, 0) / 1000
        fields |= {"age_seconds": age, "stale": age > stale_after}
    if ward.silent:
        fields |= {"risk": None, "risks": {}, "status": "silent", "alert": NO_ALERT, "rule": ""}
    return fields


def _issue_fields(issue: AuditEntry) -> dict:
    """Those of `Risk`."""
    texts = {name: getattr(issue, name) for name in ("status", "alert", "rule", "cautions")}
    return _risk_fields(issue.task, issue.start, issue.time, issue.risks) | texts


def step(task: Task, start: int, verdict: Assessment) -> Risk:
    return Risk(
        **_risk_fields(task, start, start + verdict.time, verdict.risks),
        status=STATUSES[verdict.status],
        alert=LEVELS[verdict.level],
        rule=verdict.rule,
        cautions=verdict.cautions,
    )


def issued(issue: AuditEntry) -> Issued:
    return Issued(
        **_issue_fields(issue),
        at=Clock.UTC.epoch + dt.timedelta(milliseconds=issue.at),
        silent=issue.silent,
        model=issue.model,
    )
