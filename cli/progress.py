"""Training's progress: a bar on a terminal, and plain lines in a log."""

import datetime as dt
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from slan_runtime.reports.text import printable


class TrainingProgress:
    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def note(self, text: str) -> None:
        if self._bar.disable and self._bar.tasks and (left := self._bar.tasks[0].time_remaining):
            text += f"; {dt.timedelta(seconds=left)} left"
        self._bar.console.print(printable(text))

    def start(self, total: int, done: int) -> None:
        self._bar.add_task("", total=total, completed=done)

    def advance(self) -> None:
        self._bar.advance(self._bar.task_ids[0])
