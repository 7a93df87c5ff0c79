"""What all studies share. A *trial* is one variant with one seed: trained once, then remembered."""

import functools
import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from slan_runtime.atomic import write_atomically
from slan_runtime.clock import milliseconds
from slan_runtime.evaluation.drift import samples
from slan_runtime.ingest_report import IngestReport
from slan_runtime.timeline.steps import Steps, build_steps

from ..baselines.classical import fit_classical
from ..data.dataset import Dataset, digest_of, make_dataset
from ..data.labelled_cohort import read_labelled_cohort
from ..fitting.batches import FillGaps, unfilled
from ..fitting.distributed import Processes
from ..fitting.finalize import calibrate_and_measure
from ..fitting.train import checked_dataset
from ..fitting.trainer import Progress, Silent, Trainer
from ..settings import Settings, Sources
from .attention import SensorAttention, attention_by_sensor
from .changes import NO_CHANGE, Change, Imputation, imputed

Tables = Mapping[str, Mapping[str, Any]]
"""Settings as slan.toml has them: by table, and then by name."""


@dataclass(frozen=True)
class Variant:
    """One of the things that a study compares."""

    name: str
    level: float | None = None
    """Its place on the study's axis, if that has one."""
    tables: Tables = field(default_factory=dict)
    """Settings that override the user's."""
    change: Change = NO_CHANGE
    classical: str = ""
    """One of `CLASSICAL`, in place of a network."""

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name} at {self.level:g}"


class TrialResult(msgspec.Struct, frozen=True):
    """What is remembered of a trial."""

    figures: dict[str, dict[str, float]]
    """Per held-out split."""
    seconds: float
    attention: list[SensorAttention]
    """Empty, except for a SLAN with attention."""


class Trials:
    """Runs variants on one data set.

    A result is filed under all that it depends on, so studies in one folder share theirs.
    """

    def __init__(
        self,
        settings: Callable[[Tables], Settings],
        seeds: int,
        folder: Path,
        progress: Progress,
        processes: Processes,
    ) -> None:
        """`settings` gives the user's settings, overridden by a variant's tables."""
        self._settings = settings
        self._folder = folder
        self._progress = progress
        self._processes = processes
        report = IngestReport()
        self._labelled = read_labelled_cohort(settings({}), report)
        self.base = settings({}).for_outcome(rolling=self._labelled.rolling)
        self.dataset = checked_dataset(self._labelled, self.base, report, progress)
        first_seed = self.base.training_for(self.dataset.stays).seed
        self.seeds = range(first_seed, first_seed + seeds)
        tables = [self._labelled.cohort.measurements, self._labelled.labels]
        self._data_digest = digest_of(self.dataset.digest().encode(), tables)

    def run(self, variant: Variant) -> list[TrialResult]:
        """Train a variant with each seed, unless that has been done before."""
        return [self._remembered(variant, seed) for seed in self.seeds]

    def _remembered(self, variant: Variant, seed: int) -> TrialResult:
        tables = {name: dict(table) for name, table in variant.tables.items()}
        tables.setdefault("training", {})["seed"] = seed
        if variant.classical:
            tables["training"]["last_hour_share"] = 1
        settings = self._settings(tables).for_outcome(rolling=self.dataset.rolling)
        file = self._file_for(variant, settings)
        if not file.exists():
            write_atomically(file, msgspec.json.encode(self._train(variant, settings, seed)))
        result = msgspec.json.decode(file.read_bytes(), type=TrialResult)
        figures = result.figures["validation"]
        self._progress.note(
            f"{variant}, seed {seed}: validation AUROC {figures['auroc']:.4f}, "
            f"AUPRC {figures['auprc']:.4f}, in {result.seconds:.0f} s."
        )
        return result

    def _file_for(self, variant: Variant, settings: Settings) -> Path:
        without_paths = msgspec.structs.replace(settings, sources=Sources())
        key = [version("slan"), self._data_digest, without_paths, variant.change, variant.classical]
        digest = hashlib.sha256(msgspec.json.encode(key, order="sorted")).hexdigest()
        return self._folder / f"{digest[:20]}.json"

    def _train(self, variant: Variant, settings: Settings, seed: int) -> TrialResult:
        start = time.perf_counter()
        dataset = make_dataset(variant.change.apply(self._labelled, seed), settings)
        attention = []
        if variant.classical:
            logits_of = fit_classical(variant.classical, dataset, _training_steps(dataset), seed)
            logits = {name: logits_of(part) for name, part in dataset.held_out.items()}
            as_trained = False
        else:
            fill_gaps = _imputation(variant.change.imputation, dataset)
            trainer = Trainer(dataset, settings, self._processes, fill_gaps)
            trainer.fit(Silent())
            logits = {name: part.logits(trainer.predict) for name, part in dataset.held_out.items()}
            as_trained = not trainer.training.oversample
            if settings.model.arch == "slan" and settings.model.aggregation == "attention":
                steps = dataset.validation_sample.snapshots.steps
                attention = attention_by_sensor(trainer.model.cpu(), steps)

        calibration, figures = calibrate_and_measure(dataset, logits, as_trained=as_trained)
        if not all(calibration.scale):  # A flat calibration leaves no ranking to measure.
            for name, part in dataset.held_out.items():
                figures[name] |= part.ranking(logits[name], dataset.task)
        return TrialResult(figures, time.perf_counter() - start, attention)


def _training_steps(dataset: Dataset) -> Steps:
    step_length = milliseconds(dataset.resolution)
    return build_steps(dataset.readings, dataset.stays, dataset.schema, step_length)


def _imputation(how: Imputation | None, dataset: Dataset) -> FillGaps:
    if how is None:
        return unfilled
    sensors = len(dataset.schema.series)
    measured = samples(_training_steps(dataset), sensors)[:sensors]
    mean = np.array([values.mean() if len(values) else 0 for values in measured])
    return functools.partial(imputed, how=how, mean=mean)
