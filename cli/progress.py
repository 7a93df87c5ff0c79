"""Training's progress: a bar on a terminal, and plain lines in a log."""

import datetime as dt
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from slan_runtime.reports.text import printable


class TrainingProgress:
    """Shows training's notes and progress on stderr, for as long as its context lasts."""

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
        """Show a line. Where there is no bar, it also tells the time that is left."""
        if self._bar.disable and self._bar.tasks:
            [task] = self._bar.tasks
            if task.time_remaining:
                text += f"; {dt.timedelta(seconds=task.time_remaining)} left"
        self._bar.console.print(printable(text))

    def start(self, total: int, done: int) -> None:
        """Start the bar, for a fit of `total` batches."""
        self._bar.add_task("", total=total, completed=done)

    def advance(self) -> None:
        """Count one batch."""
        self._bar.advance(self._bar.task_ids[0])
