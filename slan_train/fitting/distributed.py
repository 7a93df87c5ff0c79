"""Where training runs: one device, or a team of processes that torchrun has started."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import numba
import torch

from slan_runtime import SlanError


class Team(NamedTuple):
    """Each process takes its share of every batch. The first one keeps the run folder."""

    device: torch.device
    rank: int = 0
    size: int = 1


ALONE = Team(torch.device("cpu"))


@contextlib.contextmanager
def join_team(device: str) -> Iterator[Team]:
    """On "auto", "cpu" or "cuda", with torch set up for it meanwhile."""
    if device == "cuda" and not torch.cuda.is_available():
        why = "finds no usable GPU" if torch.version.cuda else "was built without it"
        raise SlanError(f"CUDA cannot be used: torch {why}. Fix that, or use --device cpu.")
    rank, size, local, neighbours = (
        int(os.environ.get(name, default))
        for name, default in (
            ("RANK", 0),
            ("WORLD_SIZE", 1),
            ("LOCAL_RANK", 0),
            ("LOCAL_WORLD_SIZE", 1),
        )
    )
    on_cuda = device != "cpu" and torch.cuda.is_available()
    if on_cuda and neighbours > torch.cuda.device_count():
        raise SlanError(
            f"{neighbours} processes need as many GPUs, and there are {torch.cuda.device_count()}."
        )
    team = Team(
        torch.device("cuda", local) if on_cuda else torch.device("cpu"),
        rank if size > 1 else 0,
        size,
    )
    with contextlib.ExitStack() as stack:
        # Numba's threads do the heavy work. Torch's own would only spin on the same cores, and
        # would make sums, and so the trained weights, depend on the number of cores.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if on_cuda:
            stack.enter_context(torch.cuda.device(team.device))
        if size > 1:
            numba.set_num_threads(max(numba.get_num_threads() // neighbours, 1))
            torch.distributed.init_process_group("nccl" if on_cuda else "gloo")
            stack.callback(torch.distributed.destroy_process_group)
        yield team
