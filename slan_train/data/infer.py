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
from slan_runtime.schema.sensors import LARGEST, Schema, Sensor, name_key, split_unit, unit_key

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
    """The inputs that occur in the stays marked in `training`.

    A name that `known` has keeps that definition. Any other is a series, unless it comes from
    the stays table or is in each stay from the first row on and never changes.
    """
    used = (records.owner >= 0) & training[records.owner]
    rows, owner = records.rows[used], records.owner[used]
    opening = np.full(len(training), NEVER)
    np.minimum.at(opening, owner, rows.time)
    tables = [(rows, False)]
    if (facts := records.static) is not None:
        tables.append((facts[training[facts.time]], True))

    sensors: dict[str, tuple[str, Sensor | None]] = {}
    bases = Counter(name_key(split_unit(name)[0]) for name in {*map(name_key, records.names())})
    for table, from_stays in tables:
        for name, group in _by_name(table, known):
            base, unit = split_unit(name)
            # Beside "Pain (rest)" and "Pain (moving)", the brackets hold no unit.
            plain = Sensor(base, unit, aliases=(name,)) if unit else Sensor(name)
            plain = plain if bases[name_key(base)] == 1 else Sensor(name)
            if found := known.find(name):
                sensor: Sensor | None = _with_seen_categories(known.inputs[found[0]], table, group)
            elif not wanted(plain):  # whose values then need make no sense
                sensor = plain
            else:
                own = table[group]
                sensor = _describe(
                    name, own, from_stays or _is_constant(own, owner[group], opening)
                )
                if sensor and not sensor.unit and not sensor.categories:
                    sensor = msgspec.structs.replace(
                        plain, range=sensor.range, static=sensor.static
                    )
            sensors.setdefault(name_key(name), (name, sensor))
    if prose := [name for name, sensor in sensors.values() if sensor is None]:
        report.note(
            f"Not used as inputs, being free text or dates: {listing(prose)}. In the --site file, "
            "[columns] names a stay's start and end, and [names] maps 118/64 to NIBP or ABP."
        )
    return Schema(sensor for _, (_, sensor) in sorted(sensors.items()) if sensor)


def _by_name(rows: Observations, known: Schema) -> Iterator[tuple[str, np.ndarray]]:
    """The filled rows of each sensor, under its known name or the first of its spellings."""
    filled = ~np.isnan(rows.number) | np.asarray(rows.text != "")
    none = rows.text.categories.str.lower().isin(NONE)[rows.text.codes]
    spellings: defaultdict[str, list[tuple[str, np.ndarray]]] = defaultdict(list)
    for group in groups(rows.name):
        name = rows.name[group[0]]
        if found := known.find(name):
            name = known.inputs[found[0]].name
        if name and not name.startswith(IGNORED) and filled[group].any():
            spellings[name_key(name)].append((name, group[filled[group]]))
    for parts in spellings.values():
        group = np.concatenate([group for _, group in parts])
        # "None" is a category among words, and a gap among numbers.
        rest = group[~none[group]]
        if len(rest):
            is_numeric = 2 * np.isnan(rows.number[rest]).sum() < len(rest)
            yield min(name for name, _ in parts), rest if is_numeric else group


def _is_constant(rows: Observations, stay: np.ndarray, opening: np.ndarray) -> bool:
    values = pd.DataFrame({"stay": stay, "number": rows.number, "text": rows.text})
    first = pd.Series(rows.time - opening[stay]).groupby(stay).min()
    return bool(values.drop_duplicates()["stay"].is_unique and (first == 0).all())


def _with_seen_categories(sensor: Sensor, rows: Observations, group: np.ndarray) -> Sensor:
    """A model that only ever saw MechVent = 1 would read a 0 as ventilated, so it gets none."""
    if not sensor.categories:
        return sensor
    seen = {*np.unique(rows.number[group]), *map(sensor.number, rows.text[group].unique())}
    categories = {word: number for word, number in sensor.categories.items() if number in seen}
    return msgspec.structs.replace(sensor, categories=categories or sensor.categories)


def _describe(name: str, rows: Observations, static: bool) -> Sensor | None:
    units = {unit_key(unit): unit for unit in sorted(rows.unit.unique()) if unit}
    if len(units) > 1:
        raise SlanError(
            f"{rows.where(0)}: {name} comes in several units ({listing(units.values())}); convert "
            "them to one, define the sensor and its other_units in slan.toml, or --exclude it."
        )
    numbers, counts = rows.number[~np.isnan(rows.number)], rows.text.value_counts()
    filled = len(rows) - sum(n for w, n in counts.items() if name_key(str(w)) in {RECORDED, *NONE})
    suffixed = {
        word: stated[1] for word in counts[counts > 0].index if (stated := number_and_unit(word))
    }
    if len(suffixes := set(suffixed.values())) == 1 and 2 * counts[list(suffixed)].sum() > filled:
        given = np.array([own[0] for own in map(number_and_unit, suffixed) if own])  # as in "12 mg"
        return Sensor(name, suffixes.pop(), _range(np.append(numbers, given)), static=static)
    if 2 * len(numbers) > filled and len(numbers):
        return Sensor(name, next(iter(units.values()), ""), _range(numbers), static=static)
    words = sorted({name_key(w): w for w in sorted(rows.text.unique()) if w}.values())
    categories = {f"{number:g}": float(number) for number in np.unique(numbers)}
    if len(words) + len(categories) > MOST_CATEGORIES:
        return None
    first = float(np.floor(numbers.max(initial=-1))) + 1
    categories |= {word: first + i for i, word in enumerate(words)}
    return Sensor(name, categories=categories, merge="last", static=static)


def _range(numbers: np.ndarray) -> tuple[float, float]:
    """A sensor that is otherwise never negative cannot be −999: that is a code for a gap."""
    never_negative = (numbers[~np.isin(numbers, _GAP_CODES)] >= 0).all()
    return max(_GAP_CODES) + 1.0 if never_negative else -LARGEST, LARGEST
