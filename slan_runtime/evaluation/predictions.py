"""A model's results on labelled stays, at the moments at which it is fair to judge it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..outcomes.splits import SplitRule, patients_digest, split_digest
from ..outcomes.task import Examples, Labels
from ..records.conversion import refuse_heavy_losses
from ..records.records import Records
from ..records.splitting import labelled_patients, split_labels
from ..scoring.assessments import Assessments, assess
from ..timeline.cohort import Cohort
from ..timeline.measurements import resolve
from .metrics import has_both_classes


@dataclass(frozen=True)
class SiteData:
    """Labelled data, and how it stands to a model."""

    cohort: Cohort
    labels: Labels
    digest: str
    trained_on: bool
    has_split: bool
    """Whether its split is the data's own or one that the model has seen, and not a new draw."""
    same_patients: bool
    """As the model's labels had, whatever their labels are now."""

    @classmethod
    def of(cls, model: Model, records: Records, report: IngestReport) -> SiteData:
        table = records.require_labels()
        patients = labelled_patients(records)
        summary = model.card.cohort
        table.require_fits(model.card.task, report)
        for name in filter(model.schema.find, table.withheld):
            raise SlanError(
                f"The label {table.outcome} derives from {name}, which the model takes as an input."
            )
        dated = summary.split.by == "random" or records.dated
        split = split_labels(records, summary.split if dated else SplitRule())
        trained_on = split_digest(patients, split) == summary.split_digest
        split = split if trained_on else split_labels(records, SplitRule())
        digest = split_digest(patients, split)
        if not trained_on:
            report.note(
                "These are not the labels that the model was trained with; its figures hold only "
                "if the patients are new to it."
            )
        cohort = records.cohort(model.schema, report)
        refuse_heavy_losses(
            resolve(cohort.measurements, model.schema, report), model.schema, report
        )
        has_split = (
            trained_on or table.split is not None or digest == model.card.calibration.site_digest
        )
        same = patients_digest(patients) == summary.patients_digest
        labels = table.attach(cohort, split, report)
        return cls(cohort, labels, digest, trained_on, has_split, same)

    def require_known_split(self) -> None:
        """A seeded split depends on the labels, so after a change it cannot be drawn again."""
        if self.same_patients and not self.has_split:
            raise SlanError(
                "These are the patients that the model was trained on, but with other labels, so "
                "it is unknown which were held out. Add the column from split.csv in the model's "
                "run folder to the labels. If these are other patients with the same identifiers, "
                "add a split column of your own, or evaluate with --split all."
            )


@dataclass(frozen=True)
class Predictions:
    """The examples at the task's judged hours, and for each what the model had and said."""

    examples: Examples
    shown: Assessments
    logit: np.ndarray
    """[examples, outputs]"""
    static: np.ndarray
    excluded: dict[str, int]

    @property
    def risk(self) -> np.ndarray:
        return self.shown.risk

    @classmethod
    def of(cls, model: Model, cohort: Cohort, labels: Labels) -> Predictions:
        task, excluded = model.card.task, Counter[str]()
        if not task.horizon:
            task.examples(cohort, labels, [task.window], excluded)
        examples = task.examples(cohort, labels, task.judged_hours)
        bedside = cohort.at(examples, model.resolution)
        has_risk = bedside.step >= 0
        if not has_both_classes(examples.value[has_risk]):
            raise SlanError(
                f"Of {len(labels):,} labels, those still at risk at hour {task.hours[0]:g} do not "
                "have both outcomes; use more stays."
            )
        if not has_risk.all():
            excluded["no reading stood at that hour"] = int(np.sum(~has_risk))
        shown, logit = assess(model.session, examples, bedside)
        static = bedside.steps.static[bedside.step[has_risk]]
        return cls(examples[has_risk], shown[has_risk], logit[has_risk], static, dict(excluded))
