"""The base class of the adapters, which turn a published data set into ordinary tables."""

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
    """Passes ordinary tables through unchanged. A subclass handles one published layout.

    A subclass recognises either a whole folder (`fills`, then `read`) or single sheets (`claims`,
    then `measurements`). While reading, it keeps what `stays` and `labels` will need.
    """

    TASKS: ClassVar[Mapping[str, str]] = {}
    """Each task's label columns, with commas between. The first task is the default."""
    CREDIT = ""
    LIMITS: tuple[str, ...] = ()

    def __init__(self, site: Site, report: IngestReport, task: str | None, expected: Task | None):
        """`task` is the user's choice, and `expected` the task of the model in use, if any."""
        self.site = site
        self.report = report
        self.chosen = task
        self.expected = expected

    @staticmethod
    def fills(folder: Path) -> bool:
        """Whether the folder as a whole is this data set."""
        return False

    def read(self, folder: Path) -> Iterator[Sheet]:
        """Yield the measurements of a folder that `fills` has recognised."""
        raise NotImplementedError

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Whether a single sheet belongs to this data set."""
        return False

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Turn sheets that `claims` has recognised into ordinary tables of measurements."""
        return sheets

    def stays(self, given: Sheet | None) -> Sheet | None:
        """Return the table of stays. `given` is the user's, if there is one."""
        return given

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Return the labels. `given` is the user's table, and `rows` are the measurements read."""
        return None if given is None else read_label_table(given, self.chosen, self.expected)

    @property
    def task(self) -> str:
        """The task in `TASKS` that the user chose, or else the model's, or else the first."""
        known = {name_key(name): name for name in self.TASKS}
        if self.chosen and name_key(self.chosen) not in known:
            raise SlanError(
                f"This data has no task {self.chosen!r}; choose from: {listing(self.TASKS, 20)}. "
                "For labels of your own, give --labels."
            )
        wanted = self.chosen or (self.expected.outcome if self.expected else "")
        return known.get(name_key(wanted), next(iter(self.TASKS)))

    def published_labels(self, sheet: Sheet) -> LabelTable:
        """Read the task's labels from a sheet of the data set, with its credit and limits."""
        self.require_expected(self.task)
        table = read_label_table(sheet, self.TASKS[self.task], self.expected)
        return replace(table, outcome=self.task, credit=self.CREDIT, limits=self.LIMITS)

    def require_expected(self, task: str) -> None:
        """Refuse a task that is not the model's outcome, unless the user chose it."""
        if self.expected and not self.chosen and not same_outcome(task, self.expected.outcome):
            raise SlanError(
                f"The model predicts {self.expected.outcome}, and this data's label is {task}. If "
                f"they are the same, say so with --task {task}."
            )

    def table(self, frame: pd.DataFrame, name: object) -> Sheet:
        """Wrap a DataFrame as a sheet that messages call `name`."""
        return Sheet.of(frame, str(name), self.site)
