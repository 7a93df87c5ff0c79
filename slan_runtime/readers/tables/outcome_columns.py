"""Which columns of a labels table hold the outcome, and what kind of outcome it is."""

import math
import re
from collections import Counter

import numpy as np

from ...errors import SlanError
from ...ingest_report import listing
from ...outcomes.task import Kind, Task
from ...parsing.numbers import word
from ...parsing.vocabulary import LABEL_NAMES, MISSING, YES_OR_NO, is_score
from ...schema.sensors import name_key
from . import column_parsing
from .sheets import Sheet

MOST_CLASSES, FEWEST_PER_CLASS = 100, 5
_NO_CLASS = re.compile(r"-\d+|-?\d*[.,]\d*[1-9]\d*")
"""A negative number stands for unknown, and a fraction is a quantity."""


def outcome_columns(sheet: Sheet, outcome: str | None, expected: Task | None) -> tuple[str, ...]:
    """Those that `outcome` names with commas between, else the `expected`, else the obvious."""
    columns = sheet.others
    keyed = {name_key(column): column for column in columns}

    def named(text: str) -> tuple[str, ...]:
        names = [text] if name_key(text) in keyed else text.split(",")
        found = [keyed.get(name_key(name), "") for name in names]
        return tuple(dict.fromkeys(found)) if all(found) else ()

    usual = (
        named(",".join(expected.parts if expected.kind == "multi-label" else [expected.outcome]))
        if expected
        else ()
    )
    if outcome:
        chosen = named(outcome)
        chosen = usual if set(chosen) == set(usual) else chosen  # in the model's order
    elif not (chosen := usual):
        likely = [column for column in columns if name_key(column) in LABEL_NAMES]
        likely = likely or [column for column in columns if not is_score(column)]
        chosen = tuple(likely) if len(likely) == 1 else ()
    if not chosen:
        problem = (
            f"there is no column {outcome!r}"
            if outcome
            else "it is unclear which column is the label"
        )
        raise SlanError(f"{sheet.name}: {problem}; give --task one of: {listing(columns, 20)}.")
    return chosen


def read_outcome(
    sheet: Sheet, columns: tuple[str, ...], expected: Task | None
) -> tuple[Kind, tuple[str, ...], np.ndarray]:
    """The kind, the `Task.parts`, and [rows, outputs] values, NaN where one is missing."""
    missing, first = dict.fromkeys(MISSING, math.nan), columns[0]
    if len(columns) == 1:
        classes = expected.parts * expected.exclusive if expected else _classes(sheet, first)
        if classes:
            numbers = {name_key(name): number for number, name in enumerate(classes)}
            numbers |= {f"{name}.0": numbers[name] for name in classes if name.isdigit()}
            chosen = column_parsing.choices(sheet, first, missing | numbers, "one of the classes")[
                :, None
            ]
            return "multi-class", classes, (chosen == np.arange(len(classes))) + 0 * chosen
    values = [
        column_parsing.choices(sheet, c, YES_OR_NO | missing, "a yes-or-no label") for c in columns
    ]
    if len(columns) == 1:
        return "binary", (), np.stack(values, 1)
    return "multi-label", columns, np.stack(values, 1)


def _classes(sheet: Sheet, column: str) -> tuple[str, ...]:
    """None, unless the column is surely not a yes-or-no label with some stray values."""
    codes, found = column_parsing.distinct(sheet, column)
    counts, spelling = Counter[str](), dict[str, str]()
    words = [re.sub(r"^(\d+)\.0$", r"\1", word(cell)) for cell in found]
    for text, count in sorted(zip(words, np.bincount(codes).tolist(), strict=True)):
        if name_key(text) not in MISSING - {"none"}:
            counts[spelling.setdefault(name_key(text), text)] += count
    says_yes_or_no = any(key in YES_OR_NO and key.isalpha() for key in spelling)
    # "None" is a class among words, such as mild and severe, and a gap among numbers.
    if "none" in spelling and any(map(str.isdigit, counts)):
        del counts[spelling["none"]]
    # A gap above 0 and 1, as in 9 or 99, is a code for unknown.
    whole = [int(name) for name in counts if name.isdecimal()]
    says_yes_or_no |= sorted(whole)[:2] == [0, 1] and 2 not in whole
    if (
        not 2 < len(counts) <= MOST_CLASSES
        or says_yes_or_no
        or any(map(_NO_CLASS.fullmatch, counts))
    ):
        return ()
    rarest, count = counts.most_common()[-1]
    if count < FEWEST_PER_CLASS:
        raise SlanError(
            f"{sheet.where(int(np.argmax(codes == words.index(rarest))))}: {rarest!r} in column "
            f"{column!r} is not a yes-or-no label, and too rare for a class of its own, which "
            f"needs {FEWEST_PER_CLASS} rows; correct it, or merge it with another."
        )
    return tuple(sorted(counts, key=lambda name: (len(name) * name.isdigit(), name)))
