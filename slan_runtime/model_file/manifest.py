"""What a model file says about itself, and the digest that seals it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from ..errors import SlanError
from .card import Card

FORMAT = 2
SCATTER = "scatter"
"""The input for `Merged.scatter`. It is declared as a state whose successor is zero."""
FORMAT_KEY, MANIFEST_KEY, DIGEST_KEY = "slan.format", "slan.manifest", "slan.digest"
UNSEALED = "sha256:" + "0" * 64
_DIGEST = re.compile(rb"slan\.digest\x12\x47(sha256:[0-9a-f]{64})")

StepInputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Values, mask, dt, static features and scatter."""


class EmbeddedStay(msgspec.Struct, frozen=True):
    """A synthetic stay, as the graph's inputs per step, and the float64 cell's results for it."""

    values: list[list[float | None]]
    static: list[list[float | None]]
    dt: list[float]
    logit: list[list[float]]
    risk: list[list[float]]

    def steps(self) -> Iterator[StepInputs]:
        """Each for a batch of one."""
        for given in zip(self.values, self.dt, self.static, strict=True):
            values, dt, static = (np.array([part], np.float32) for part in given)
            yield values, ~np.isnan(values), dt, static, np.zeros_like(values)


class Manifest(msgspec.Struct, frozen=True):
    card: Card
    outputs: tuple[str, ...]
    """The names of the columns of `risk` and `logit`."""
    states: dict[str, str]
    """Each state input, and the output that is its successor."""
    check: EmbeddedStay

    def metadata(self) -> dict[str, str]:
        """The ONNX metadata of a file that is yet to be sealed."""
        manifest = msgspec.json.encode(self).decode()
        return {FORMAT_KEY: str(FORMAT), MANIFEST_KEY: manifest, DIGEST_KEY: UNSEALED}

    @classmethod
    def read(cls, metadata: Mapping[str, str], name: str) -> Manifest:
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
    if not (found := _DIGEST.search(content)):
        raise SlanError(f"{name} is not a slan model, or is cut short; copy or export it again.")
    return found[1].decode()


def seal(content: bytes) -> bytes:
    """The file with its digest set to the SHA-256 of itself with that digest zeroed."""
    blank = content.replace(_entry(stated_digest(content, "The model")), _entry(UNSEALED))
    return blank.replace(_entry(UNSEALED), _entry("sha256:" + hashlib.sha256(blank).hexdigest()))


def _entry(digest: str) -> bytes:
    """The metadata entry as protobuf writes it: the key, field 2, the value's length, the value."""
    return DIGEST_KEY.encode() + b"\x12\x47" + digest.encode()
