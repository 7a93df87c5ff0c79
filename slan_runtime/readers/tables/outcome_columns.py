"""Which columns of a labels table hold the outcome, and what kind of outcome it is."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...errors import SlanError
from ...ingest_report import listing
from ...outcomes.kinds import Binary, Kind, MultiClass, MultiLabel
from ...outcomes.task import Task
from ...parsing.numbers import word
from ...parsing.vocabulary import LABEL_NAMES, MISSING, YES_OR_NO, is_score
from ...schema.sensors import name_key
from . import column_parsing
from .sheets import Sheet

MOST_CLASSES = 100
FEWEST_PER_CLASS = 5
_GAPS = dict.fromkeys(MISSING, math.nan)
_NO_CLASS = re.compile(r"-\d+|-?\d*[.,]\d*[1-9]\d*")
"""A negative number stands for unknown, and a fraction is a quantity."""


class OutcomeValues(NamedTuple):
    """The outcome of each row of a labels table."""

    kind: Kind
    parts: tuple[str, ...]
    """The classes, or the several labels, of an outcome that is not binary."""
    value: np.ndarray
    """[rows, outputs] 0 or 1, and NaN where the label is missing."""


def outcome_columns(sheet: Sheet, outcome: str | None, expected: Task | None) -> tuple[str, ...]:
    """Choose the columns that hold the outcome.

    They are those that `outcome` names with commas between, or else those of the `expected` task,
    or else the only likely one.
    """
    of_model: tuple[str, ...] = ()
    if expected:
        names = expected.outcome_kind.columns(expected.outcome, expected.parts)
        of_model = _named_columns(sheet, ",".join(names))
    if outcome:
        chosen = _named_columns(sheet, outcome)
        if set(chosen) == set(of_model):
            chosen = of_model  # in the model's order
        problem = f"there is no column {outcome!r}"
    else:
        chosen = of_model or _likely_column(sheet)
        problem = "it is unclear which column is the label"
    if not chosen:
        raise SlanError(
            f"{sheet.name}: {problem}; give --task one of: {listing(sheet.others, 20)}."
        )
    return chosen


def _named_columns(sheet: Sheet, text: str) -> tuple[str, ...]:
    """The column of this name, or those that it lists; empty if any of them is missing."""
    by_key = {name_key(column): column for column in sheet.others}
    names = [text] if name_key(text) in by_key else text.split(",")
    found = [by_key.get(name_key(name), "") for name in names]
    return tuple(dict.fromkeys(found)) if all(found) else ()


def _likely_column(sheet: Sheet) -> tuple[str, ...]:
    """The one column that is named like a label, or else the one that is no known score."""
    likely = [column for column in sheet.others if name_key(column) in LABEL_NAMES]
    likely = likely or [column for column in sheet.others if not is_score(column)]
    return tuple(likely) if len(likely) == 1 else ()


def read_outcome(sheet: Sheet, columns: tuple[str, ...], expected: Task | None) -> OutcomeValues:
    """Read the outcome's columns, and tell from them what kind of outcome it is."""
    if len(columns) > 1:
        return OutcomeValues(MultiLabel.name, columns, _yes_or_no(sheet, columns))
    [column] = columns
    if expected:
        classes = expected.outcome_kind.classes(expected.parts)
    else:
        classes = _find_classes(sheet, column)
    if classes:
        return OutcomeValues(MultiClass.name, classes, _one_hot(sheet, column, classes))
    return OutcomeValues(Binary.name, (), _yes_or_no(sheet, columns))


def _yes_or_no(sheet: Sheet, columns: tuple[str, ...]) -> np.ndarray:
    words = YES_OR_NO | _GAPS
    return np.column_stack(
        [column_parsing.choices(sheet, column, words, "a yes-or-no label") for column in columns]
    )


def _one_hot(sheet: Sheet, column: str, classes: tuple[str, ...]) -> np.ndarray:
    numbers = {name_key(name): number for number, name in enumerate(classes)}
    numbers |= {f"{name}.0": numbers[name] for name in classes if name.isdigit()}
    chosen = column_parsing.choices(sheet, column, _GAPS | numbers, "one of the classes")[:, None]
    return np.where(np.isnan(chosen), np.nan, chosen == np.arange(len(classes)))


def _find_classes(sheet: Sheet, column: str) -> tuple[str, ...]:
    """The column's classes; empty if it may be a yes-or-no label with some stray values."""
    codes, cells = column_parsing.distinct(sheet, column)
    words = [re.sub(r"^(\d+)\.0$", r"\1", word(cell)) for cell in cells]
    counts = _count_words(words, np.bincount(codes).tolist())
    if not 2 < len(counts) <= MOST_CLASSES:
        return ()
    if _looks_like_yes_or_no(counts) or any(map(_NO_CLASS.fullmatch, counts)):
        return ()
    rarest, count = counts.most_common()[-1]
    if count < FEWEST_PER_CLASS:
        raise SlanError(
            f"{sheet.where(int(np.argmax(codes == words.index(rarest))))}: {rarest!r} in column "
            f"{column!r} is not a yes-or-no label, and too rare for a class of its own, which "
            f"needs {FEWEST_PER_CLASS} rows; correct it, or merge it with another."
        )
    # Numbers come last, and by their size.
    return tuple(sorted(counts, key=lambda name: (len(name) if name.isdigit() else 0, name)))


def _count_words(words: list[str], rows: list[int]) -> Counter[str]:
    """The rows of each word that is no gap, under the first of its spellings."""
    counts = Counter[str]()
    spelling: dict[str, str] = {}
    for text, count in sorted(zip(words, rows, strict=True)):
        if name_key(text) not in MISSING - {"none"}:
            counts[spelling.setdefault(name_key(text), text)] += count
    # "None" is a class among words, such as mild and severe, and a gap among numbers.
    if "none" in spelling and any(map(str.isdigit, counts)):
        del counts[spelling["none"]]
    return counts


def _looks_like_yes_or_no(counts: Counter[str]) -> bool:
    if any(key in YES_OR_NO and key.isalpha() for key in map(name_key, counts)):
        return True
    # A jump above 0 and 1, as to 9 or 99, is a code for unknown.
    whole = {int(name) for name in counts if name.isdecimal()}
    return {0, 1} <= whole and 2 not in whole
