"""Proof that a model file computes what a run trained."""

import numpy as np

from slan_runtime import SlanError
from slan_runtime.ingest_report import IngestReport
from slan_runtime.model import Model
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.steps import Steps
from slan_train.runs import Run

from .parity import differences
from .stays import ragged_stays


def source_run(model: Model) -> Run | None:
    """The run under runs/ that the file was exported from."""
    wanted = model.card.provenance.run
    return next(
        (run for run in Run.all() if run.finished and run.card.provenance.run == wanted), None
    )


def sample_stays(model: Model, cohort: Cohort, most: int, report: IngestReport) -> Steps:
    """Up to `most` of the stays, spread evenly from the shortest to the longest."""
    steps = cohort.steps(model.resolution, report)
    by_length = np.argsort(steps.lengths, kind="stable")
    return steps[
        by_length[np.linspace(len(steps) - 1, 0, min(most, len(steps))).round().astype(int)]
    ]


def verify(model: Model, run: Run, given: Steps | None) -> dict[str, float]:
    """The largest difference in risk from the run's float64 torch cell, for each check."""
    predictor, card = run.predictor(), run.card
    if (card.sensors, card.resolution, card.task) != (
        model.card.sensors,
        model.card.resolution,
        model.card.task,
    ):
        raise SlanError(
            "The file's sensors, steps or task are not those of "
            f"{run.folder}; name the right --run."
        )
    if model.card.calibration.site_digest:
        predictor.calibrate(model.card.calibration)
    results = {}
    for kind, steps in {"synthetic": ragged_stays(predictor, model.schema), "given": given}.items():
        if steps is not None:
            for way, difference in differences(model.session, predictor, steps).items():
                results[f"{len(steps):,} {kind} stays, {len(steps.time):,} steps, {way}"] = (
                    difference
                )
    return results
