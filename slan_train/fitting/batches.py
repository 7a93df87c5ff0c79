"""An epoch's batches."""

from collections.abc import Callable, Iterator

import numpy as np

from slan_runtime.timeline.arrays import ranges
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import latest_step
from slan_runtime.timeline.steps import build_steps

from ..scans.packing import lay_out, padded
from ..scans.transfer import Arrays
from ..settings import TrainingSettings
from .dataset import Dataset


class Epochs:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self.steps = build_steps(dataset.readings, dataset.stays, dataset.schema, milliseconds(dataset.resolution))
        self.batches = -(-dataset.stays // settings.batch)

    def draw(self, random: np.random.Generator, room: Callable[[int], int] = int) -> Iterator[Arrays]:
        """The fields of `Packed`, and a `target` and a `weight` for each logit's cross-entropy."""
        steps, examples, size = self.steps, self._dataset.examples, self._settings.batch
        # Examples that fall on one step share one read of it.
        step = latest_step(steps, examples)
        read, which = np.unique(step[step >= 0], return_inverse=True)
        count = np.bincount(which)
        target = (np.bincount(which, examples.value[step >= 0]) / count)[:, None]
        weight = (count * len(steps) / len(examples) / size)[:, None]
        read_bounds = np.searchsorted(read, steps.stay_bounds)

        order = self._order(random)
        for start in range(0, len(order), size):
            stays = order[start : start + size]
            chosen, first, last = steps[stays], read_bounds[stays], read_bounds[stays + 1]
            reads = ranges(first, last)
            shift = np.repeat(chosen.stay_bounds[:-1] - steps.stay_bounds[stays], last - first)
            arrays = lay_out(chosen, read[reads] + shift, len(self._dataset.schema.series), room)
            places = len(arrays["read"])
            yield arrays | {"target": padded(target[reads], places), "weight": padded(weight[reads], places)}

    def _order(self, random: np.random.Generator) -> np.ndarray:
        stays, examples = self._dataset.stays, self._dataset.examples
        if not self._settings.oversample:
            return random.permutation(stays)
        positive = (np.bincount(examples.stay, examples.value) > 0).astype(int)
        chance = 1 / np.bincount(positive)[positive]
        return random.choice(stays, stays, p=chance / chance.sum())
