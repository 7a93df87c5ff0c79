"""What an adapter may do. As it stands, this one passes ordinary tables through."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pandas as pd

from ..errors import SlanError
from ..ingest_report import IngestReport, listing
from ..outcomes.task import Task
from ..parsing.vocabulary import same_outcome
from ..readers.tables.label_table import LabelTable, read_label_table
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet
from ..rules.site import Site
from ..schema.sensors import name_key


class Adapter:
    """It is recognised by a whole folder or by single sheets, and keeps what its labels need."""

    TASKS: ClassVar[Mapping[str, str]] = {}
    """Each task's label columns, with commas between. The first task is the default."""
    CREDIT = ""
    LIMITS: tuple[str, ...] = ()

    def __init__(self, site: Site, report: IngestReport, task: str | None, expected: Task | None):
        """`task` is the user's choice, and `expected` that of the model at hand."""
        self.site, self.report, self.chosen, self.expected = site, report, task, expected

    @staticmethod
    def fills(folder: Path) -> bool:
        return False

    def read(self, folder: Path) -> Iterator[Sheet]:
        """The measurements of a folder that it `fills`."""
        raise NotImplementedError

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        return False

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """From sheets that it `claims`."""
        return sheets

    def stays(self, given: Sheet | None) -> Sheet | None:
        return given

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        return None if given is None else read_label_table(given, self.chosen, self.expected)

    @property
    def task(self) -> str:
        """The name in `TASKS` that was chosen, else the model's, else the first."""
        known = {name_key(name): name for name in self.TASKS}
        if self.chosen and name_key(self.chosen) not in known:
            raise SlanError(
                f"This data has no task {self.chosen!r}; choose from: {listing(self.TASKS, 20)}. "
                "For labels of your own, give --labels."
            )
        wanted = self.chosen or (self.expected.outcome if self.expected else "")
        return known.get(name_key(wanted), next(iter(self.TASKS)))

    def own_labels(self, sheet: Sheet) -> LabelTable:
        self.require_expected(self.task)
        table = read_label_table(sheet, self.TASKS[self.task], self.expected)
        return replace(table, outcome=self.task, credit=self.CREDIT, limits=self.LIMITS)

    def require_expected(self, task: str) -> None:
        if self.expected and not self.chosen and not same_outcome(task, self.expected.outcome):
            raise SlanError(
                f"The model predicts {self.expected.outcome}, and this data's label is {task}. If "
                f"they are the same, say so with --task {task}."
            )

    def table(self, frame: pd.DataFrame, name: object) -> Sheet:
        return Sheet.of(frame, str(name), self.site)
