"""Where training runs: on one device, or in several processes that torchrun has started."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numba
import numpy as np
import torch

from slan_runtime import SlanError


@dataclass(frozen=True)
class Processes:
    """The processes that train together, as one of them sees it."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the process that reports progress and keeps the run folder."""
        return self.rank == 0

    def share_of(self, batch: np.ndarray) -> np.ndarray:
        """This process's share of a batch."""
        return batch[self.rank :: self.count]


ONE_PROCESS = Processes(torch.device("cpu"))


@contextlib.contextmanager
def join_processes(device: str) -> Iterator[Processes]:
    """Set torch up for training on "auto", "cpu" or "cuda", with any other processes."""
    count = int(os.environ.get("WORLD_SIZE", 1))
    on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    rank = int(os.environ.get("RANK", 0)) if count > 1 else 0
    chosen = _choose_device(device, on_this_machine)
    on_cuda = chosen.type == "cuda"
    with contextlib.ExitStack() as stack:
        # Numba's threads do the heavy work. Torch's own would only spin on the same cores, and
        # would make sums, and so the trained weights, depend on the number of cores.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if on_cuda:
            stack.enter_context(torch.cuda.device(chosen))
        if count > 1:
            numba.set_num_threads(max(numba.get_num_threads() // on_this_machine, 1))
            torch.distributed.init_process_group("nccl" if on_cuda else "gloo")
            stack.callback(torch.distributed.destroy_process_group)
        yield Processes(chosen, rank, count)


def _choose_device(asked: str, on_this_machine: int) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        why = "finds no usable GPU" if torch.version.cuda else "was built without it"
        raise SlanError(f"CUDA cannot be used: torch {why}. Fix that, or use --device cpu.")
    if asked == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if on_this_machine > gpus:
        raise SlanError(f"{on_this_machine} processes need as many GPUs, and there are {gpus}.")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
