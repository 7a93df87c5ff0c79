"""Files of messages, as the rows and the stays that any other reader gives."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..readers.feeds import fhir, hl7, hl7_segments, plain
from ..readers.feeds.message import Message
from ..readers.files import File
from ..readers.tables import column_parsing
from ..readers.tables.observations import Observation, Observations
from ..readers.tables.stay_table import StayTable, numbered
from ..rules import stays as census
from ..rules.sensor_mapping import SensorMapper
from ..rules.site import Site

_START = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*(?:(?P<hl7>(?:MSH|FHS|BHS)[^\w\s]{4})|(?P<json>\[?\s*\{\s*"))"""
)


class Feeds:
    """Collects the messages among some files."""

    def __init__(self, mapper: SensorMapper, site: Site, report: IngestReport) -> None:
        self.message, self._report = Message(mapper, site, live=False), report
        self._places: list[tuple[str, int]] = []

    def without_messages(self, files: Iterable[File]) -> Iterator[File]:
        for file in files:
            if start := _START.match(file.content, 0, 1000):
                self._read(file, bool(start["hl7"]))
            else:
                yield file

    def _read(self, file: File, is_hl7: bool) -> None:
        message, content, number = self.message, file.content.removeprefix(b"\xef\xbb\xbf"), 0
        try:
            if is_hl7:
                for number, segments in enumerate(
                    hl7_segments.split(content, message.site.encoding), 1
                ):
                    hl7.parse(segments, message)
                    self._places += [(file.name, number)] * (len(message.rows) - len(self._places))
            else:
                (fhir if b'"resourceType"' in content else plain).parse(content, message)
                self._places += [(file.name, 0)] * (len(message.rows) - len(self._places))
        except SlanError as error:
            raise SlanError(f"{file.name}{f', message {number}' * bool(number)}: {error}") from None

    def rows(self) -> list[Observations]:
        """Without any admission, age and sex come as rows, at each time that has a known value."""
        message, remaining = self.message, self._remaining()
        for name, reason in message.left_out:
            self._report.read += 1
            self._report.left_out[reason][name] += 1
        rows = [(remaining.get(patient, patient), row) for patient, row in message.rows]
        places = list(self._places)
        # Laboratories name no visit, so visits divide a patient only if every row has one.
        undivided = {patient for patient, row in rows if not row.stay}
        rows = [(p, row._replace(stay="") if p in undivided else row) for p, row in rows]
        if not self.moves:
            events = self._events()
            known = {row.name for _, row in rows if message.mapper.knows(row.name)}
            moments = {
                (p, row.time, row.stay): n
                for n, (p, row) in enumerate(rows)
                if p in events and row.name in known
            }
            for (patient, time, stay), n in moments.items():
                for name, value in census.facts_at(events[patient], time).items():
                    rows.append((patient, Observation(time, stay, name, value, "", 0, 0, name)))
                    places.append(places[n])
        return [_columns(rows, places)] if rows else []

    @property
    def moves(self) -> bool:
        return any(event.kind not in census.FACTS for _, event in self.message.events)

    def stays(self) -> StayTable | None:
        """If there are movements, then as on a ward only the admitted are scored."""
        if not self.moves:
            return None
        found = [
            (patient, stay)
            for patient, events in self._events().items()
            for stay in census.admissions(patient, events, self.message.site)
        ]
        if not found:
            raise SlanError(
                "The messages move patients, but admit none; add the admissions, or give --stays."
            )
        patient = np.array([name for name, _ in found], object)
        start, end = np.array([(stay.start, stay.end) for _, stay in found]).T
        name = np.array([stay.name for _, stay in found], object)
        if not all(name) or pd.MultiIndex.from_arrays([patient, name]).has_duplicates:
            name = numbered(patient, np.full(len(name), "", object), start)
        facts = [
            (owner, Observation(number, "", fact, value, "", 0, 0))
            for number, (owner, stay) in enumerate(found)
            for fact, value in stay.facts.items()
        ]
        static = _columns(facts, [("The admissions", 0)] * len(facts)) if facts else None
        return StayTable(patient, name, start, end, self.message.clock, static, "the admissions")

    def _events(self) -> dict[str, list[census.Event]]:
        census.require_one_authority(event for _, event in self.message.events)
        grouped, remaining = defaultdict(list), self._remaining()
        for patient, event in sorted(self.message.events, key=lambda pair: pair[1].recorded):
            grouped[remaining.get(patient, patient)].append(event)
        return grouped

    def _remaining(self) -> dict[str, str]:
        """What became of each patient that was merged into another."""
        remaining: dict[str, str] = {}
        for pair in self.message.merges:
            old, new = (remaining.get(patient, patient) for patient in pair)
            remaining = {a: new if b == old else b for a, b in remaining.items()} | {old: new}
        return remaining


def _columns(rows: list[tuple[str, Observation]], places: list[tuple[str, int]]) -> Observations:
    def words(texts: Iterable[str]) -> pd.Categorical:
        return column_parsing.categorical(np.arange(len(rows)), list(texts))

    patients, values = zip(*rows, strict=True)
    time, stay, name, value, unit, revision, delay, sent = zip(*values, strict=True)
    file, number = zip(*places, strict=True)
    return Observations(
        words(patients),
        words(stay),
        np.array(time, np.int64),
        words(name),
        np.array([np.nan if isinstance(own, str) else own for own in value]),
        words(own if isinstance(own, str) else "" for own in value),
        words(unit),
        np.array(revision, np.int8),
        np.array(delay, np.int64),
        words(sent),
        words(file),
        -np.array(number, np.int32),
    )
