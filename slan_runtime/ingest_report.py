"""What became of every input value."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

_EXAMPLES, _NOTES = 5, 20


@dataclass
class IngestReport:
    """Counts that add up: each value read is either used or left out for one reason."""

    read: int = 0
    used: int = 0
    left_out: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Reason, then sensor, to a count."""
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    converted: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def illustrate(self, reason: str, rows: np.ndarray, describe: Callable[[int], str]) -> None:
        self.examples[reason] += map(describe, np.flatnonzero(rows)[:_EXAMPLES])

    def leave_out(
        self,
        reason: str,
        rows: np.ndarray,
        sensor: np.ndarray,
        names: Sequence[str],
        describe: Callable[[int], str] | None = None,
    ) -> None:
        """Count the marked `rows`, each of which is a reading of `names[sensor[row]]`."""
        marked = np.flatnonzero(rows)
        for index, count in zip(*np.unique(sensor[marked], return_counts=True), strict=True):
            self.left_out[reason][names[index]] += int(count)
        if describe:
            self.illustrate(reason, rows, describe)

    def add_counts(self, others: Iterable["IngestReport"]) -> None:
        for other in others:
            self.used += other.used
            for reason, counts in other.left_out.items():
                self.left_out[reason].update(counts)

    def lines(self) -> list[str]:
        lines = [f"Used {self.used:,} of {self.read:,} values."]
        if self.converted:
            lines.append(
                "Converted "
                f"{listing(f'{n:,} of {what}' for what, n in self.converted.most_common())}."
            )
        for reason, counts in self.left_out.items():
            sensors = listing(f"{name or 'no name'} {n:,}" for name, n in counts.most_common())
            lines.append(f"Left out {counts.total():,} {reason}: {sensors}.")
            lines += [f"  {example}" for example in self.examples[reason][:_EXAMPLES]]
        more = len(self.notes) - _NOTES
        return lines + list(self.notes)[:_NOTES] + [f"And {more:,} more notes."] * (more > 0)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    words = [str(item)[:200] for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if words[most:] else "")
