"""A study from its name to its files."""

from collections.abc import Callable, Collection
from pathlib import Path

import matplotlib

from slan_runtime import SlanError

from ..fitting.distributed import join_processes
from ..fitting.trainer import Progress
from ..settings import Settings
from .comparison import compare_variants
from .findings import Findings
from .importance import importance
from .trials import Tables, Trials
from .tuning import tune


def run_study(
    name: str,
    settings: Callable[[Tables], Settings],
    folder: Path,
    progress: Progress,
    *,
    seeds: int = 3,
    only: Collection[str] = (),
    attempts: int = 20,
    device: str = "auto",
) -> Findings:
    """Run a study, and write its table and plot to `folder`.

    `only` names some of a comparison's variants, and `attempts` is the length of a search.
    """
    # A sensor's name is text, even if it has a dollar sign.
    with join_processes(device) as processes, matplotlib.rc_context({"text.parse_math": False}):
        if processes.count > 1:
            raise SlanError("A study runs in one process; start one for each --only instead.")
        trials = Trials(settings, seeds, folder / "trials", progress, processes)
        if name == "tune":
            findings = tune(trials, attempts)
        elif name == "importance":
            findings = importance(trials)
        else:
            findings = compare_variants(name, trials, only)
        files = findings.save(folder, "-".join([name, *only]))
        progress.note(f"Wrote {', '.join(map(str, files))}.")
    return findings
