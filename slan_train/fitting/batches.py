"""An epoch's batches."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slan_runtime.arrays import ranges, run_starts
from slan_runtime.clock import milliseconds
from slan_runtime.timeline.snapshots import latest_step
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..scans.packing import lay_out, padded
from ..scans.transfer import Arrays
from ..settings import TrainingSettings
from .augment import Augmenter
from .distributed import ALONE, Team
from .twins import Twins, draw_twins

DROPOUT_MASKS = 4096
"""Rows pick their dropout from this many masks; drawing one each would double an epoch."""


@dataclass(frozen=True)
class _Epoch:
    """The real stays, then each pair's better twin, then each pair's worse one."""

    steps: Steps
    read: np.ndarray
    """The steps whose logits carry a loss. `target` and `weight` have a row for each."""
    target: np.ndarray
    weight: np.ndarray
    per_row: Arrays
    """The noise and the dropout mask of each row of the steps."""
    margin: np.ndarray
    """[pairs]"""

    @functools.cached_property
    def read_bounds(self) -> np.ndarray:
        return np.searchsorted(self.read, self.steps.stay_bounds)

    @functools.cached_property
    def row_bounds(self) -> np.ndarray:
        return self.steps.step_bounds[self.steps.stay_bounds]

    def with_twins(self, twins: Twins, per_row: Arrays) -> "_Epoch":
        """A twin is read at its last step, and has no target. A pair shares its noise."""
        steps = Steps.concatenate([self.steps, twins.better, twins.worse])
        read = np.append(self.read, steps.stay_bounds[len(self.steps) + 1 :] - 1)
        return _Epoch(
            steps,
            read,
            padded(self.target, len(read)),
            padded(self.weight, len(read)),
            {name: np.concatenate([self.per_row[name], a, a]) for name, a in per_row.items()},
            twins.margin,
        )

    def batch(
        self, stays: np.ndarray, pairs: np.ndarray, sensors: int, room: Callable[[int], int]
    ) -> Arrays:
        steps, worse = self.steps, len(self.steps) - len(self.margin) + pairs
        stays = np.concatenate([stays, worse - len(self.margin), worse])
        chosen, first, last = steps[stays], self.read_bounds[stays], self.read_bounds[stays + 1]
        reads = ranges(first, last)
        rows = ranges(self.row_bounds[stays], self.row_bounds[stays + 1])
        shift = np.repeat(chosen.stay_bounds[:-1] - steps.stay_bounds[stays], last - first)
        arrays = lay_out(chosen, self.read[reads] + shift, sensors, room)
        arrays["target"] = padded(self.target[reads], len(arrays["read"]))
        arrays["weight"] = padded(self.weight[reads], len(arrays["read"]))
        if len(pairs):
            arrays["twins"] = np.arange(len(reads) - 2 * len(pairs), len(reads))
            arrays["margin"] = self.margin[pairs]
        size = len(arrays["value"])
        return arrays | {name: padded(a[rows], size) for name, a in self.per_row.items()}


class Epochs:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self.charts = Augmenter(dataset, settings)
        self.refill: Callable[[Steps], Steps] = lambda steps: steps
        """Lets a study fill the gaps in each epoch's steps."""
        self.batches = -(-dataset.stays // settings.batch)

        has_order = any(sensor.worse and sensor.learned for sensor in dataset.schema.series)
        self._pairs_per_batch = math.ceil(settings.twins * settings.batch) if has_order else 0

        examples, share = dataset.examples, settings.last_hour_share
        # An example's weight may depend on its hour, but never on how long its record goes on.
        last = examples.time == milliseconds(dataset.task.window)
        weight = (
            np.ones(len(examples))
            if dataset.rolling
            else (1 - share) / len(dataset.task.every_hour) + share * last
        )
        self._weight = weight * dataset.stays / weight.sum() / settings.batch

    def draw(
        self, random: np.random.Generator, room: Callable[[int], int] = int, team: Team = ALONE
    ) -> Iterator[Arrays]:
        """The fields of `Packed`, and the other arguments of the loss.

        Everything random is drawn for the whole epoch, so it is the same for a team of any size.
        """
        steps, counts_from = self.charts.draw(random)
        steps, examples = self.refill(steps), self._dataset.examples
        order = self._order(random)
        size = self._settings.batch
        counts = examples.time >= counts_from[examples.stay]
        read, target, weight = self._targets(np.where(counts, latest_step(steps, examples), -1))
        epoch = _Epoch(steps, read, target, weight, self._perturbations(steps, random), np.empty(0))
        useful = (np.diff(epoch.read_bounds) > 0) & (np.diff(epoch.row_bounds) > 0)
        order = order[useful[order]]
        starts = range(0, len(order), size)
        if pairs := self._pairs_per_batch * len(starts):
            twins = draw_twins(steps, self._dataset.schema, pairs, random)
            epoch = epoch.with_twins(twins, self._perturbations(twins.better, random))

        for number, start in enumerate(starts):
            stays, share = order[start : start + size][team.rank :: team.size], team.size
            if not len(stays):  # The others still wait for this process's gradient.
                stays, share = order[:1], 0
            pair = np.arange(number, pairs, len(starts))[team.rank :: team.size]
            arrays = epoch.batch(stays, pair, len(self._dataset.schema.series), room)
            arrays["weight"] *= share
            if len(pair):
                twin_weight = team.size * self._settings.twin_weight / self._pairs_per_batch
                arrays["twin_weight"] = np.array([twin_weight])
            yield arrays

    def _perturbations(self, steps: Steps, random: np.random.Generator) -> Arrays:
        settings, rows, arrays = self._settings, len(steps.value), Arrays()
        if settings.noise or settings.offset:
            offsets = settings.offset * random.standard_normal(
                (len(steps), len(self._dataset.schema.series)), np.float32
            )
            arrays["noise"] = (
                settings.noise * random.standard_normal(rows, np.float32)
                + offsets[steps.stay_of_row, steps.sensor]
            )
        if settings.dropout:
            arrays["masks"] = random.integers(DROPOUT_MASKS, size=rows, dtype=np.int16)
        return arrays

    def _targets(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps to read. Examples that fall on one step share it, as their weighted mean."""
        used = np.flatnonzero(step >= 0)
        examples, starts = self._dataset.examples[used], np.flatnonzero(run_starts(step[used]))
        weight = np.add.reduceat(self._weight[used], starts)
        main = np.add.reduceat(self._weight[used, None] * examples.value, starts) / weight[:, None]
        others = self._dataset.auxiliary[examples.row[starts]]
        shares = np.column_stack(
            [np.ones_like(main), self._settings.auxiliary_weight * ~np.isnan(others)]
        )
        return (
            step[used][starts],
            np.column_stack([main, np.nan_to_num(others)]),
            weight[:, None] * shares,
        )

    def _order(self, random: np.random.Generator) -> np.ndarray:
        stays, examples = self._dataset.stays, self._dataset.examples
        task = self._dataset.task
        if not self._settings.oversample or task.kind == "multi-label":
            return random.permutation(stays)
        value = np.maximum.reduceat(examples.value, np.flatnonzero(run_starts(examples.stay)))
        kind = value.argmax(1) if task.exclusive else value[:, 0].astype(int)
        chance = 1 / np.bincount(kind)[kind]
        return random.choice(stays, stays, p=chance / chance.sum())
