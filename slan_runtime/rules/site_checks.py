"""A site file against a model. A misspelt sensor, unit or category would cost readings later."""

import math

from ..errors import SlanError
from ..ingest_report import listing
from ..parsing.numbers import number, number_and_unit
from ..parsing.vocabulary import PAIRS
from ..schema.sensors import Schema, Sensor, icu_schema, name_key
from .site import Site


def require_known_targets(site: Site, schema: Schema) -> None:
    """Refuse a site file that names a sensor, unit or category that does not exist."""
    units = list(site.units.items())
    units += [(meaning.sensor, meaning.unit) for meaning in site.meanings.values()]
    for name in (*site.categories, *dict(units)):
        if not (_definitions(name, schema) or name_key(name) in PAIRS.keys() | site.ignored):
            raise SlanError(
                f"The --site file names {name!r}, which is no input of the model; correct it, or "
                "add it to ignore."
            )
    for name, unit in units:
        _require_known_unit(name, unit, _definitions(name, schema))
    for name, words in site.categories.items():
        # A user's own sensor may have a category that its training patients lacked.
        if icu_schema().find(name):
            for category in words.values():
                _require_known_category(name, category, _definitions(name, schema))


def _require_known_unit(name: str, unit: str, definitions: list[Sensor]) -> None:
    if unit and definitions and not any(sensor.knows_unit(unit) for sensor in definitions):
        known = [definitions[0].unit or "no unit", *definitions[0].other_units]
        raise SlanError(f"The --site file gives {name} in {unit!r}; use one of: {listing(known)}.")


def _require_known_category(name: str, category: str, definitions: list[Sensor]) -> None:
    _, text = number(category)
    is_word = text and not number_and_unit(category)
    if is_word and all(math.isnan(sensor.number(category)) for sensor in definitions):
        raise SlanError(
            f"The --site file gives {name} the category {category!r}; it takes: "
            f"{definitions[0].valid_values()}."
        )


def _definitions(name: str, schema: Schema) -> list[Sensor]:
    """The model's and the package's, since one site file serves any model."""
    found = schema.sensor_named(name), icu_schema().sensor_named(name)
    return [sensor for sensor in found if sensor]
