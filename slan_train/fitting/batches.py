"""An epoch's batches."""

from collections.abc import Callable, Iterator

import numpy as np

from slan_runtime.timeline.arrays import ranges, run_starts
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import latest_step

from ..scans.packing import lay_out, padded
from ..scans.transfer import Arrays
from ..settings import TrainingSettings
from .augment import Recharting
from .dataset import Dataset

DROPOUT_MASKS = 4096
"""Rows pick their dropout from this many masks, since drawing each its own would double an epoch.
"""


class Epochs:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self.charts = Recharting(dataset, settings)
        self.batches = -(-dataset.stays // settings.batch)

        examples, share = dataset.examples, settings.last_hour_share
        # An example's weight may depend on its hour, but never on how long its record goes on.
        last = examples.time == milliseconds(dataset.task.window)
        weight = (
            np.ones(len(examples))
            if dataset.timed
            else (1 - share) / len(dataset.task.every_hour) + share * last
        )
        self._weight = weight * dataset.stays / weight.sum() / settings.batch

    def draw(
        self, random: np.random.Generator, room: Callable[[int], int] = int
    ) -> Iterator[Arrays]:
        """The fields of `Packed`, each logit's `target` and `weight`, and any `noise` and
        `masks`.
        """
        settings, steps = self._settings, self.charts.draw(random)
        read, target, weight = self._targets(latest_step(steps, self._dataset.examples))
        read_bounds = np.searchsorted(read, steps.stay_bounds)
        order = self._order(random)
        for start in range(0, len(order), settings.batch):
            stays = order[start : start + settings.batch]
            chosen, first, last = steps[stays], read_bounds[stays], read_bounds[stays + 1]
            reads = ranges(first, last)
            shift = np.repeat(chosen.stay_bounds[:-1] - steps.stay_bounds[stays], last - first)
            if not len(reads) or not len(chosen.value):
                continue
            arrays = lay_out(chosen, read[reads] + shift, len(self._dataset.schema.series), room)
            arrays["target"] = padded(target[reads], len(arrays["read"]))
            arrays["weight"] = padded(weight[reads], len(arrays["read"]))
            if settings.noise:
                noise = settings.noise * random.standard_normal(len(chosen.value), np.float32)
                arrays["noise"] = padded(noise, len(arrays["value"]))
            if settings.dropout:
                masks = random.integers(DROPOUT_MASKS, size=arrays["visible_bounds"][-1])
                arrays["masks"] = padded(masks, len(arrays["visible"]))
            yield arrays

    def _targets(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps to read. Examples that fall on one step share a read, as their
        weighted mean.
        """
        used = np.flatnonzero(step >= 0)
        examples, starts = self._dataset.examples[used], np.flatnonzero(run_starts(step[used]))
        weight = np.add.reduceat(self._weight[used], starts)
        main = np.add.reduceat(self._weight[used] * examples.value, starts) / weight
        others = self._dataset.auxiliary[examples.row[starts]]
        shares = np.column_stack(
            [np.ones(len(main)), self._settings.auxiliary_weight * ~np.isnan(others)]
        )
        return (
            step[used][starts],
            np.column_stack([main, np.nan_to_num(others)]),
            weight[:, None] * shares,
        )

    def _order(self, random: np.random.Generator) -> np.ndarray:
        stays, examples = self._dataset.stays, self._dataset.examples
        if not self._settings.oversample:
            return random.permutation(stays)
        positive = (np.bincount(examples.stay, examples.value) > 0).astype(int)
        chance = 1 / np.bincount(positive)[positive]
        return random.choice(stays, stays, p=chance / chance.sum())
