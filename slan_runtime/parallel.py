"""Run work on large arrays in threads. NumPy, Arrow and onnxruntime release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")
MANY_ROWS = 200_000
"""Below this, starting threads costs more than they save."""


def core_count() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(
    work: Callable[[Part], Result], parts: Iterable[Part], *, threaded: bool
) -> list[Result]:
    """Apply `work` to each part: in a thread per core if `threaded`, or else in this thread."""
    if not threaded:
        return list(map(work, parts))
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(work, parts))
