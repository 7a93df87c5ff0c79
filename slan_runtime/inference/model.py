"""The Python API: a loaded model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..readers.records import Table, read_records
from ..readers.values import MISSING
from ..schema.sensors import Schema
from ..timeline.account import Account
from ..timeline.clock import HOUR, milliseconds
from .batches import run_steps
from .patient import Patient, Time
from .session import TOLERANCE, Session
from .status import STATUSES, status_code


class Model:
    """One session, shared by all patients and threads."""

    def __init__(self, content: bytes, name: str, device: str = "auto") -> None:
        self.session = Session(content, name, device)
        self.card = self.session.manifest.card
        self.schema = Schema(self.card.sensors)
        self.resolution = milliseconds(self.card.resolution)
        if not (difference := self.session.self_check()) <= TOLERANCE:
            raise SlanError(
                f"{name} fails its self-check on {self.device}: the risks of its embedded stay are "
                f"off by {difference:.1e}, past {TOLERANCE:.0e}. Do not use it; export it again."
            )

    @classmethod
    def open(cls, path: Path, device: str = "auto") -> Model:
        if not path.is_file():
            raise SlanError(f"{path}: no such model file; name one with --model, or run `slan export`.")
        return cls(path.read_bytes(), str(path), device)

    @property
    def device(self) -> str:
        return self.session.device

    def admit(self, time: Time, /, **static: Any) -> Patient:
        """A new stay whose hour 0 is `time`, with what is known on admission."""
        patient = Patient(self.session, self.schema, time)
        for name, reason in patient.update(time, static).left_out.items():
            if reason != MISSING:
                raise SlanError(f"{name} = {static[name]!r} is not possible; correct or omit it.")
        return patient

    def score(
        self,
        data: Table | Sequence[Table],
        *,
        stays: Table | None = None,
        last: bool = False,
        account: Account | None = None,
    ) -> pd.DataFrame:
        """A row per step, or with `last` per stay: patient, time, hours, risk and status.

        What was used and left out goes to `account`, and as lines to the result's
        `attrs["account"]`.
        """
        account = account or Account()
        tables = [data] if isinstance(data, (pd.DataFrame, Path, str)) else data
        cohort = read_records(tables, self.schema, account, stays=stays).cohort(self.schema, account)
        steps = cohort.steps(self.resolution, account)
        risk = run_steps(self.session, steps)
        shown = steps.stay_bounds[1:][steps.lengths > 0] - 1 if last else slice(None)
        stay, time = steps.stay_of_step[shown], steps.time[shown]
        status = np.asarray(status_code(self.card, time, steps.sensors_seen[shown]))
        columns: dict[str, Any] = {"patient": pd.array(cohort.stays.patient, "str")[stay]}
        if (cohort.stays.name != "").any():
            columns["stay"] = pd.array(cohort.stays.name, "str")[stay]
        result = pd.DataFrame(
            columns
            | {
                "time": cohort.clock.column(cohort.stays.start[stay] + time),
                "hours": time / HOUR,
                "risk": risk[shown, 0],
                "status": pd.array(STATUSES, "str")[status],
            }
        )
        if self.card.provenance.simulated:
            result["simulated"] = True
        result.attrs["account"] = account.lines()
        return result
