"""Where training runs."""

import contextlib
from collections.abc import Iterator

import torch

from slan_runtime import SlanError


@contextlib.contextmanager
def training_device(name: str) -> Iterator[torch.device]:
    """The device for "auto", "cpu" or "cuda", with torch set up for it meanwhile."""
    if name == "cuda" and not torch.cuda.is_available():
        why = "finds no usable GPU" if torch.version.cuda else "was built without it"
        raise SlanError(f"CUDA cannot be used: torch {why}. Fix that, or use --device cpu.")
    threads = torch.get_num_threads()
    # Numba's threads do the heavy work. Torch's own would only spin on the same cores, and would
    # make sums, and so the trained weights, depend on the number of cores.
    torch.set_num_threads(1)
    try:
        yield torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
    finally:
        torch.set_num_threads(threads)
