"""What a run is asked to do: a recipe, with slan.toml and the command line on top."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import msgspec

from slan_runtime import SlanError
from slan_runtime.schema.sensors import Sensor

from .model.predictor import Architecture

RECIPES = tomllib.loads((files(__package__) / "recipes.toml").read_text("utf-8"))

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Seed = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class Sources(msgspec.Struct, frozen=True):
    """Absolute paths, so that a run resumes from any folder. No data means a simulated cohort."""

    data: tuple[str, ...] = ()
    stays: str | None = None
    labels: str | None = None


class DataSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Times are hours. What is None is derived from the training data."""

    task: str | None = None
    window: Positive | None = None
    resolution: NotNegative | None = None
    split_seed: Seed = 0
    exclude: tuple[str, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    """Definitions that add to, or replace, those that the package knows."""


class TrainingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    epochs: Count
    batch: Count
    rate: Positive
    weight_decay: NotNegative
    oversample: bool
    patience: Count
    """Epochs without a better validation AUPRC before stopping. Each halves the rate."""
    seed: Seed = 2024


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    recipe: str
    model: Architecture
    training: TrainingSettings
    data: DataSettings = DataSettings()
    sources: Sources = Sources()


def make_settings(recipe: str, config: Path | None = None, **options: Mapping[str, Any]) -> Settings:
    if recipe not in RECIPES:
        raise SlanError(f"There is no recipe {recipe!r}; choose from: {', '.join(RECIPES)}.")
    return overridden(msgspec.convert(RECIPES[recipe] | {"recipe": recipe}, Settings), config, **options)


def overridden(settings: Settings, config: Path | None = None, **options: Mapping[str, Any]) -> Settings:
    """The settings under the file `config`, and under each table's options that are not None."""
    tables = msgspec.to_builtins(settings)
    given = {name: {k: v for k, v in table.items() if v is not None} for name, table in options.items()}
    try:
        for layer in (tomllib.loads(config.read_text("utf-8-sig")) if config else {}, given):
            for name, table in layer.items():
                if not isinstance(table, dict) or not isinstance(tables.get(name), dict):
                    raise ValueError(f"{name} must stand under [data], [model] or [training]")
                tables[name] |= table
        return msgspec.convert(tables, Settings)
    except ValueError as error:
        raise SlanError(f"{config or 'The settings'}: {error}; see docs/training.md.") from error
