"""Run folders: settings, weights, history and metrics."""

from __future__ import annotations

import datetime as dt
import hashlib
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import msgspec
import pandas as pd
import torch

from slan_runtime import SlanError
from slan_runtime.atomic import write_atomically
from slan_runtime.model_file.card import Card
from slan_runtime.outcomes.splits import PatientSplit, Split
from slan_runtime.reports.text import inert

from .model.predictor import Predictor
from .settings import Settings

FORMAT = 2
RUNS = Path("runs")

T = TypeVar("T")


class EpochRecord(TypedDict):
    """An entry of history.json. The last three figures are from validation."""

    member: int
    epoch: int
    rate: float
    loss: float
    auroc: float
    auprc: float
    min_sensitivity_precision: float


@dataclass(frozen=True)
class Run:
    """A run folder.

    A run has started once it has settings.json, and has finished once it has card.json.
    """

    folder: Path

    @classmethod
    def start(cls, folder: Path | None, settings: Settings) -> Run:
        """Make the folder, by default under runs/, and write the settings to it."""
        run = cls(folder or RUNS / timestamp())
        run.folder.mkdir(parents=True, exist_ok=True)
        run._write("settings.json", {"format": FORMAT, "settings": settings})
        return run

    @staticmethod
    def require_unused(folder: Path) -> None:
        """Refuse a folder that holds anything."""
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
        """The newest run under runs/ that has, or has not, finished."""
        for run in cls.all():
            if run.finished == finished:
                return run
        kind = "finished" if finished else "unfinished"
        raise SlanError(
            f"There is no {kind} run under {RUNS}/; name its folder, or run `slan train`."
        )

    @property
    def finished(self) -> bool:
        """Whether the model is trained, calibrated and measured."""
        return (self.folder / "card.json").exists()

    @property
    def format(self) -> object:
        """The format that the folder states, which may be one that this version cannot read."""
        return self._read("settings.json", dict).get("format")

    @property
    def settings(self) -> Settings:
        """The settings that the run started with."""
        if self.format not in range(1, FORMAT + 1):
            raise SlanError(
                f"{self.folder} has format {self.format}, and this version of slan reads formats "
                f"up to {FORMAT}; upgrade slan."
            )
        return msgspec.convert(self._read("settings.json", dict)["settings"], Settings)

    @property
    def card(self) -> Card:
        """The finished model's card. An older one gets its architecture from the settings."""
        architecture = msgspec.structs.asdict(self.settings.model)
        if not self.finished:
            raise SlanError(
                f"{self.folder} has not finished; run `slan train --resume --out {self.folder}`."
            )
        card = self._read("card.json", Card)
        return msgspec.structs.replace(card, architecture=card.architecture or architecture)

    def predictor(self) -> Predictor:
        """Load the trained model, after checking its weights against their digest."""
        card = self.card
        content = (self.folder / "weights.pt").read_bytes()
        if hashlib.sha256(content).hexdigest() != card.provenance.run:
            raise SlanError(
                f"{self.folder / 'weights.pt'} is damaged or was replaced; train again."
            )
        model = Predictor.from_card(card)
        model.load_state_dict(self._tensors("weights.pt"))
        return model.eval()

    def checkpoint(self) -> dict[str, Any] | None:
        """Load the state after the last finished epoch, if there is one."""
        return self._tensors("checkpoint.pt") if (self.folder / "checkpoint.pt").exists() else None

    def save_split(self, patients: PatientSplit) -> None:
        """Write each patient's identifier and split to split.csv."""
        table = pd.DataFrame(
            {
                "patient": [inert(str(patient)) for patient in patients.patient],
                "split": [Split(part).name.lower() for part in patients.split.tolist()],
            }
        )
        write_atomically(
            self.folder / "split.csv", table.drop_duplicates().to_csv(index=False).encode()
        )

    def save_checkpoint(self, checkpoint: dict[str, Any], history: list[EpochRecord]) -> None:
        """Write what resuming needs, and the history so far."""
        write_atomically(self.folder / "checkpoint.pt", _serialised(checkpoint))
        self._write("history.json", history)

    def save_weights(self, model: Predictor) -> str:
        """Write the weights and return their digest, which is the run's identity."""
        content = _serialised({name: tensor.cpu() for name, tensor in model.state_dict().items()})
        write_atomically(self.folder / "weights.pt", content)
        return hashlib.sha256(content).hexdigest()

    def finish(self, card: Card) -> None:
        """Write the figures and the card, and remove the checkpoint."""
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
    """The time to the millisecond, as the name of a run folder."""
    return dt.datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]


def _serialised(tensors: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    return buffer.getvalue()
