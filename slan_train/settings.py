"""What a run is asked to do: a recipe, with slan.toml and the command line on top."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from slan_runtime import SlanError
from slan_runtime.schema.sensors import Sensor

from .model.predictor import Architecture

RECIPES = tomllib.loads((files(__package__) / "recipes.toml").read_text("utf-8"))

SMALL = 500
LARGE = 7500
"""The numbers of training stays for which a pair of settings is given."""

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Chance = Annotated[float, msgspec.Meta(ge=0, le=0.9)]
Percent = Annotated[float, msgspec.Meta(gt=0, lt=100)]
Seed = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class Sources(msgspec.Struct, frozen=True):
    """Absolute paths, so that a run resumes from any folder. No data means a simulated cohort."""

    data: tuple[str, ...] = ()
    stays: str | None = None
    labels: str | None = None
    site: str | None = None


class DataSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Times are hours. What is None is derived from the training data."""

    task: str | None = None
    window: Positive | None = None
    horizon: Positive | None = None
    gap: NotNegative = 0
    resolution: NotNegative | None = None
    split: Literal["random", "date"] = "random"
    split_seed: Seed = 0
    adverse: bool | None = None
    """Whether a sicker patient is more likely to have the outcome."""
    alert_budget: Percent | None = None
    """The percentage of hours under a high alert, among those that the outcome does not follow."""
    remove_outliers: bool = False
    """Whether to narrow the valid ranges to quantiles, where a data set's published recipe does."""
    include: tuple[str, ...] = ()
    """If not empty, the only inputs. Here, in `exclude` and in `allow`, * matches anything."""
    exclude: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    """Inputs to use although they look as if they gave the outcome away."""
    sensors: tuple[Sensor, ...] = ()
    """Definitions that add to, or replace, those that the package knows."""


class TrainingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a model is fitted: the optimiser, the loss and the augmentation."""

    epochs: Count
    batch: Count
    rate: Positive
    weight_decay: NotNegative
    schedule: Literal["plateau", "cycle"]
    """Halve the rate and stop early by validation AUPRC; or one cycle, which always runs out."""
    patience: Count = 5
    oversample: bool = False
    last_hour_share: Share = 1
    """The share of the loss at the window's end. The rest is spread evenly over the window."""
    auxiliary_weight: NotNegative = 0
    twins: NotNegative = 0
    """Pairs per training stay and epoch from which the order is learnt; see twins.py."""
    twin_weight: NotNegative = 0
    dropout: Chance = 0
    noise: NotNegative = 0
    """Added to each reading's score, as `offset` is to all of one sensor's in one stay."""
    offset: NotNegative = 0
    drop_readings: Chance = 0
    drop_sensors: Chance = 0
    drop_static: Chance = 0
    monitored: Share = 0
    """The share of stays whose frequent readings are repeated, as a monitor would send them."""
    joined: Share = 0
    """The share of stays that lose their first hours, as when a feed starts in a stay's middle."""
    prolonged: Share = 0
    """The share of stays whose first hours are repeated before them, as in a long stay."""
    shift_steps: bool = False
    """Whether the edges of each stay's steps are moved by a random time."""
    seed: Seed = 2024

    @property
    def augments_readings(self) -> bool:
        """Whether the readings, or the steps that they fall in, differ from epoch to epoch."""
        drops = self.drop_readings or self.drop_sensors or self.drop_static
        return bool(drops or self.monitored or self.joined or self.prolonged or self.shift_steps)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that a run is asked to do."""

    recipe: str
    model: Architecture
    training: dict[str, Any]
    """The fields of `TrainingSettings`. A pair of numbers is for a small and a large cohort."""
    data: DataSettings = DataSettings()
    sources: Sources = Sources()
    if_changing: Settings | None = None
    """What applies instead, should the outcome turn out to be rolling."""

    def __post_init__(self) -> None:
        # This raises at a mistake in `training`, before any data is read.
        for stays in (SMALL, LARGE):
            self.training_for(stays)

    def for_outcome(self, *, rolling: bool) -> Settings:
        """The settings that apply, once it is known whether the outcome is rolling."""
        chosen = self.if_changing if rolling and self.if_changing else self
        return msgspec.structs.replace(chosen, if_changing=None)

    def training_for(self, stays: int) -> TrainingSettings:
        """The training settings for this many training stays.

        Pairs are interpolated on log scales, between `SMALL` and `LARGE` stays.
        """
        share = min(max(math.log(stays / SMALL) / math.log(LARGE / SMALL), 0), 1)
        values = dict(self.training)
        for name, pair in values.items():
            if isinstance(pair, list):
                small, large = msgspec.convert(pair, tuple[Positive, Positive])
                value = small ** (1 - share) * large**share
                values[name] = round(value) if name in ("epochs", "batch") else round(value, 6)
        return msgspec.convert(values, TrainingSettings)


def make_settings(
    recipe: str, config: Path | None = None, **options: Mapping[str, Any]
) -> Settings:
    """Layer a recipe, the file `config`, and each table's options that are not None.

    >>> make_settings("bedside", model={"hidden": 64}).model.hidden
    64
    """
    if recipe not in RECIPES:
        raise SlanError(f"There is no recipe {recipe!r}; choose from: {', '.join(RECIPES)}.")
    tables = RECIPES[recipe] | {"recipe": recipe}
    cases = tables.pop("for")
    plain = msgspec.convert(tables, Settings)
    family, *_ = overridden(plain, config, **options).model.arch.split("-")

    def layered(*names: str) -> Settings:
        settings = plain
        for name in names:
            settings = overridden(settings, None, **cases.get(name, {}))
        return overridden(settings, config, **options)

    return msgspec.structs.replace(layered(family), if_changing=layered("changing", family))


def overridden(
    settings: Settings, config: Path | None = None, **options: Mapping[str, Any]
) -> Settings:
    """Override settings by the file `config`, then by each table's options that are not None."""
    tables = msgspec.to_builtins(settings)
    given = {
        name: {key: value for key, value in table.items() if value is not None}
        for name, table in options.items()
    }
    try:
        from_file = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
        for layer in (from_file, given):
            for name, table in layer.items():
                if not isinstance(table, dict) or not isinstance(tables.get(name), dict):
                    raise ValueError(f"{name} must stand under [data], [model] or [training]")
                tables[name] |= table
        return msgspec.convert(tables, Settings)
    except ValueError as error:
        raise SlanError(
            f"{config or 'The settings'}: {error}; docs/training.md lists the settings."
        ) from error
