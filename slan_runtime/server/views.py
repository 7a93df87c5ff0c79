"""What the server says about patients. These are the shapes of its JSON."""

import datetime as dt
import enum
import math
from typing import Annotated

from msgspec import Meta, Struct

from ..clock import HOUR, Clock
from ..outcomes.task import Task
from ..scoring.alerts import LEVELS, NO_ALERT, STATUSES
from ..scoring.assessments import Assessment
from ..store.audit_log import AuditEntry
from ..store.stays import StoredStay
from ..ward.live import LiveWard

TREND_STEPS = 48


class Availability(enum.StrEnum):
    """The statuses of a stay for which the server shows no risk."""

    PENDING = "pending"
    DISCHARGED = "discharged"
    SILENT = "silent"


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
    age_seconds: Annotated[float | None, Meta(description="Of the newest vital sign.")] = None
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
    """A patient on the ward page."""

    trend: Annotated[list[tuple[float, float]], Meta(description="Hours and risk, lately.")] = []
    drivers: list[Driver] = []
    drivers_age_seconds: float | None = None


class Detailed(Current, kw_only=True):
    """A patient's latest stay in full."""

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
    """A value or a movement that had no effect."""

    name: str
    reason: str


class Accepted(Struct):
    """The message is on disk."""

    patients: list[Current]
    left_out: list[LeftOut]

    def left_out_lines(self) -> list[str]:
        """A sentence for each reason."""
        names: dict[str, list[str]] = {}
        for each in self.left_out:
            names.setdefault(each.reason, []).append(each.name)
        return [f"Left out {reason}: {', '.join(which)}." for reason, which in names.items()]


class Refusal(Struct):
    """Nothing of the request was kept."""

    error: str


def current_fields(ward: LiveWard, stay: StoredStay, now: int, stale_after: float) -> dict:
    """The fields of `Current`. A silent server tells only how fresh the readings are."""
    fields: dict[str, object] = {
        "patient": ward.census.name(stay.chart),
        "stay": stay.name,
        "place": stay.place,
        "admitted": Clock.UTC.moment(stay.since),
    }
    if not stay.is_open:
        return fields | {"status": Availability.DISCHARGED}
    entry = ward.store.audit_log.latest(stay)
    if not entry or ward.is_pending(stay):
        # The risk is outdated, but its alert holds until another is known.
        held = {"alert": entry.alert, "rule": entry.rule} if entry and not ward.silent else {}
        return fields | held | {"status": Availability.PENDING}
    fields |= _entry_fields(entry)
    if entry.monitored is not None:
        age = max(now - entry.monitored, 0) / 1000
        fields |= {"age_seconds": age, "stale": age > stale_after}
    if ward.silent:
        fields |= {"risk": None, "risks": {}, "alert": NO_ALERT, "rule": ""}
        fields["status"] = Availability.SILENT
    return fields


def step(task: Task, start: int, assessment: Assessment) -> Risk:
    """One step of a stay that began at `start`."""
    return Risk(
        **_risk_fields(task, start, start + assessment.time, assessment.risks),
        status=STATUSES[assessment.status],
        alert=LEVELS[assessment.level],
        rule=assessment.rule,
        cautions=assessment.cautions,
    )


def issued(entry: AuditEntry) -> Issued:
    """One entry of the audit log."""
    return Issued(
        **_entry_fields(entry),
        at=Clock.UTC.epoch + dt.timedelta(milliseconds=entry.at),
        silent=entry.silent,
        model=entry.model,
    )


def _entry_fields(entry: AuditEntry) -> dict:
    """The fields of `Risk`."""
    return _risk_fields(entry.task, entry.start, entry.time, entry.risks) | {
        "status": entry.status,
        "alert": entry.alert,
        "rule": entry.rule,
        "cautions": entry.cautions,
    }


def _risk_fields(task: Task, start: int, time: int | None, risks: list[float]) -> dict:
    known = not math.isnan(risks[0])
    return {
        "time": None if time is None else Clock.UTC.moment(time),
        "hours": None if time is None else (time - start) / HOUR,
        "risk": risks[task.lead_of(risks)] if known else None,
        "risks": dict(zip(task.outputs, risks, strict=True)) if known else {},
    }
