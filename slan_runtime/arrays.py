"""Tables held as equally long arrays, and the index arithmetic of their sorted runs."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .parallel import MANY_ROWS, parallel_map


@dataclasses.dataclass(frozen=True)
class Columns:
    """A table whose dataclass fields are its columns: NumPy arrays, or anything indexed alike."""

    def columns(self) -> list[Any]:
        """The fields' values, in order."""
        return list(vars(self).values())

    def __len__(self) -> int:
        return len(self.columns()[0])

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        many = isinstance(rows, np.ndarray) and len(rows) > MANY_ROWS
        return type(self)(
            *parallel_map(lambda column: _take(column, rows), self.columns(), threaded=many)
        )

    def replace(self, **columns: Any) -> Self:
        """This table with other values in the named columns."""
        return dataclasses.replace(self, **columns)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """The tables' rows, end to end."""
        if len(tables) == 1:
            return tables[0]
        parts = zip(*(table.columns() for table in tables), strict=True)
        return cls(*parallel_map(cls._join, parts, threaded=sum(map(len, tables)) > MANY_ROWS))

    @staticmethod
    def _join(parts: Sequence[Any]) -> Any:
        if all(map(_is_repeated, parts)) and len({part[0] for part in parts}) == 1:
            return repeated(parts[0][0], sum(map(len, parts)))
        return np.concatenate(parts)


def object_column(objects: Sequence[object]) -> np.ndarray:
    """A column of Python objects, which NumPy need not inspect."""
    return np.fromiter(objects, object, len(objects))


def repeated(value: object, rows: int) -> np.ndarray:
    """A read-only column of one value, which takes no memory and stays so within `Columns`."""
    return np.broadcast_to(np.array(value), rows)


def _is_repeated(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.strides == (0,) and len(column) > 1


def _take(column: Any, rows: np.ndarray | slice) -> Any:
    if isinstance(rows, slice) or not _is_repeated(column):
        return column[rows]
    return repeated(column[0], int(rows.sum()) if rows.dtype == bool else len(rows))


def sort_order(*keys: np.ndarray) -> np.ndarray:
    """The stable order by integer keys, most significant first."""
    keys = tuple(map(_not_negative, keys))
    sizes = [int(key.max(initial=0)) + 1 for key in keys]
    if math.prod(sizes) >= 2**63:
        return np.lexsort(keys[::-1])
    # One combined key sorts several times faster, above all when it is nearly in order.
    return np.ravel_multi_index(keys, sizes).argsort(kind="stable")


def _not_negative(key: np.ndarray) -> np.ndarray:
    lowest = key.min(initial=0)
    return key - lowest if lowest else key


def narrowed(key: np.ndarray) -> np.ndarray:
    """A non-negative key in its smallest type, since NumPy sorts 16 bits or fewer by radix."""
    return key.astype(np.min_scalar_type(key.max(initial=0)))


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Whether each row differs from the one before it in any key."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def offsets(counts: np.ndarray) -> np.ndarray:
    """[n + 1] bounds of n consecutive runs with these lengths."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`arange(start, stop)` of each pair, end to end."""
    counts = stops - starts
    bounds = offsets(counts)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], counts)


def count_up_to(
    group: np.ndarray, time: np.ndarray, query_group: np.ndarray, query_time: np.ndarray
) -> np.ndarray:
    """Per query, how many rows, sorted by (group, time), are at or before its (group, time)."""
    # Complex numbers compare by their real part first, and hold these integers exactly.
    return np.searchsorted(group + 1j * time, query_group + 1j * query_time, side="right")


def describe_marked(
    marks: Mapping[str, np.ndarray], rows: int, describe: Callable[[Iterable[str]], str]
) -> np.ndarray:
    """For each row, a text about the names that mark it; or an empty one if none does."""
    texts = np.full(rows, "", object)
    table = np.array(list(marks.values()), bool).reshape(len(marks), rows).T
    marked = table.any(1)
    if marked.any():
        kinds, kind = np.unique(table[marked], axis=0, return_inverse=True)
        described = [describe(itertools.compress(marks, row)) for row in kinds]
        texts[marked] = np.array(described, object)[kind]
    return texts
