"""Everything about a trained model except its weights. It holds no patient data."""

import msgspec

from ..ingest_report import listing
from ..outcomes.splits import SplitRule
from ..outcomes.task import Task
from ..schema.sensors import Schema, Sensor

FEW_EVENTS = 20
"""A figure that rests on fewer stays with the outcome, or without it, is marked as uncertain."""


class Provenance(msgspec.Struct, frozen=True):
    """Where a model came from."""

    run: str
    """SHA-256 of the run's weights, by which `slan verify` finds the run again."""
    created: str
    version: str
    architecture: str
    """Its name, as `--arch` takes it."""
    recipe: str
    seed: int
    members: int
    auxiliary_targets: int
    simulated: bool
    credit: str


class CohortSummary(msgspec.Struct, frozen=True):
    """The stays that a model was trained and tested on."""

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
        """Say how many stays were used, and how many were excluded and why."""
        stays = ", ".join(f"{count:,} {split}" for split, count in self.stays.items())
        shares = listing(f"{share:.1%}" for share in self.prevalence)
        return [
            f"Stays: {stays}; {shares} of the training labels are positive.",
            *(f"Excluded {n:,} at the window's end: {why}." for why, n in self.excluded.items()),
        ]


class Alert(msgspec.Struct, frozen=True):
    """A threshold, and what it gave over the hours where it was chosen."""

    name: str
    threshold: float
    sensitivity: float
    precision: float


class Calibration(msgspec.Struct, frozen=True):
    """risk = link(scale · logit + shift), where the link is that of the outcome's kind.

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
    """What a model takes and predicts, how it was made, and how well it did."""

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
    """Caveats that a user of the model should know."""
    provenance: Provenance
    adverse: bool = True
    """Whether a sicker patient is more likely to have the outcome."""
    architecture: dict[str, bool | int | float | str] | None = None
    """All `[model]` settings, from which training can rebuild the network. Older files lack them.

    The runtime does not interpret them, so a new setting needs no new runtime.
    """

    def schema(self) -> Schema:
        """The model's inputs."""
        return Schema(self.sensors, self.lookalikes)

    def result_lines(self) -> list[str]:
        """Say how well the model did on each held-out split, and when it alerts."""
        return [*map(self._held_out_line, self.metrics), *self.alert_lines()]

    def _held_out_line(self, split: str) -> str:
        figures = self.metrics[split]
        when = f" at hour {figures['hour']:g}" if "hour" in figures else ""
        line = (
            f"{split.capitalize()}, {figures['stays']:,.0f} stays{when}: "
            f"AUROC {figures['auroc']:.4f}, AUPRC {figures['auprc']:.4f}, "
            f"calibration error {figures['calibration_error']:.3f}"
        )
        for name in ("accuracy", "utility"):
            if name in figures:
                line += f", {name} {figures[name]:.4f}"
        line += " (means over the outputs)." if self.task.parts else "."
        return f"{line} {few_events(figures.get('events', FEW_EVENTS))}".strip()

    def alert_lines(self) -> list[str]:
        """Say from which risk each alert is raised, or why there is none."""
        output = f" for {self.task.outputs[0]}" if self.task.parts else ""
        lines = [
            f"Alert {alert.name}{output} from a risk of {alert.threshold:.1%}: sensitivity "
            f"{alert.sensitivity:.0%}, precision {alert.precision:.0%}."
            for alert in self.calibration.alerts
        ]
        if not lines and self.task.outcome_kind.can_alert:
            return ["No alerts: the model did not clearly rank better than chance on validation."]
        if vital := [sensor.name for sensor in self.sensors if sensor.vital_sign]:
            lines.append(f"Alert high also by a rule on critical values of {listing(vital, 20)}.")
        return lines


def few_events(events: float) -> str:
    """Warn if this is too few stays with the rarer outcome to rest a figure on; else be empty."""
    if events >= FEW_EVENTS:
        return ""
    return f"Uncertain: too few events ({events:.0f})."


def describe_steps(resolution: float) -> str:
    """Say how long a model's steps are."""
    return f"Steps: {resolution:g} h." if resolution else "Steps: at exact times."
