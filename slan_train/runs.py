"""Run folders: settings, weights, history and metrics."""

from __future__ import annotations

import datetime as dt
import hashlib
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pandas as pd
import torch

from slan_runtime import SlanError
from slan_runtime.atomic import write_atomically
from slan_runtime.model_file.card import Card
from slan_runtime.outcomes.splits import Split
from slan_runtime.reports.text import inert

from .model.predictor import Predictor
from .settings import Settings

FORMAT = 2
RUNS = Path("runs")

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """A run has started once it has settings.json, and has finished once it has card.json."""

    folder: Path

    @classmethod
    def start(cls, folder: Path | None, settings: Settings) -> Run:
        run = cls(folder or RUNS / timestamp())
        run.folder.mkdir(parents=True, exist_ok=True)
        run._write("settings.json", {"format": FORMAT, "settings": settings})
        return run

    @staticmethod
    def require_unused(folder: Path) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SlanError(
                f"{folder} is in use; continue it with --resume, or choose another --out."
            )

    @classmethod
    def all(cls) -> Iterator[Run]:
        """The runs under runs/, newest first."""
        started = sorted(
            RUNS.glob("*/settings.json"), key=lambda path: (path.stat().st_mtime_ns, path)
        )
        return (cls(path.parent) for path in reversed(started))

    @classmethod
    def newest(cls, *, finished: bool) -> Run:
        for run in cls.all():
            if run.finished == finished:
                return run
        kind = "finished" if finished else "unfinished"
        raise SlanError(
            f"There is no {kind} run under {RUNS}/; name its folder, or run `slan train`."
        )

    @property
    def finished(self) -> bool:
        return (self.folder / "card.json").exists()

    @property
    def format(self) -> object:
        return self._read("settings.json", dict).get("format")

    @property
    def settings(self) -> Settings:
        if self.format not in range(1, FORMAT + 1):
            raise SlanError(
                f"{self.folder} has format {self.format}, and this version of slan reads formats "
                f"up to {FORMAT}; upgrade slan."
            )
        return msgspec.convert(self._read("settings.json", dict)["settings"], Settings)

    @property
    def card(self) -> Card:
        if self.settings and not self.finished:
            raise SlanError(
                f"{self.folder} has not finished; run `slan train --resume --out {self.folder}`."
            )
        return self._read("card.json", Card)

    def predictor(self) -> Predictor:
        card = self.card
        content = (self.folder / "weights.pt").read_bytes()
        if hashlib.sha256(content).hexdigest() != card.provenance.run:
            raise SlanError(
                f"{self.folder / 'weights.pt'} is damaged or was replaced; train again."
            )
        model = Predictor(
            card.schema(), card.task, self.settings.model, card.provenance.auxiliary_targets
        )
        model.load_state_dict(self._tensors("weights.pt"))
        return model.eval()

    def checkpoint(self) -> dict[str, Any] | None:
        return self._tensors("checkpoint.pt") if (self.folder / "checkpoint.pt").exists() else None

    def save_split(self, patient: np.ndarray, split: np.ndarray) -> None:
        names = [Split(part).name.lower() for part in split.tolist()]
        table = pd.DataFrame({"patient": [inert(str(own)) for own in patient], "split": names})
        write_atomically(
            self.folder / "split.csv", table.drop_duplicates().to_csv(index=False).encode()
        )

    def save_checkpoint(self, checkpoint: dict[str, Any], history: list[dict[str, float]]) -> None:
        write_atomically(self.folder / "checkpoint.pt", _serialised(checkpoint))
        self._write("history.json", history)

    def save_weights(self, model: Predictor) -> str:
        """Returns their digest, which is the run's identity."""
        content = _serialised({name: tensor.cpu() for name, tensor in model.state_dict().items()})
        write_atomically(self.folder / "weights.pt", content)
        return hashlib.sha256(content).hexdigest()

    def finish(self, card: Card) -> None:
        self._write("metrics.json", card.metrics)
        self._write("card.json", card)
        (self.folder / "checkpoint.pt").unlink(missing_ok=True)

    def _write(self, name: str, content: object) -> None:
        write_atomically(
            self.folder / name, msgspec.json.format(msgspec.json.encode(content)) + b"\n"
        )

    def _read(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)
        except (OSError, msgspec.DecodeError) as error:
            raise SlanError(
                f"{self.folder} is not a run folder, or is damaged: {error}."
            ) from error

    def _tensors(self, name: str) -> dict[str, Any]:
        try:
            return torch.load(self.folder / name, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise SlanError(
                f"{self.folder / name} is damaged, or holds more than tensors; train again."
            ) from error


def timestamp() -> str:
    return dt.datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]


def _serialised(tensors: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    return buffer.getvalue()
