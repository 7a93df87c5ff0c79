"""An epoch's batches."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from slan_runtime.timeline.arrays import ranges, run_starts
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.snapshots import latest_step
from slan_runtime.timeline.steps import Steps

from ..scans.packing import lay_out, padded
from ..scans.transfer import Arrays
from ..settings import TrainingSettings
from .augment import Recharting
from .dataset import Dataset
from .team import ALONE, Team
from .twins import draw_twins

DROPOUT_MASKS = 4096
"""Rows pick their dropout from this many masks; drawing one each would double an epoch."""


class Epochs:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self.charts = Recharting(dataset, settings)
        self.refill: Callable[[Steps], Steps] = lambda steps: steps
        """Lets a study fill the gaps in each epoch's steps."""
        self.batches = -(-dataset.stays // settings.batch)

        has_order = any(sensor.worse for sensor in dataset.schema.series)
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
        """The fields of `Packed`, each logit's `target` and `weight`, and `noise` and `masks`.

        Everything random is drawn for the whole epoch, so it is the same for a team of any size.
        """
        steps, counts_from = self.charts.draw(random)
        steps, examples = self.refill(steps), self._dataset.examples
        order = self._order(random)
        size = self._settings.batch
        counts = examples.time >= counts_from[examples.stay]
        read, target, weight = self._targets(np.where(counts, latest_step(steps, examples), -1))
        per_row = self._perturbations(steps, random)
        useful = np.diff(np.searchsorted(read, steps.stay_bounds)) > 0
        useful &= np.diff(steps.step_bounds[steps.stay_bounds]) > 0
        order = order[useful[order]]
        batches = np.split(order, np.arange(size, len(order), size)) if len(order) else []

        # Twins follow the real stays, with one logit each and no target.
        real, pairs, margin = len(steps), self._pairs_per_batch * len(batches), np.empty(0)
        if pairs:
            better, worse, margin = draw_twins(steps, self._dataset.schema, pairs, random)
            alike = self._perturbations(better, random)
            per_row = {
                name: np.concatenate([a, alike[name], alike[name]]) for name, a in per_row.items()
            }
            steps = Steps.concatenate([steps, better, worse])
            read = np.append(read, steps.stay_bounds[real + 1 :] - 1)
            target, weight = padded(target, len(read)), padded(weight, len(read))
        read_bounds = np.searchsorted(read, steps.stay_bounds)
        row_bounds = steps.step_bounds[steps.stay_bounds]

        for number, batch in enumerate(batches):
            stays, share = batch[team.rank :: team.size], team.size
            pair = np.arange(number, pairs, len(batches))[team.rank :: team.size]
            if has_none := not len(stays):  # The others still wait for this process's gradient.
                stays = order[:1]
            stays = np.concatenate([stays, real + pair, real + pairs + pair])
            chosen, first, last = steps[stays], read_bounds[stays], read_bounds[stays + 1]
            reads, rows = ranges(first, last), ranges(row_bounds[stays], row_bounds[stays + 1])
            shift = np.repeat(chosen.stay_bounds[:-1] - steps.stay_bounds[stays], last - first)
            arrays = lay_out(chosen, read[reads] + shift, len(self._dataset.schema.series), room)
            arrays["target"] = padded(target[reads], len(arrays["read"]))
            arrays["weight"] = padded(share * (not has_none) * weight[reads], len(arrays["read"]))
            if len(pair):
                arrays["twins"] = np.arange(len(reads) - 2 * len(pair), len(reads))
                arrays["margin"] = margin[pair]
                arrays["twin_weight"] = np.full(
                    1, share * self._settings.twin_weight / self._pairs_per_batch
                )
            yield arrays | {
                name: padded(a[rows], len(arrays["value"])) for name, a in per_row.items()
            }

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
