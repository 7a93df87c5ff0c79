"""Work on large arrays, side by side. NumPy, Arrow and onnxruntime release the interpreter."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")
MANY_ROWS = 200_000
"""Below this, starting threads costs more than they save."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(
    work: Callable[[Part], Result], parts: Iterable[Part], *, worth: bool
) -> list[Result]:
    """`work` on each part: over the cores if that is `worth` it, and else on this thread."""
    if not worth:
        return list(map(work, parts))
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(work, parts))
