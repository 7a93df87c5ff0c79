"""What a study found, and the files that it goes to."""

import io
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slan_runtime.atomic import write_atomically
from slan_runtime.reports.text import inert


def logarithmic(panel: Axes, label: str) -> None:
    """Make the x axis logarithmic, with plain numbers, since mathematical text is off."""
    panel.set(xscale="log", xlabel=label)
    panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")


@dataclass(frozen=True)
class Findings:
    """A study's answer to its question."""

    question: str
    notes: list[str]
    table: pd.DataFrame
    """Its first column is text."""
    plot: Figure
    config: str = ""
    """Settings that the study recommends."""

    def save(self, folder: Path, name: str) -> list[Path]:
        """Write the table, the plot and any settings, and return their paths."""
        picture = io.BytesIO()
        first = self.table.columns[0]
        self.plot.suptitle(
            "\n".join([self.question, textwrap.shorten(self.notes[0], 110)]), size=10
        )
        self.plot.savefig(picture, format="svg", metadata={"Date": None})
        table = self.table.assign(**{first: self.table[first].map(inert)})
        contents = {
            "csv": table.to_csv(index=False, float_format="%.6g").encode(),
            "svg": picture.getvalue(),
            "toml": self.config.encode(),
        }
        files = {
            folder / f"{name}.{kind}": content for kind, content in contents.items() if content
        }
        for file, content in files.items():
            write_atomically(file, content)
        return list(files)
