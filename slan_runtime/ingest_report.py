"""What became of every input value: it was used, or it was left out for one reason."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_MOST_EXAMPLES = 5
_MOST_NOTES = 20


class Reason(enum.StrEnum):
    """Why a value was left out. Each completes the sentence "Left out 3 ..."."""

    # The value itself.
    UNKNOWN_NAME = "as no input of the model"
    MISSING = "as missing"
    UNKNOWN_WORD = "as words that the model does not know"
    IMPOSSIBLE = "as impossible"
    OTHER_UNIT = "as impossible unless in another unit"
    UNCLEAR = "as their number or unit is unclear"
    SWITCHED_OFF = "as most of that sensor's earlier values were in another unit"

    # Other values of the same time and sensor.
    REPEAT = "as repeats of another row"
    REVISED = "as corrected, withdrawn or flagged"
    OVERRULED = "as overruled by a correction or a withdrawal"
    CONTRADICTED = "as contradicting each other"
    RIVAL_CORRECTIONS = "as corrections that differ, with nothing to say which came last"
    NOTHING_TO_WITHDRAW = "as withdrawing a result that has not been given"

    # Its stay.
    NO_STAY = "that belong to no stay"
    OUTSIDE_STAY = "as outside their stay"
    NOT_ADMITTED = "as the patient is not admitted; they are kept, in case the admission is late"
    OTHER_ISSUER = (
        "as the patient is not admitted, and another with this number has a different issuer or "
        "type; if both issuers are this hospital's, list them under authorities in the site file"
    )

    # The message that it came in.
    TEST_DATA = "that are test, demo or calibration data"
    OTHER_FOCUS = "that are about someone or something other than the patient"
    UNUSED_IDENTIFIER = "as it changes a kind of identifier that is not used"
    FLAGGED_INVALID = "that their sender flags as invalid"
    NO_RESULT = "with a status that marks no valid result"
    NO_TIME_OF_DAY = "without a time of day"
    NOT_ONE_VALUE = "that are a range, a ratio or a waveform"
    NO_BIRTH_DATE = "as no whole date of birth"
    UNREAD_RESOURCE = "of resources that are not read"
    UNREAD_EVENT = "of an event of which only the age and the sex are read"
    NO_ADMISSION = "that admits no one, being planned or ambulatory"
    ADMITS_NO_ONE = (
        "as it was cancelled, is of another visit, or is to none of the site file's wards"
    )
    ENDS_NO_STAY = "as it ends no stay so far"


class LeftOut(NamedTuple):
    """One value or movement of a message that had no effect."""

    name: str
    reason: Reason
    detail: str = ""

    def explanation(self) -> str:
        """The reason, with its detail if there is one."""
        return f"{self.reason}: {self.detail.rstrip('.')}" if self.detail else str(self.reason)


@dataclass
class IngestReport:
    """Counts that add up: each value read is either used or left out for one reason."""

    read: int = 0
    used: int = 0
    left_out: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By reason, then by name. A data set's adapter may add reasons of its own."""
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    converted: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Add a remark for the user, unless it has been made already."""
        self.notes[text] = None

    def add_examples(self, reason: str, rows: np.ndarray, describe: Callable[[int], str]) -> None:
        """Keep a description of the first few marked `rows`."""
        self.examples[reason] += map(describe, np.flatnonzero(rows)[:_MOST_EXAMPLES])

    def leave_out(
        self, reason: str, rows: np.ndarray, sensor: np.ndarray, names: Sequence[str]
    ) -> None:
        """Count the marked `rows`, each of which is a reading of `names[sensor[row]]`."""
        indices, counts = np.unique(sensor[np.flatnonzero(rows)], return_counts=True)
        for index, count in zip(indices, counts, strict=True):
            self.left_out[reason][names[index]] += int(count)

    def add_counts(self, others: Iterable[IngestReport]) -> None:
        """Add what other reports used and left out of values that this one has read."""
        for other in others:
            self.used += other.used
            for reason, counts in other.left_out.items():
                self.left_out[reason].update(counts)

    def lines(self) -> list[str]:
        """The report for people: the totals, and then the `remarks`."""
        return [f"Used {self.used:,} of {self.read:,} values.", *self.remarks()]

    def remarks(self) -> list[str]:
        """What was converted, what was left out and why, and the notes."""
        lines = []
        if self.converted:
            conversions = (f"{count:,} of {what}" for what, count in self.converted.most_common())
            lines.append(f"Converted {listing(conversions)}.")
        for reason, counts in self.left_out.items():
            names = (f"{name or 'no name'} {count:,}" for name, count in counts.most_common())
            lines.append(f"Left out {counts.total():,} {reason}: {listing(names)}.")
            lines += [f"  {example}" for example in self.examples[reason][:_MOST_EXAMPLES]]
        lines += list(self.notes)[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            lines.append(f"And {len(self.notes) - _MOST_NOTES:,} more notes.")
        return lines


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items with commas between, for a message."""
    words = [str(item)[:200] for item in items]
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most:,} more" if len(words) > most else shown
