"""Which of the data's sensors and static features become inputs."""

import dataclasses
import fnmatch
import functools
import re
import tomllib
from collections.abc import Iterable
from importlib.resources import files

import numpy as np
from msgspec.structs import replace

from slan_runtime import SlanError, limits
from slan_runtime.ingest_report import IngestReport, listing
from slan_runtime.records.records import Records
from slan_runtime.schema.sensors import (
    Schema,
    Sensor,
    icu_schema,
    name_key,
    split_unit,
    with_order_of,
)
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import Measurements

from ..settings import DataSettings
from .infer import infer_schema

_HINDSIGHT = tomllib.loads((files(__package__) / "hindsight.toml").read_text("utf-8"))


def known_sensors(settings: DataSettings) -> Schema:
    """The user's definitions, and the package's for every other name."""
    if not all(sensor.learned for sensor in settings.sensors):
        raise SlanError("`learned` is not a setting; to leave a sensor out, give --exclude.")
    defined = Schema(with_order_of(icu_schema(), sensor) for sensor in settings.sensors)
    others = [sensor for sensor in icu_schema().inputs if not defined.find(sensor.name)]
    return Schema([*others, *defined.inputs])


def choose_inputs(
    records: Records, training: np.ndarray, settings: DataSettings, report: IngestReport
) -> Schema:
    """Choose the inputs among those of the stays marked in `training`, without obvious leaks."""
    wanted = functools.partial(_is_wanted, settings)
    found = infer_schema(records, training, known_sensors(settings), report, wanted)
    for pattern in (*settings.include, *settings.exclude, *settings.allow):
        if not any(matches(sensor, [pattern]) for sensor in found.inputs):
            names = listing((sensor.name for sensor in found.inputs), 60)
            raise SlanError(
                f"{pattern!r} matches no input of the training data, which has: {names}."
            )
    schema = Schema(filter(wanted, found.inputs))
    labels = records.require_labels()
    if withheld := [name for name in labels.withheld if schema.find(name)]:
        report.note(f"Not used as inputs, since the label derives from them: {listing(withheld)}.")
        schema = Schema(sensor for sensor in schema.inputs if sensor.name not in withheld)
    for outcome in labels.columns:
        if schema.find(outcome):
            raise SlanError(
                f"The label {outcome!r} is also among the inputs, so a model would only copy it; "
                f"remove it from the measurements, or give --exclude {outcome}."
            )
    suspect = [
        sensor
        for sensor in schema.inputs
        if named_like_outcome(sensor) and not matches(sensor, settings.allow)
    ]
    if suspect:
        report.note(
            "Not used as inputs, since they are usually known only at or after the outcome: "
            f"{listing((sensor.name for sensor in suspect), 30)}. To use one, give --allow NAME."
        )
    schema = Schema(sensor for sensor in schema.inputs if sensor not in suspect)
    limits.require_at_most(
        len(schema.inputs), limits.SENSORS, "The number of inputs", "choose some with --include"
    )
    if not schema.series:
        raise SlanError("No input that changes over time is left; a model needs at least one.")
    _note_origins(records, schema, report)
    return schema


def _is_wanted(settings: DataSettings, sensor: Sensor) -> bool:
    return matches(sensor, settings.include or ["*"]) and not matches(sensor, settings.exclude)


def with_unlearned(cohort: Cohort, names: Iterable[str], settings: DataSettings) -> Cohort:
    """Add these known sensors to the inputs, so that their critical values count at a bedside."""
    schema = cohort.schema
    rows = cohort.measurements
    added = [
        replace(sensor, learned=False)
        for sensor in known_sensors(settings).series
        if sensor.name in names and not schema.find(sensor.name) and _is_wanted(settings, sensor)
    ]
    if not added:
        return cohort
    moved = np.where(rows.sensor < len(schema.series), rows.sensor, rows.sensor + len(added))
    return dataclasses.replace(
        cohort, schema=Schema([*schema.inputs, *added]), measurements=rows.replace(sensor=moved)
    )


def _note_origins(records: Records, schema: Schema, report: IngestReport) -> None:
    """Note which names were read as the package's sensors, and what came beside the labels."""
    renamed = []
    for given, known in sorted(records.mapper.read_as.items()):
        without_unit, _ = split_unit(given)
        if known not in (given, without_unit):
            renamed.append(f"{given} as {known}")
    if renamed:
        report.note(f"Read {listing(renamed, 60)}.")
    stays = records.stays
    if stays.static is None or stays.source != records.require_labels().sheet.name:
        return
    if beside := [name for name in stays.static.name.categories if schema.find(name)]:
        report.note(
            f"These columns beside the label are inputs from hour 0: {listing(beside, 60)}. "
            "Give --exclude for any that is an outcome, or is known only later."
        )


def matches(sensor: Sensor, patterns: Iterable[str]) -> bool:
    """Whether a pattern, in which * stands for anything, fits any name of the sensor."""
    return any(_fits(sensor, pattern) for pattern in patterns)


def _fits(sensor: Sensor, pattern: str) -> bool:
    names = [name_key(name) for name in (sensor.name, *sensor.aliases)]
    if fnmatch.filter(names, name_key(pattern).replace("[", "[[]")):
        return True
    # The pattern may be a name with its unit, as in the header "Lactate (mmol/L)".
    found = Schema([sensor]).find(pattern)
    if not found:
        return False
    _, unit = found
    return sensor.knows_unit(unit or sensor.unit)


def named_like_outcome(sensor: Sensor) -> bool:
    """Whether the name is one of a thing that is usually known only at or after the outcome."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", sensor.name).casefold()
    patterns = _HINDSIGHT["any"] + (_HINDSIGHT["static"] if sensor.static else [])
    return any(re.search(rf"\b{pattern}", words) for pattern in patterns)


def without_outliers(schema: Schema, training: Measurements, share: float) -> Schema:
    """Narrow each series' range to all but this share of its training values, if that is any."""
    series = []
    for index, sensor in enumerate(schema.series):
        values = training.value[training.sensor == index].astype(float)
        if len(values) * share / 2 >= 1 and not sensor.categories:
            # Outwards, so that float32's rounding of a value on a bound cannot put it beyond.
            low = np.quantile(values, share / 2, method="lower")
            high = np.quantile(values, 1 - share / 2, method="higher")
            sensor = replace(
                sensor, range=(float(low - 1e-6 * abs(low)), float(high + 1e-6 * abs(high)))
            )
        series.append(sensor)
    return Schema([*series, *schema.static])
