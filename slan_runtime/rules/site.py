"""A hospital's own names, codes, units and conventions, stated once in site.toml."""

from __future__ import annotations

import functools
import tomllib
import zoneinfo
from pathlib import Path
from typing import Literal

import msgspec

from ..errors import SlanError
from ..parsing.vocabulary import ALL_ROLES
from ..schema.sensors import name_key
from ..schema.units import unit_key


class Meaning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a local name or code stands for."""

    sensor: str
    unit: str = ""
    """The unit of these values, whatever their rows state."""


class StayEvents(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The MEDS codes, up to any //, that start and end a stay."""

    start: str
    end: str


class Site(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The keys of a site file."""

    timezone: str | None = None
    """Of dates that state none."""
    date_order: Literal["day-first", "month-first"] | None = None
    time_unit: Literal["seconds", "minutes", "hours", "days"] | None = None
    """Of times that are plain numbers, in a column whose name states none."""
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    ignore: tuple[str, ...] = ()
    """Names, codes and columns to leave out."""
    columns: dict[str, str] = {}
    """A role, such as time or patient, to the column that plays it."""
    names: dict[str, str | Meaning] = {}
    """A local name or code, to the sensor that it stands for."""
    units: dict[str, str] = {}
    """A sensor, to the unit of its values that state none."""
    unit_spellings: dict[str, str] = {}
    categories: dict[str, dict[str, str]] = {}
    """A sensor, to its local words and the category that each stands for."""
    stays: StayEvents | None = None
    wards: tuple[str, ...] = ()
    """If any are named, a feed's stay starts and ends as the patient enters and leaves these."""
    authorities: tuple[str, ...] = ()
    """The issuers of this hospital's patient numbers: HL7 names or OIDs, FHIR systems or URLs."""
    test_data: bool = False
    """Whether messages that are marked as tests count, as on a server that is being tried out."""
    statuses: dict[str, Literal["preliminary", "final", "corrected", "withdrawn"]] = {}
    """What a value of HL7's OBX-11 means here."""

    def __post_init__(self) -> None:
        if unknown := self.columns.keys() - ALL_ROLES:
            raise ValueError(
                f"[columns] takes {', '.join(sorted(ALL_ROLES))}, and not {min(unknown)}"
            )
        if self.timezone:
            zoneinfo.ZoneInfo(self.timezone)
        "".encode(self.encoding or "utf-8")

    @classmethod
    def read(cls, path: Site | Path | str | None) -> Site:
        """From a file. With no path, every key has its default."""
        if path is None or isinstance(path, Site):
            return path or cls()
        try:
            return msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), cls)
        except (ValueError, LookupError) as error:
            keys = ", ".join(cls.__struct_fields__)
            raise SlanError(f"{path}: {error}. A site file is TOML, and takes: {keys}.") from error

    @functools.cached_property
    def meanings(self) -> dict[str, Meaning]:
        """`names` by `name_key`."""
        return {
            name_key(name): Meaning(meaning) if isinstance(meaning, str) else meaning
            for name, meaning in self.names.items()
        }

    @functools.cached_property
    def ignored(self) -> frozenset[str]:
        """`ignore` by `name_key`."""
        return frozenset(map(name_key, self.ignore))

    @property
    def shapes_stays(self) -> bool:
        """Whether it says anything about who a patient is, or about stays and their wards."""
        has_unit_types = name_key("ICUType") in map(name_key, self.categories)
        return bool(self.wards or self.authorities or has_unit_types)

    def category(self, sensor: str, local_word: str) -> str | None:
        """The category of this sensor that a local word stands for, if any."""
        for name, words in self.categories.items():
            for word, category in words.items():
                if (name_key(name), name_key(word)) == (name_key(sensor), name_key(local_word)):
                    return category
        return None

    def spelling(self, unit: str) -> str:
        """The usual spelling of a local unit; any other unit as it is."""
        for local, usual in self.unit_spellings.items():
            if unit_key(local) == unit_key(unit):
                return usual
        return unit


SiteFile = Site | Path | str | None
