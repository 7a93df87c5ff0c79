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
    """Find the run under runs/ that the file was exported from."""
    for run in Run.all():
        if run.finished and run.card.provenance.run == model.card.provenance.run:
            return run
    return None


def sample_stays(model: Model, cohort: Cohort, most: int, report: IngestReport) -> Steps:
    """Choose up to `most` of the stays, spread evenly from the longest to the shortest."""
    steps = cohort.steps(model.resolution, report)
    by_length = np.argsort(steps.lengths, kind="stable")
    ranks = np.linspace(len(steps) - 1, 0, min(most, len(steps))).round().astype(int)
    return steps[by_length[ranks]]


def verify(model: Model, run: Run, given: Steps | None) -> dict[str, float]:
    """Return the largest difference in risk from the run's float64 torch cell, for each check."""
    predictor = run.predictor()
    if (
        run.card.sensors != model.card.sensors
        or run.card.resolution != model.card.resolution
        or run.card.task != model.card.task
    ):
        raise SlanError(
            "The file's sensors, steps or task are not those of "
            f"{run.folder}; name the right --run."
        )
    if model.card.calibration.site_digest:
        predictor.calibrate(model.card.calibration)
    samples = {"synthetic": ragged_stays(predictor, model.schema)}
    if given is not None:
        samples["given"] = given
    results = {}
    for kind, steps in samples.items():
        sample = f"{len(steps):,} {kind} stays, {len(steps.time):,} steps"
        for way, difference in differences(model.session, predictor, steps).items():
            results[f"{sample}, {way}"] = difference
    return results
