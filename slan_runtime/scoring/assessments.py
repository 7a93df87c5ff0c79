"""What is shown for many stays at many moments: the batch engine's risks, statuses and alerts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import limits
from ..arrays import object_column
from ..ingest_report import IngestReport
from ..model_file.card import Card
from ..model_file.session import Session
from ..parallel import MANY_ROWS, parallel_map
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments
from ..timeline.snapshots import Bedside
from . import alerts
from .batches import run_steps

_ROWS_AT_ONCE = 1_000_000


class Assessment(NamedTuple):
    """What is shown for a stay at one time."""

    time: int
    risks: list[float]
    """For each output, as is `spreads`. NaN before the stay's first valid reading."""
    spreads: list[float]
    sensors_seen: int
    status: int
    level: int
    rule: str
    cautions: str


@dataclass(frozen=True)
class Assessments(Moments):
    """An `Assessment` for each moment."""

    risk: np.ndarray
    """[moments, outputs], as is `spread`."""
    spread: np.ndarray
    sensors_seen: np.ndarray
    status: np.ndarray
    level: np.ndarray
    rule: np.ndarray
    cautions: np.ndarray

    @classmethod
    def of(cls, stays: Sequence[int], rows: Sequence[Assessment], outputs: int) -> Assessments:
        """From assessments one by one, and the stay of each."""
        return cls(
            np.array(stays, int),
            np.array([row.time for row in rows], np.int64),
            np.array([row.risks for row in rows], float).reshape(-1, outputs),
            np.array([row.spreads for row in rows], float).reshape(-1, outputs),
            np.array([row.sensors_seen for row in rows], int),
            np.array([row.status for row in rows], int),
            np.array([row.level for row in rows], int),
            object_column([row.rule for row in rows]),
            object_column([row.cautions for row in rows]),
        )

    def as_list(self) -> list[Assessment]:
        """The rows one by one, without their stay."""
        _, *columns = self.columns()
        return list(map(Assessment, *(column.tolist() for column in columns)))


def blank_assessment(session: Session) -> Assessment:
    """What is shown for a stay that has no valid reading."""
    unknown = [math.nan] * session.outputs
    status = alerts.status(session.manifest.card, 0, sensors_seen=0)
    return Assessment(0, unknown, unknown, 0, status, alerts.Level.NONE, rule="", cautions="")


class _Prepared(NamedTuple):
    """A part of a cohort, ready for the model."""

    moments: Moments
    bedside: Bedside
    counts: IngestReport


def assess_every_step(
    session: Session, cohort: Cohort, report: IngestReport | None = None
) -> Assessments:
    """A row for each step in which something became known, with only what was known by then."""

    def prepare(part: Cohort) -> _Prepared:
        counts = IngestReport()
        moments, bedside = part.bedside_at_each_step(session.resolution, counts)
        return _Prepared(moments, bedside, counts)

    first_stays, parts = zip(*cohort.parts(_ROWS_AT_ONCE), strict=True)
    prepared = parallel_map(prepare, parts, threaded=len(cohort.measurements) > MANY_ROWS)
    found = []
    for first_stay, part in zip(first_stays, prepared, strict=True):
        assessments, _ = assess(session, part.moments, part.bedside)
        found.append(assessments.replace(stay=assessments.stay + first_stay))
    if report:
        report.add_counts(part.counts for part in prepared)
    return Assessments.concatenate(found)


def assess(session: Session, moments: Moments, bedside: Bedside) -> tuple[Assessments, np.ndarray]:
    """Run the model, and give what was shown at each moment, and its logits."""
    limits.require_at_most(
        bedside.steps.lengths.max(initial=0),
        limits.STEPS_PER_STAY,
        "A stay's number of steps",
        "give --stays to divide it, or use a model with longer steps",
    )
    card = session.manifest.card
    seen = bedside.sensors_seen_then
    results = run_steps(session, bedside.steps, origin=bedside.origin)

    def at_moments(per_step: np.ndarray) -> np.ndarray:
        return np.append(per_step, np.full((1, session.outputs), np.nan), 0)[bedside.step]

    risk = at_moments(results["risk"])
    level = np.append(_levels(card, bedside, results["risk"][:, 0]), alerts.Level.NONE)
    risks = Assessments(
        moments.stay,
        moments.time,
        risk,
        at_moments(results["spread"]) if "spread" in results else risk * 0,
        seen,
        alerts.status(card, moments.time, seen),
        *alerts.with_rule(card, level[bedside.step], bedside.crisis),
        bedside.caution,
    )
    return risks, at_moments(results["logit"])


def _levels(card: Card, bedside: Bedside, risk: np.ndarray) -> np.ndarray:
    """The level of each step. A fork's follow on from its trunk's, so those come first."""
    risk = alerts.meaningful(card.fewest_sensors, risk, bedside.sensors_seen)
    thresholds = card.calibration.alerts
    bounds = bedside.steps.stay_bounds
    levels = alerts.levels_along(thresholds, risk, bounds)
    if (bedside.origin < 0).all():
        return levels
    before = np.append(levels, alerts.Level.NONE)[bedside.origin]
    return alerts.levels_along(thresholds, risk, bounds, before)
