"""The runner that all studies share: one variant and one seed, trained once and then remembered."""

import dataclasses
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
from slan_runtime.evaluation.drift import samples
from slan_runtime.ingest_report import IngestReport
from slan_runtime.timeline.steps import Steps

from ..baselines.classical import fit_classical
from ..data.dataset import Dataset, HeldOut, make_dataset
from ..data.labelled_cohort import read_material
from ..fitting.batches import Epochs
from ..fitting.distributed import Team
from ..fitting.finalize import judge
from ..fitting.loop import Fit
from ..fitting.train import Progress, checked_dataset, new_predictor
from ..scans.scan import predict
from ..settings import Settings, Sources
from .attention import attention_by_sensor
from .changes import NONE, Change, imputed

Tables = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Variant:
    name: str
    level: float | None = None
    tables: Tables = field(default_factory=dict)
    """Settings over the user's."""
    change: Change = NONE
    classical: str = ""
    """One of `CLASSICAL`, in place of a network."""

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name} at {self.level:g}"


class Result(msgspec.Struct, frozen=True):
    figures: dict[str, dict[str, float]]
    """Per held-out split."""
    seconds: float
    attention: list[tuple[float, float]]
    """For a SLAN with attention, as `attention_by_sensor` gives it."""


class Trials:
    """A result is filed under all that it depends on, so studies in one folder share theirs."""

    def __init__(
        self,
        settings: Callable[[Tables], Settings],
        seeds: int,
        folder: Path,
        progress: Progress,
        team: Team,
    ) -> None:
        """`settings` gives the user's settings under a variant's tables."""
        self._settings, self._folder, self._progress, self._team = settings, folder, progress, team
        self._material = read_material(settings({}), report := IngestReport())
        self.base = settings({}).settled(self._material.rolling)
        self.dataset = checked_dataset(self._material, self.base, report, progress)
        first = self.base.training_for(self.dataset.stays).seed
        self.seeds = range(first, first + seeds)
        digest = hashlib.sha256(self.dataset.digest().encode())
        for table in (self._material.cohort.measurements, self._material.labels):
            for column in table.columns():
                digest.update(np.ascontiguousarray(column).data)
        self._data = digest.hexdigest()

    def run(self, variant: Variant) -> list[Result]:
        return [self._remembered(variant, seed) for seed in self.seeds]

    def _remembered(self, variant: Variant, seed: int) -> Result:
        tables = {name: dict(table) for name, table in variant.tables.items()}
        tables.setdefault("training", {})["seed"] = seed
        if variant.classical:
            tables["training"] |= {"last_hour_share": 1, "monitored": 0}
        settings = self._settings(tables).settled(self.dataset.rolling)
        anywhere = msgspec.structs.replace(settings, sources=Sources())
        key = [version("slan"), self._data, anywhere, variant.change, variant.classical]
        text = msgspec.json.encode(key, order="sorted")
        file = self._folder / f"{hashlib.sha256(text).hexdigest()[:20]}.json"
        if not file.exists():
            write_atomically(file, msgspec.json.encode(self._trial(variant, settings, seed)))
        result = msgspec.json.decode(file.read_bytes(), type=Result)
        line = "{}, seed {}: validation AUROC {auroc:.4f}, AUPRC {auprc:.4f}, in {:.0f} s."
        self._progress.note(
            line.format(variant, seed, result.seconds, **result.figures["validation"])
        )
        return result

    def _trial(self, variant: Variant, settings: Settings, seed: int) -> Result:
        start, attention = time.perf_counter(), []
        dataset = make_dataset(variant.change.apply(self._material, seed), settings)
        training = settings.training_for(dataset.stays)
        epochs = Epochs(dataset, training)
        if variant.classical:
            logits = fit_classical(variant.classical, dataset, epochs.charts.plain, seed)
        else:
            # The scaling comes from what was measured, whatever is then filled in.
            model = new_predictor(dataset, epochs.charts.plain, settings).to(self._team.device)
            if how := variant.change.imputation:
                values = samples(epochs.charts.plain, model.sensors)[: model.sensors]
                mean = np.array([own.mean() if len(own) else 0 for own in values])
                epochs.refill = lambda steps: imputed(steps, how, mean)
                dataset = _refilled(dataset, epochs.refill)
            for member in range(len(model.members)):
                fit = Fit(model, member, dataset, training, epochs, self._team)
                while not fit.finished:
                    fit.epoch()

            def logits(part: HeldOut) -> np.ndarray:
                return predict(model, model.members, part.snapshots)

        found = {name: logits(part) for name, part in dataset.held_out.items()}
        as_trained = not (training.oversample or variant.classical)
        calibration, figures = judge(dataset, found, as_trained=as_trained)
        if not all(calibration.scale):  # which leaves no ranking to measure
            for name, part in dataset.held_out.items():
                figures[name] |= part.headline(found[name], dataset.task)
        if not variant.classical and (settings.model.arch, settings.model.aggregation) == (
            "slan",
            "attention",
        ):
            attention = attention_by_sensor(model.cpu(), dataset.validation.snapshots.steps)
        return Result(figures, time.perf_counter() - start, attention)


def _refilled(dataset: Dataset, refill: Callable[[Steps], Steps]) -> Dataset:
    parts: dict[str, Any] = {}
    for name, part in dataset.held_out.items():
        snapshots = dataclasses.replace(part.snapshots, steps=refill(part.snapshots.steps))
        parts[name] = dataclasses.replace(part, snapshots=snapshots)
    return dataclasses.replace(dataset, **parts)
