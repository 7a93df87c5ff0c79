"""Everything that needs no torch: reading data, running an exported model, judging it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from .errors import LeftOutWarning, SlanError

if TYPE_CHECKING:
    from .model import Model

__all__ = ["LeftOutWarning", "SlanError", "load"]


def load(path: str | Path = "slan_step.onnx", device: str = "auto") -> Model:
    """Open an exported model, and check it against its digest and its embedded stay.

    The word "physionet2012" names the model that ships in the package.
    `device` is "cpu", "cuda", or "auto" for CUDA when it really loads.

    >>> load("physionet2012", device="cpu").card.task.outcome
    'In-hospital_death'
    """
    from .model import Model  # deferred, so that `slan --help` stays instant

    return Model.open(path, device)
