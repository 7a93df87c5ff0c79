"""Which of the data's sensors and static features become inputs."""

import fnmatch
from collections.abc import Iterable

import numpy as np

from slan_runtime import SlanError
from slan_runtime.readers.infer import infer_schema
from slan_runtime.readers.records import Records
from slan_runtime.schema.sensors import Schema, Sensor, icu_schema, name_key
from slan_runtime.timeline.account import Account

from ..settings import DataSettings


def known_sensors(settings: DataSettings) -> Schema:
    """The user's definitions, and the package's for every other name."""
    own = Schema(settings.sensors)
    return Schema([*(s for s in icu_schema().inputs if not own.find(s.name)), *own.inputs])


def choose_inputs(records: Records, training: np.ndarray, settings: DataSettings, account: Account) -> Schema:
    found = infer_schema(records, training, known_sensors(settings), account)
    schema = Schema(s for s in found.inputs if not matches(s, settings.exclude))
    outcome = records.require_labels().outcome
    if schema.find(outcome):
        raise SlanError(
            f"The label {outcome!r} is also among the inputs, so a model would only copy it; remove "
            f"it from the measurements, or give --exclude {outcome}."
        )
    if not schema.series:
        raise SlanError("No input that changes over time is left; a model needs at least one.")
    return schema


def matches(sensor: Sensor, patterns: Iterable[str]) -> bool:
    """Whether a name or alias fits a pattern, in which * stands for anything."""
    names = [name_key(name) for name in (sensor.name, *sensor.aliases)]
    return any(fnmatch.filter(names, name_key(pattern).replace("[", "[[]")) for pattern in patterns)
