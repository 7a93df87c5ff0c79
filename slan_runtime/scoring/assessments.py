"""What is shown for many stays at many moments: the batch engine's risks, statuses and alerts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import limits
from ..ingest_report import IngestReport
from ..model_file.card import Card
from ..model_file.session import Session
from ..parallel import MANY_ROWS, parallel_map
from ..streaming.stay_scorer import Assessment
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments
from ..timeline.snapshots import Bedside
from . import alerts
from .batches import run_steps

_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Assessments(Moments):
    """A `Assessment` for each moment."""

    risk: np.ndarray
    """[moments, outputs], as is `spread`. NaN before a stay's first valid reading."""
    spread: np.ndarray
    sensors_seen: np.ndarray
    status: np.ndarray
    level: np.ndarray
    rule: np.ndarray
    cautions: np.ndarray

    @classmethod
    def of(cls, verdicts: Sequence[tuple[int, Assessment]], outputs: int) -> Assessments:
        """From verdicts, each with its stay."""
        each = np.dtype((float, (outputs,)))
        kinds: list[Any] = [int, np.int64, each, each, int, int, int, object, object]
        rows = [(stay, *verdict) for stay, verdict in verdicts]
        columns = tuple(zip(*rows, strict=True)) or ((),) * len(kinds)
        return cls(*map(np.fromiter, columns, kinds))


def history(session: Session, cohort: Cohort, report: IngestReport | None = None) -> Assessments:
    """A row for each step in which something became known, with only what was known by then."""
    parts = cohort.parts(_ROWS_AT_ONCE)

    def prepare(part: Cohort) -> tuple[Moments, Bedside, IngestReport]:
        counts = IngestReport()
        return *part.history(session.resolution, counts), counts

    prepared = parallel_map(
        prepare, [part for _, part in parts], worth=len(cohort.measurements) > MANY_ROWS
    )
    found = []
    for (first_stay, _), (moments, bedside, counts) in zip(parts, prepared, strict=True):
        risks, _ = assess(session, moments, bedside)
        found.append(risks.replace(stay=risks.stay + first_stay))
        if report:
            report.add_counts([counts])
    return Assessments.concatenate(found)


def assess(session: Session, moments: Moments, bedside: Bedside) -> tuple[Assessments, np.ndarray]:
    """What stood at each moment, and its logits."""
    limits.require_at_most(
        bedside.steps.lengths.max(initial=0),
        limits.STEPS_PER_STAY,
        "A stay's number of steps",
        "give --stays to divide it, or use a model with longer steps",
    )
    card, seen = session.manifest.card, bedside.sensors_seen_then
    results = run_steps(session, bedside.steps, origin=bedside.origin)

    def then(per_step: np.ndarray) -> np.ndarray:
        return np.append(per_step, np.full((1, session.outputs), np.nan), 0)[bedside.step]

    risk = then(results["risk"])
    level = np.append(_levels(card, bedside, results["risk"][:, 0]), alerts.Level.NONE)
    risks = Assessments(
        moments.stay,
        moments.time,
        risk,
        then(results["spread"]) if "spread" in results else risk * 0,
        seen,
        alerts.status(card, moments.time, seen),
        *alerts.with_rule(card, level[bedside.step], bedside.crisis),
        bedside.caution,
    )
    return risks, then(results["logit"])


def _levels(card: Card, bedside: Bedside, risk: np.ndarray) -> np.ndarray:
    """The level of each step. A fork's follow on from its trunk's, so those come first."""
    risk = alerts.meaningful(card.fewest_sensors, risk, bedside.sensors_seen)
    thresholds, bounds = card.calibration.alerts, bedside.steps.stay_bounds
    levels = alerts.levels_along(thresholds, risk, bounds)
    if (bedside.origin < 0).all():
        return levels
    before = np.append(levels, alerts.Level.NONE)[bedside.origin]
    return alerts.levels_along(thresholds, risk, bounds, before)
