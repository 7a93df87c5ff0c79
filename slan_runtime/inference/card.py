"""Everything about a trained model except its weights. It holds no patient data."""

from typing import Any

import msgspec

from ..schema.sensors import Schema, Sensor
from ..timeline.account import listing
from ..timeline.clock import HOUR
from ..timeline.labels import Task
from ..timeline.splits import SplitRule

STATUSES = ("ok", "past_window", "insufficient_data", "unit_unclear")
UNIT_UNCLEAR = STATUSES.index("unit_unclear")
NO_ALERT = "none"


class Provenance(msgspec.Struct, frozen=True):
    run: str
    """SHA-256 of the run's weights, by which `slan verify` finds the run again."""
    created: str
    version: str
    architecture: str
    recipe: str
    seed: int
    members: int
    auxiliary_targets: int
    simulated: bool
    credit: str


class CohortSummary(msgspec.Struct, frozen=True):
    stays: dict[str, int]
    """Per split."""
    prevalence: tuple[float, ...]
    """Of each output, among the training labels."""
    excluded: dict[str, int]
    """Labels that do not count at the window's end, by reason."""
    split: SplitRule
    split_digest: str
    patients_digest: str

    def lines(self) -> list[str]:
        stays = ", ".join(f"{count:,} {split}" for split, count in self.stays.items())
        shares = listing(f"{share:.1%}" for share in self.prevalence)
        return [
            f"Stays: {stays}; {shares} of the training labels are positive.",
            *(f"Excluded {n:,} at the window's end: {why}." for why, n in self.excluded.items()),
        ]


class Alert(msgspec.Struct, frozen=True):
    """A threshold, and what it gave over the reported hours where it was chosen."""

    name: str
    threshold: float
    sensitivity: float
    precision: float


class Calibration(msgspec.Struct, frozen=True):
    """risk = sigmoid(scale · logit + shift), or the softmax of that over classes.

    The graph's two initializers hold the same numbers, one for each output.
    """

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    alerts: tuple[Alert, ...]
    """For the first output, by rising threshold. Classes have none."""
    utility_threshold: float | None = None
    """The risk from which a warning pays, where the data set has a utility score."""
    site_digest: str = ""
    """The `split_digest` of a site's own labels, if `slan calibrate` refitted this on them."""


class Profile(msgspec.Struct, frozen=True):
    """How an input was charted within the window, after merging into steps."""

    quartiles: tuple[float, ...]
    """Empty if it has too few values."""
    per_day: float


class Card(msgspec.Struct, frozen=True):
    sensors: tuple[Sensor, ...]
    """The columns of the `values` input, then those of `static`."""
    lookalikes: tuple[str, ...]
    """Names in the training data that resemble an input's, and are known to be something else."""
    task: Task
    resolution: float
    """Hours per step. Zero keeps exact times."""
    fewest_sensors: int
    """Until a stay has had this many different sensors, its status is insufficient_data."""
    calibration: Calibration
    cohort: CohortSummary
    metrics: dict[str, dict[str, float]]
    """Per held-out split, with the number of `stays` and, unless labels change, the `hour`."""
    profiles: tuple[Profile, ...]
    """Of the training stays, for each of `sensors`."""
    limits: tuple[str, ...]
    provenance: Provenance

    def schema(self) -> Schema:
        return Schema(self.sensors, self.lookalikes)

    def result_lines(self) -> list[str]:
        held_out = (
            "{}: AUROC {auroc:.4f}, AUPRC {auprc:.4f}, calibration error {calibration_error:.3f}"
        )
        alert = (
            "Alert {0.name}{1} from a risk of {0.threshold:.1%}: sensitivity {0.sensitivity:.0%}, "
            "precision {0.precision:.0%}."
        )
        first = f" for {self.task.outputs[0]}" * bool(self.task.parts)
        lines = [
            held_out.format(_whom(split, figures), **figures)
            + "".join(f", {n} {figures[n]:.4f}" for n in ("accuracy", "utility") if n in figures)
            + (" (means over the outputs)." if self.task.parts else ".")
            for split, figures in self.metrics.items()
        ]
        return lines + [alert.format(level, first) for level in self.calibration.alerts]

    @property
    def levels(self) -> tuple[str, ...]:
        return (NO_ALERT, *(alert.name for alert in self.calibration.alerts))

    # These two take one step's numbers or arrays of them, and are plain arithmetic to be quick on
    # both.

    def status(self, time: Any, sensors_seen: Any) -> Any:
        """An index into `STATUSES`."""
        return 2 - (sensors_seen >= self.fewest_sensors) * (2 - (time / HOUR > self.task.window))

    def level(self, risk: Any, status: Any) -> Any:
        """An index into `levels`. Only a risk whose status is ok can alert."""
        return (status == 0) * sum(risk >= alert.threshold for alert in self.calibration.alerts)


def _whom(split: str, figures: dict[str, float]) -> str:
    when = f" at hour {figures['hour']:g}" if "hour" in figures else ""
    return f"{split.capitalize()}, {figures['stays']:,.0f} stays{when}"


def describe_steps(resolution: float) -> str:
    return f"Steps: {resolution:g} h." if resolution else "Steps: at exact times."
