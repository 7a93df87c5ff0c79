"""Stored stays as the `Scores` that the batch engine gives too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..clock import NEVER, Clock
from ..ingest_report import IngestReport
from ..model_file.session import Session
from ..scores import Scores
from ..scoring.assessments import Assessment, Assessments
from ..scoring.evidence import Evidence
from ..store.stays import StoredStay
from ..timeline.cohort import Stays


class ScoredStay(NamedTuple):
    """A stay, with the name of its patient and the steps to show."""

    patient: str
    stay: StoredStay
    steps: list[Assessment]


def as_scores(
    session: Session,
    scored: list[ScoredStay],
    clock: Clock,
    report: IngestReport,
    evidence: Callable[[], Evidence],
) -> Scores:
    """The stays' scores. `evidence` is called only for an explanation."""
    stay_of_step = [number for number, each in enumerate(scored) for _ in each.steps]
    steps = [step for each in scored for step in each.steps]
    assessments = Assessments.of(stay_of_step, steps, session.outputs)
    return Scores(session, clock, as_stays(scored), assessments, report, evidence)


def as_stays(scored: list[ScoredStay]) -> Stays:
    """The stays as a cohort holds them."""
    return Stays(
        np.array([each.patient for each in scored], object),
        np.array([each.stay.name for each in scored], object),
        np.array([each.stay.hour_zero for each in scored], np.int64),
        np.full(len(scored), NEVER),
    )
