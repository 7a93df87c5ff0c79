"""An epoch's batches.

The network runs over *sequences*: each training stay, and for some examples that awaited a result,
a copy of their stay as it was known then. data/late_results.py gives the reason.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slan_runtime.arrays import ranges, run_starts
from slan_runtime.clock import milliseconds
from slan_runtime.timeline.forks import Moments
from slan_runtime.timeline.snapshots import Snapshots, latest_step
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..data.late_results import draw_per_stay
from ..scans.packing import lay_out, padded
from ..scans.transfer import Arrays
from ..settings import TrainingSettings
from .augment import Augmented, Augmenter
from .distributed import ONE_PROCESS, Processes
from .twins import Twins, draw_twins

DROPOUT_MASKS = 4096
"""Rows pick their dropout from this many masks; drawing one each would double an epoch."""

FillGaps = Callable[[Steps], Steps]
"""An imputation. Only the study of it has one."""


def unfilled(steps: Steps) -> Steps:
    """Leave the gaps as they are."""
    return steps


@dataclass(frozen=True)
class EpochExamples:
    """The examples that one epoch learns from, and where in its sequences each is read."""

    snapshots: Snapshots
    example: np.ndarray
    """[snapshots] positions in `Dataset.examples`."""
    weight: np.ndarray
    """[snapshots]"""
    copied_stays: np.ndarray
    """The training stay of each sequence that follows the training stays themselves."""


@dataclass(frozen=True)
class _Epoch:
    """The real sequences, then each pair's better twin, then each pair's worse one."""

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
            {
                name: np.concatenate([self.per_row[name], of_pairs, of_pairs])
                for name, of_pairs in per_row.items()
            },
            twins.margin,
        )

    def batch(
        self, sequences: np.ndarray, pairs: np.ndarray, sensors: int, room: Callable[[int], int]
    ) -> Arrays:
        worse = len(self.steps) - len(self.margin) + pairs
        better = worse - len(self.margin)
        sequences = np.concatenate([sequences, better, worse])
        chosen = self.steps[sequences]
        first_read = self.read_bounds[sequences]
        stop_read = self.read_bounds[sequences + 1]
        reads = ranges(first_read, stop_read)
        moved_by = chosen.stay_bounds[:-1] - self.steps.stay_bounds[sequences]
        read = self.read[reads] + np.repeat(moved_by, stop_read - first_read)

        arrays = lay_out(chosen, read, sensors, room)
        arrays["target"] = padded(self.target[reads], len(arrays["read"]))
        arrays["weight"] = padded(self.weight[reads], len(arrays["read"]))
        if len(pairs):
            arrays["twins"] = np.arange(len(reads) - 2 * len(pairs), len(reads))
            arrays["margin"] = self.margin[pairs]
        rows = ranges(self.row_bounds[sequences], self.row_bounds[sequences + 1])
        for name, values in self.per_row.items():
            arrays[name] = padded(values[rows], len(arrays["value"]))
        return arrays


class Epochs:
    """Draws the batches of each epoch from a data set."""

    def __init__(
        self, dataset: Dataset, settings: TrainingSettings, fill_gaps: FillGaps = unfilled
    ) -> None:
        self._dataset = dataset
        self._settings = settings
        self.fill_gaps = fill_gaps
        self.augmenter = Augmenter(dataset, settings)
        self.batches = math.ceil(dataset.stays / settings.batch)
        self._weight = _example_weights(dataset, settings)
        has_order = any(sensor.worse and sensor.learned for sensor in dataset.schema.series)
        self._pairs_per_batch = math.ceil(settings.twins * settings.batch) if has_order else 0

    def draw(
        self,
        random: np.random.Generator,
        room: Callable[[int], int] = int,
        processes: Processes = ONE_PROCESS,
    ) -> Iterator[Arrays]:
        """Yield each batch as the fields of `Packed` and the other arguments of the loss.

        Everything random is drawn for the whole epoch, so it is the same for any number of
        processes.
        """
        examples = self.draw_examples(random)
        steps = examples.snapshots.steps
        order = self._order(examples.copied_stays, random)
        # Copies make each batch larger, and leave the number of batches as it is.
        size = math.ceil(self._settings.batch * len(order) / self._dataset.stays)
        epoch = self._with_targets(examples, self._perturbations(steps, random))
        useful = (np.diff(epoch.read_bounds) > 0) & (np.diff(epoch.row_bounds) > 0)
        order = order[useful[order]]
        starts = range(0, len(order), size)
        pairs = self._pairs_per_batch * len(starts)
        if pairs:
            twins = draw_twins(steps, self._dataset.schema, pairs, random)
            epoch = epoch.with_twins(twins, self._perturbations(twins.better, random))

        for number, start in enumerate(starts):
            sequences = processes.share_of(order[start : start + size])
            scale = processes.count  # The processes' gradients are averaged.
            if not len(sequences):  # The others still wait for this process's gradient.
                sequences = order[:1]
                scale = 0
            batch_pairs = processes.share_of(np.arange(number, pairs, len(starts)))
            arrays = epoch.batch(sequences, batch_pairs, len(self._dataset.schema.series), room)
            arrays["weight"] *= scale
            if len(batch_pairs):
                twin_weight = processes.count * self._settings.twin_weight / self._pairs_per_batch
                arrays["twin_weight"] = np.array([twin_weight])
            yield arrays

    def draw_examples(self, random: np.random.Generator) -> EpochExamples:
        """Draw an epoch's sequences, and find the step at which each example is read."""
        dataset = self._dataset
        sequences = self.augmenter.draw(random)
        moments = Moments(dataset.examples.stay, dataset.examples.time)
        example = np.arange(len(moments))
        weight = self._weight
        copied_stays = np.empty(0, int)
        if late := dataset.late:
            drawn = draw_per_stay(moments.stay, late.awaited, random)
            cuts = moments[drawn.example]
            readings = late.cohort.cut_at(cuts).readings(milliseconds(dataset.resolution))
            copies = self.augmenter.draw_from(readings, len(cuts), random)
            sequences = Augmented(
                Steps.concatenate([sequences.steps, copies.steps]),
                np.append(sequences.usable_from, copies.usable_from),
            )
            in_copies = cuts.replace(stay=dataset.stays + np.arange(len(cuts)))
            moments = Moments.concatenate([moments[~late.awaited], in_copies])
            example = np.append(example[~late.awaited], drawn.example)
            weight = np.append(weight[~late.awaited], weight[drawn.example] * drawn.stands_for)
            copied_stays = cuts.stay

        steps = self.fill_gaps(sequences.steps)
        step = latest_step(steps, moments)
        used = (step >= 0) & (moments.time >= sequences.usable_from[moments.stay])
        return EpochExamples(
            Snapshots(steps, step[used]), example[used], weight[used], copied_stays
        )

    def _perturbations(self, steps: Steps, random: np.random.Generator) -> Arrays:
        """Each row's noise and dropout mask, where the settings ask for them."""
        settings = self._settings
        rows = len(steps.value)
        arrays = Arrays()
        if settings.noise or settings.offset:
            shape = len(steps), len(self._dataset.schema.series)
            offsets = settings.offset * random.standard_normal(shape, np.float32)
            noise = settings.noise * random.standard_normal(rows, np.float32)
            arrays["noise"] = noise + offsets[steps.stay_of_row, steps.sensor]
        if settings.dropout:
            arrays["masks"] = random.integers(DROPOUT_MASKS, size=rows, dtype=np.int16)
        return arrays

    def _with_targets(self, drawn: EpochExamples, per_row: Arrays) -> _Epoch:
        """Examples that fall on one step share it, with their weighted mean as its target."""
        examples = self._dataset.examples[drawn.example]
        starts = np.flatnonzero(run_starts(drawn.snapshots.step))
        weight = np.add.reduceat(drawn.weight, starts)[:, None]
        main = np.add.reduceat(drawn.weight[:, None] * examples.value, starts) / weight
        auxiliary = self._dataset.auxiliary[examples.row[starts]]
        auxiliary_share = np.where(np.isnan(auxiliary), 0, self._settings.auxiliary_weight)
        return _Epoch(
            drawn.snapshots.steps,
            read=drawn.snapshots.step[starts],
            target=np.column_stack([main, np.nan_to_num(auxiliary)]),
            weight=weight * np.column_stack([np.ones_like(main), auxiliary_share]),
            per_row=per_row,
            margin=np.empty(0),
        )

    def _order(self, copied_stays: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The sequences in the order of the batches. A copy comes as often as its stay does."""
        order = self._order_of_stays(random)
        if not len(copied_stays):
            return order
        stays = self._dataset.stays
        times_drawn = np.bincount(order, minlength=stays)[copied_stays]
        copies = np.repeat(stays + np.arange(len(copied_stays)), times_drawn)
        return random.permutation(np.append(order, copies))

    def _order_of_stays(self, random: np.random.Generator) -> np.ndarray:
        """A shuffle or, with oversampling, a draw in which every class is equally likely."""
        dataset = self._dataset
        if not (self._settings.oversample and dataset.task.outcome_kind.can_oversample):
            return random.permutation(dataset.stays)
        classes = dataset.stay_classes()
        chance = 1 / np.bincount(classes)[classes]
        return random.choice(dataset.stays, dataset.stays, p=chance / chance.sum())


def _example_weights(dataset: Dataset, settings: TrainingSettings) -> np.ndarray:
    """Each example's share of the loss, such that a batch's add up to about 1.

    It may depend on the example's hour, but never on how long its record goes on.
    """
    weight = np.ones(len(dataset.examples))
    if not dataset.rolling:
        at_last_hour = dataset.examples.time == milliseconds(dataset.task.window)
        spread_evenly = (1 - settings.last_hour_share) / len(dataset.task.every_hour)
        weight = spread_evenly + np.where(at_last_hour, settings.last_hour_share, 0)
    return weight * dataset.stays / weight.sum() / settings.batch
