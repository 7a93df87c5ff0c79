"""The Python API: a loaded model.

Tables need pandas and a ward needs SQLite, so those are imported by the methods that use them.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import SlanError
from .ingest_report import IngestReport
from .model_file.session import TOLERANCE, Session
from .rules.site import SiteFile
from .streaming.patient import Patient, Time

if TYPE_CHECKING:
    import pandas as pd

    from .records.reader import Table, Tables
    from .scores import Scores
    from .ward.ward import Ward

SHIPPED = {"physionet2012": Path(__file__).parent / "models" / "physionet2012.onnx"}


class Model:
    """An exported model, ready to score. All patients and threads can share one."""

    def __init__(self, content: bytes, name: str, device: str = "auto") -> None:
        self.session = Session(content, name, device)
        self.card = self.session.manifest.card
        self.schema = self.session.schema
        self.resolution = self.session.resolution
        difference = self.session.self_check()
        if not difference <= TOLERANCE:
            raise SlanError(
                f"{name} fails its self-check on {self.device}: the risks of its embedded stay are "
                f"off by {difference:.1e}, past {TOLERANCE:.0e}. Do not use it; export it again."
            )

    @classmethod
    def open(cls, name: str | Path, device: str = "auto") -> Model:
        """The model in a file, or the shipped one of this name."""
        return cls(model_bytes(name), str(name), device)

    @property
    def device(self) -> str:
        """Where it runs: "cuda", "cpu", or "cpu" with the reason why CUDA was not used."""
        return self.session.device

    def admit(self, time: Time, /, **static: Any) -> Patient:
        """Start a stay whose hour 0 is `time`, with what is known on admission.

        >>> import slan_runtime
        >>> model = slan_runtime.load("physionet2012")
        >>> patient = model.admit("2026-03-25 14:00", Age=71, Gender="M")
        >>> result = patient.update("2026-03-25 15:30", {"HR": 112})
        >>> result.hours, result.status
        (1.5, 'insufficient_data')
        """
        return Patient(self.session, time, static)

    def score(
        self, data: Tables, *, stays: Table | None = None, site: SiteFile = None, last: bool = False
    ) -> pd.DataFrame:
        """Give the risk, status and alert at each step, or with `last` at each stay's latest.

        The result's `attrs["account"]` says in a few lines what was used and what was left out.

        >>> import pandas as pd, slan_runtime
        >>> table = pd.DataFrame({"patient": "007", "time": [0.5, 2.0], "HR": [96, 131]})
        >>> scores = slan_runtime.load("physionet2012").score(table)
        >>> scores["hours"].tolist(), scores.attrs["account"]
        ([0.5, 2.0], ['Used 2 of 2 values.'])
        """
        return self.run(data, stays=stays, site=site).warned().table(last=last)

    def explain(
        self, data: Tables, *, stays: Table | None = None, site: SiteFile = None
    ) -> pd.DataFrame:
        """Give each input's effect on each stay's latest risk, the one that raises it most first.

        >>> import pandas as pd, slan_runtime
        >>> table = pd.DataFrame({"time": [1], "HR": [80], "GCS": [5]})
        >>> slan_runtime.load("physionet2012").explain(table)["sensor"].tolist()
        ['GCS', 'HR']
        """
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
        from .records.reader import Reader
        from .scores import Scores

        report = IngestReport()
        reader = Reader(self.schema, report, site)
        records = reader.records(data, stays=stays, patient=patient, labelled=False)
        return Scores.of(self.session, records.cohort(self.schema, report), report)

    def ward(self, path: str | Path | None, *, site: SiteFile = None) -> Ward:
        """Open or make the store at `path`, for scoring that continues from call to call.

        With None as the path, the store is in memory.

        >>> import pandas as pd, slan_runtime
        >>> with slan_runtime.load("physionet2012").ward(None) as ward:
        ...     first = ward.score(pd.DataFrame({"patient": "007", "time": [1], "HR": [96]}))
        ...     second = ward.score(pd.DataFrame({"patient": "007", "time": [2], "GCS": [9]}))
        >>> second["hours"].tolist()
        [2.0]
        """
        from .ward.ward import Ward

        return Ward(self.session, None if path is None else Path(path), site)


def model_bytes(name: str | Path) -> bytes:
    """A model file's content. Only the exact text of a shipped model's name stands for that one."""
    path = SHIPPED.get(name, Path(name)) if isinstance(name, str) else name
    if not path.is_file():
        raise SlanError(
            f"{name}: no such model file. Check the path, make one with `slan export`, or give "
            "physionet2012 as the model, for the one in the package."
        )
    return path.read_bytes()
