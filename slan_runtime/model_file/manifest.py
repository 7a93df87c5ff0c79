"""What a model file says about itself, and the digest that seals it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from ..errors import SlanError
from .card import Card

FORMAT = 2
SCATTER = "scatter"
"""The input for `Merged.scatter`. It is declared as a state whose successor is zero."""
FORMAT_KEY = "slan.format"
MANIFEST_KEY = "slan.manifest"
DIGEST_KEY = "slan.digest"
UNSEALED = "sha256:" + "0" * 64
_DIGEST = re.compile(rb"slan\.digest\x12\x47(sha256:[0-9a-f]{64})")


class StepInputs(NamedTuple):
    """What the graph takes for one step of a batch of stays, apart from their state."""

    values: np.ndarray
    """[batch, sensors] float32, each in its sensor's unit."""
    mask: np.ndarray
    """[batch, sensors] bool: which sensors were measured."""
    dt: np.ndarray
    """[batch] float32 hours since the previous step."""
    static: np.ndarray
    """[batch, static features] float32, NaN where unknown."""
    scatter: np.ndarray
    """[batch, sensors] float32; see `Merged.scatter`."""


class EmbeddedStay(msgspec.Struct, frozen=True):
    """A synthetic stay, as the graph's inputs per step, and the float64 cell's results for it."""

    values: list[list[float | None]]
    static: list[list[float | None]]
    dt: list[float]
    logit: list[list[float]]
    risk: list[list[float]]

    def steps(self) -> Iterator[StepInputs]:
        """Yield the inputs of each step, as a batch of one stay."""
        for step_values, dt, static in zip(self.values, self.dt, self.static, strict=True):
            values = np.array([step_values], np.float32)
            yield StepInputs(
                values=values,
                mask=~np.isnan(values),
                dt=np.array([dt], np.float32),
                static=np.array([static], np.float32),
                scatter=np.zeros_like(values),
            )


class Manifest(msgspec.Struct, frozen=True):
    """The description of a model that its file carries as ONNX metadata."""

    card: Card
    outputs: tuple[str, ...]
    """The names of the columns of `risk` and `logit`."""
    states: dict[str, str]
    """Each state input, and the output that is its successor."""
    check: EmbeddedStay

    def metadata(self) -> dict[str, str]:
        """Return the ONNX metadata for a file, with a blank digest for `seal` to fill in."""
        manifest = msgspec.json.encode(self).decode()
        return {FORMAT_KEY: str(FORMAT), MANIFEST_KEY: manifest, DIGEST_KEY: UNSEALED}

    @classmethod
    def read(cls, metadata: Mapping[str, str], name: str) -> Manifest:
        """Decode the manifest in the ONNX metadata of the file that messages call `name`."""
        if metadata.get(FORMAT_KEY) not in [str(known) for known in range(1, FORMAT + 1)]:
            raise SlanError(
                f"{name} has format {metadata.get(FORMAT_KEY)}, and this version of slan reads "
                f"formats up to {FORMAT}; upgrade slan."
            )
        try:
            return msgspec.json.decode(metadata.get(MANIFEST_KEY, ""), type=cls)
        except msgspec.DecodeError as error:
            raise SlanError(
                f"{name}: its manifest is invalid ({error}); export it again."
            ) from error


def stated_digest(content: bytes, name: str) -> str:
    """Return the digest that a model file states, without checking it."""
    found = _DIGEST.search(content)
    if not found:
        raise SlanError(f"{name} is not a slan model, or is cut short; copy or export it again.")
    return found[1].decode()


def seal(content: bytes) -> bytes:
    """Set a file's digest to the SHA-256 of the file with that digest zeroed."""
    blank = content.replace(_entry(stated_digest(content, "The model")), _entry(UNSEALED))
    return blank.replace(_entry(UNSEALED), _entry("sha256:" + hashlib.sha256(blank).hexdigest()))


def _entry(digest: str) -> bytes:
    """The metadata entry as protobuf writes it: the key, field 2, the value's length, the value."""
    return DIGEST_KEY.encode() + b"\x12\x47" + digest.encode()
