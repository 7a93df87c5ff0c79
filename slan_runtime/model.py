"""The Python API: a loaded model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from .errors import SlanError
from .ingest_report import IngestReport
from .model_file.session import TOLERANCE, Session
from .records.reader import Reader, SiteFile, Table, Tables
from .rules.values import MISSING
from .scores import Scores
from .streaming.patient import Patient, Time
from .ward.ward import Ward

SHIPPED = {"physionet2012": Path(__file__).parent / "models" / "physionet2012.onnx"}


class Model:
    """One session, shared by all patients and threads."""

    def __init__(self, content: bytes, name: str, device: str = "auto") -> None:
        self.session = Session(content, name, device)
        self.card = self.session.manifest.card
        self.schema = self.session.schema
        self.resolution = self.session.resolution
        if not (difference := self.session.self_check()) <= TOLERANCE:
            raise SlanError(
                f"{name} fails its self-check on {self.device}: the risks of its "
                f"embedded stay are off by {difference:.1e}, past {TOLERANCE:.0e}. Do "
                "not use it; export it again."
            )

    @classmethod
    def open(cls, name: str | Path, device: str = "auto") -> Model:
        return cls(model_bytes(name), str(name), device)

    @property
    def device(self) -> str:
        return self.session.device

    def admit(self, time: Time, /, **static: Any) -> Patient:
        """A new stay whose hour 0 is `time`, with what is known on admission."""
        patient = Patient(self.session, time)
        for name, reason in patient.update(time, static).left_out.items():
            if reason != MISSING:
                raise SlanError(f"{name} = {static[name]!r} is not possible; correct or omit it.")
        return patient

    def score(
        self, data: Tables, *, stays: Table | None = None, site: SiteFile = None, last: bool = False
    ) -> pd.DataFrame:
        """A row per step, or with `last` per stay: patient, time, hours, risk, status and alert.

        The result's `attrs["account"]` says in a few lines what was used and what was left out.
        """
        return self.run(data, stays=stays, site=site).warned().table(last=last)

    def explain(
        self, data: Tables, *, stays: Table | None = None, site: SiteFile = None
    ) -> pd.DataFrame:
        """A row per stay and input: its effect on the latest risk, and its latest value."""
        return self.run(data, stays=stays, site=site).warned().drivers()

    def run(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        site: SiteFile = None,
        patient: str | None = None,
    ) -> Scores:
        """Read and score once, for callers that want several views of the result."""
        report = IngestReport()
        cohort = (
            Reader(self.schema, report, site)
            .records(data, stays=stays, patient=patient, labelled=False)
            .cohort(self.schema, report)
        )
        return Scores.of(self.session, cohort, report)

    def ward(self, path: str | Path | None, *, site: SiteFile = None) -> Ward:
        """The store at `path`, made if need be, for scoring that continues from call to call."""
        return Ward(self.session, None if path is None else Path(path), site)


def model_bytes(name: str | Path) -> bytes:
    """A file's content. Only the exact text of a shipped model's name stands for that model."""
    path = SHIPPED.get(name, Path(name)) if isinstance(name, str) else name
    if not path.is_file():
        raise SlanError(
            f"{name}: no such model file. Check the path, make one with `slan export`, or give "
            "physionet2012 as the model, for the one in the package."
        )
    return path.read_bytes()
