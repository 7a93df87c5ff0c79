"""A model's results on labelled stays, at the moments at which it is fair to evaluate it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..outcomes.labels import Examples, Labels
from ..outcomes.measures import has_both_classes
from ..outcomes.splits import SplitRule, patients_digest, split_digest
from ..records.conversion import refuse_heavy_losses
from ..records.records import Records
from ..records.splitting import labelled_patients, split_labels
from ..scoring.assessments import Assessments, assess
from ..timeline.cohort import Cohort
from ..timeline.measurements import valid_readings


@dataclass(frozen=True)
class SiteData:
    """A site's labelled data, and how it relates to the data that a model was trained on."""

    cohort: Cohort
    labels: Labels
    digest: str
    """The `split_digest` of the labels."""
    trained_on: bool
    """Whether these are the model's training labels, in the same split."""
    has_split: bool
    """Whether the split is the data's own or one that the model has seen, and not a new draw."""
    same_patients: bool
    """Whether the patients are those of the model's labels, whatever their labels are now."""

    @classmethod
    def of(cls, model: Model, records: Records, report: IngestReport) -> SiteData:
        """Check that the labels fit the model, split them, and match them to the stays."""
        table = records.require_labels()
        table.require_fits(model.card.task, report)
        for name in table.withheld:
            if model.schema.find(name):
                raise SlanError(
                    f"The label {table.outcome} derives from {name}, which the model takes as an "
                    "input."
                )
        patients = labelled_patients(records)
        training = model.card.cohort
        rule_applies = training.split.by == "random" or records.dated
        split = split_labels(records, training.split if rule_applies else SplitRule())
        trained_on = split_digest(patients, split) == training.split_digest
        if not trained_on:
            split = split_labels(records, SplitRule())
            report.note(
                "These are not the labels that the model was trained with; its figures hold only "
                "if the patients are new to it."
            )
        digest = split_digest(patients, split)
        calibrated_on = digest == model.card.calibration.site_digest

        cohort = records.cohort(model.schema, report)
        readings = valid_readings(cohort.measurements, model.schema, report)
        refuse_heavy_losses(readings, model.schema, report)
        return cls(
            cohort=cohort,
            labels=table.attach(cohort, split, report),
            digest=digest,
            trained_on=trained_on,
            has_split=trained_on or calibrated_on or table.split is not None,
            same_patients=patients_digest(patients) == training.patients_digest,
        )

    def require_known_split(self) -> None:
        """Refuse the training patients under other labels, whose seeded split would differ."""
        if self.same_patients and not self.has_split:
            raise SlanError(
                "These are the patients that the model was trained on, but with other labels, so "
                "it is unknown which were held out. Add the column from split.csv in the model's "
                "run folder to the labels. If these are other patients with the same identifiers, "
                "add a split column of your own, or evaluate with --split all."
            )


@dataclass(frozen=True)
class Predictions:
    """The examples that have a risk, and for each what the model was given and what it showed."""

    examples: Examples
    shown: Assessments
    logit: np.ndarray
    """[examples, outputs]"""
    static: np.ndarray
    """[examples, static features]"""
    excluded: dict[str, int]
    """How many examples were left out, by reason."""

    @property
    def risk(self) -> np.ndarray:
        """[examples, outputs]"""
        return self.shown.risk

    @classmethod
    def of(cls, model: Model, cohort: Cohort, labels: Labels) -> Predictions:
        """Run the model on these labels' stays, at the task's `evaluated_hours`."""
        task = model.card.task
        excluded = Counter[str]()
        if not task.horizon:
            task.examples(cohort, labels, [task.window], excluded)
        examples = task.examples(cohort, labels, task.evaluated_hours)
        bedside = cohort.at(examples, model.resolution)
        has_risk = bedside.has_risk
        if not has_risk.all():
            excluded["no reading stood at that hour"] = int(np.sum(~has_risk))
        examples = examples[has_risk]
        bedside = bedside.select(has_risk)
        if not has_both_classes(examples.value):
            raise SlanError(
                f"Of {len(labels):,} labels, those still at risk at hour {task.hours[0]:g} do not "
                "have both outcomes; use more stays."
            )
        shown, logit = assess(model.session, examples, bedside)
        static = bedside.then(bedside.steps.static, np.nan)
        return cls(examples, shown, logit, static, dict(excluded))
