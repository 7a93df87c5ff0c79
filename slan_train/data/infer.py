"""A schema for a user's own sensors, from the training patients' rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pandas as pd

from slan_runtime import SlanError
from slan_runtime.clock import NEVER
from slan_runtime.ingest_report import IngestReport, listing
from slan_runtime.parsing.numbers import number_and_unit
from slan_runtime.parsing.vocabulary import NONE, RECORDED
from slan_runtime.readers.tables.observations import Observations
from slan_runtime.records.conversion import groups
from slan_runtime.records.records import Records
from slan_runtime.rules.sensor_mapping import IGNORED
from slan_runtime.schema.sensors import LARGEST, Schema, Sensor, name_key, split_unit
from slan_runtime.schema.units import unit_key
from slan_runtime.timeline.forks import take_or

MOST_CATEGORIES = 30
"""A column with more distinct words than this is free text or an identifier."""
_GAP_CODES = (-99, -999, -9999, -99999)


def infer_schema(
    records: Records,
    training: np.ndarray,
    known: Schema,
    report: IngestReport,
    wanted: Callable[[Sensor], bool],
) -> Schema:
    """Describe the inputs that occur in the stays marked in `training`.

    A name that `known` has keeps that definition. Any other is a series, unless it comes from
    the stays table or is in each stay from the first row on and never changes.
    """
    used = take_or(training, records.stay_of_row, False)
    rows = records.rows[used]
    stay = records.stay_of_row[used]
    first_time = np.full(len(training), NEVER)
    np.minimum.at(first_time, stay, rows.time)
    tables = [rows]
    if records.static is not None:
        tables.append(records.static[training[records.static.time]])

    keys = {name_key(name) for name in records.names()}
    base_counts = Counter(name_key(_without_unit(key)) for key in keys)
    sensors: dict[str, Sensor | None] = {}
    names: dict[str, str] = {}
    for table in tables:
        for name, group in _by_name(table, known):
            sensor: Sensor | None = _known_sensor(known, name)
            plain = _from_name(name, base_counts)
            if sensor:
                sensor = _with_seen_categories(sensor, table, group)
            elif not wanted(plain):  # whose values then need make no sense
                sensor = plain
            else:
                values = table[group]
                static = table is not rows or _is_constant(values, stay[group], first_time)
                sensor = _describe(name, values, static)
                if sensor and not sensor.unit and not sensor.categories:
                    sensor = msgspec.structs.replace(plain, range=sensor.range, static=static)
            sensors.setdefault(name_key(name), sensor)
            names.setdefault(name_key(name), name)
    if prose := [names[key] for key, sensor in sensors.items() if sensor is None]:
        report.note(
            f"Not used as inputs, being free text or dates: {listing(prose)}. In the --site file, "
            "[columns] names a stay's start and end, and [names] maps 118/64 to NIBP or ABP."
        )
    return Schema(sensor for _, sensor in sorted(sensors.items()) if sensor)


def _known_sensor(known: Schema, name: str) -> Sensor | None:
    found = known.find(name)
    if not found:
        return None
    index, _ = found
    return known.inputs[index]


def _without_unit(name: str) -> str:
    base, _ = split_unit(name)
    return base


def _from_name(name: str, base_counts: Counter[str]) -> Sensor:
    """A sensor with the unit that its name states, as in "CRP (mg/L)"."""
    base, unit = split_unit(name)
    # Beside "Pain (rest)" and "Pain (moving)", the brackets hold no unit.
    if unit and base_counts[name_key(base)] == 1:
        return Sensor(base, unit, aliases=(name,))
    return Sensor(name)


def _by_name(rows: Observations, known: Schema) -> Iterator[tuple[str, np.ndarray]]:
    """The filled rows of each sensor, under its known name or the first of its spellings."""
    filled = ~np.isnan(rows.number) | np.asarray(rows.text != "")
    none = rows.text.categories.str.lower().isin(NONE)[rows.text.codes]
    spellings: defaultdict[str, list[tuple[str, np.ndarray]]] = defaultdict(list)
    for group in groups(rows.name):
        name = rows.name[group[0]]
        if sensor := _known_sensor(known, name):
            name = sensor.name
        if name and not name.startswith(IGNORED) and filled[group].any():
            spellings[name_key(name)].append((name, group[filled[group]]))
    for parts in spellings.values():
        group = np.concatenate([group for _, group in parts])
        # "None" is a category among words, and a gap among numbers.
        rest = group[~none[group]]
        if len(rest):
            is_numeric = 2 * np.isnan(rows.number[rest]).sum() < len(rest)
            yield min(name for name, _ in parts), rest if is_numeric else group


def _is_constant(rows: Observations, stay: np.ndarray, first_time: np.ndarray) -> bool:
    """Whether each stay has one value only, and has it from its first row on."""
    values = pd.DataFrame({"stay": stay, "number": rows.number, "text": rows.text})
    first = pd.Series(rows.time - first_time[stay]).groupby(stay).min()
    return bool(values.drop_duplicates()["stay"].is_unique and (first == 0).all())


def _with_seen_categories(sensor: Sensor, rows: Observations, group: np.ndarray) -> Sensor:
    """Keep only the categories that occur in these rows.

    A model that only ever saw MechVent = 1 would read a 0 as ventilated, so it is given none.
    """
    if not sensor.categories:
        return sensor
    seen = {*np.unique(rows.number[group]), *map(sensor.number, rows.text[group].unique())}
    categories = {word: number for word, number in sensor.categories.items() if number in seen}
    return msgspec.structs.replace(sensor, categories=categories or sensor.categories)


def _describe(name: str, rows: Observations, static: bool) -> Sensor | None:
    """Define a sensor from its values; None if they are free text."""
    units = {unit_key(unit): unit for unit in sorted(rows.unit.unique()) if unit}
    if len(units) > 1:
        raise SlanError(
            f"{rows.where(0)}: {name} comes in several units ({listing(units.values())}); convert "
            "them to one, define the sensor and its other_units in slan.toml, or --exclude it."
        )
    numbers = rows.number[~np.isnan(rows.number)]
    counts = rows.text.value_counts()
    counts = counts[counts > 0]
    placeholders = [word for word in counts.index if name_key(word) in {RECORDED, *NONE}]
    filled = len(rows) - counts[placeholders].sum()

    parsed = {word: number_and_unit(word) for word in counts.index}
    with_unit = {word: stated for word, stated in parsed.items() if stated}  # as in "12 mg"
    suffixes = {unit for _, unit in with_unit.values()}
    if len(suffixes) == 1 and 2 * counts[list(with_unit)].sum() > filled:
        numbers = np.append(numbers, [number for number, _ in with_unit.values()])
        return Sensor(name, suffixes.pop(), _range(numbers), static=static)
    if len(numbers) and 2 * len(numbers) > filled:
        return Sensor(name, next(iter(units.values()), ""), _range(numbers), static=static)

    words = sorted({name_key(word): word for word in sorted(counts.index) if word}.values())
    categories = {f"{number:g}": float(number) for number in np.unique(numbers)}
    if len(words) + len(categories) > MOST_CATEGORIES:
        return None
    first = float(np.floor(numbers.max(initial=-1))) + 1
    categories |= {word: first + i for i, word in enumerate(words)}
    return Sensor(name, categories=categories, merge="last", static=static)


def _range(numbers: np.ndarray) -> tuple[float, float]:
    """The valid range. In a sensor that is otherwise never negative, −999 is a code for a gap."""
    never_negative = (numbers[~np.isin(numbers, _GAP_CODES)] >= 0).all()
    lowest = max(_GAP_CODES) + 1.0 if never_negative else -LARGEST
    return lowest, LARGEST
