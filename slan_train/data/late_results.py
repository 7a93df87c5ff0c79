"""Examples at which a result was still on its way.

The bedside puts a late result at the time it was drawn, once it has arrived. So one pass over a
stay as it is known in the end is right for most examples, but would show the others a result too
early. Each of those needs a pass of its own, over the stay as it was known then.

To bound the cost, an epoch draws only a few of them from each stay. Each also carries the weight
of those that were not drawn, so the expected loss is that of all examples.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slan_runtime.arrays import ranges, run_starts
from slan_runtime.timeline.cohort import Cohort

DRAWN_PER_STAY = 2
VALIDATED_PER_STAY = 8
"""Validation keeps one sample for all epochs, so chance does not average out and it needs more."""


class Drawn(NamedTuple):
    """A sample of examples."""

    example: np.ndarray
    """Their positions among all examples, ascending."""
    stands_for: np.ndarray
    """How many examples each represents."""


@dataclass(frozen=True)
class LateResults:
    """The training examples that awaited a result."""

    cohort: Cohort
    """The training stays, with each row's revisions and delay."""
    awaited: np.ndarray
    """Marks those examples."""


def draw_per_stay(
    stay: np.ndarray, marked: np.ndarray, random: np.random.Generator, most: int = DRAWN_PER_STAY
) -> Drawn:
    """Draw up to `most` of each stay's marked examples, evenly spaced among them."""
    candidates = np.flatnonzero(marked)
    first = np.flatnonzero(run_starts(stay[candidates]))
    available = np.diff(first, append=len(candidates))
    count = np.minimum(available, most)
    group = np.repeat(np.arange(len(first)), count)
    # A systematic sample, in which each of a stay's candidates has the same chance.
    rank = ranges(np.zeros_like(count), count)
    offset = random.integers(available)
    position = (offset[group] + rank * available[group]) // count[group]
    return Drawn(candidates[first[group] + position], (available / count)[group])
