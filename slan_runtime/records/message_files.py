"""Files of messages, as the observations and the stays that any other reader gives."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..clock import NEVER
from ..errors import SlanError
from ..facts import Demographic, Identifier, Movement, Observation, VisitMove
from ..ingest_report import IngestReport, Reason
from ..readers.feeds import fhir, hl7, hl7_segments, plain
from ..readers.feeds.message import Message
from ..readers.files import File
from ..readers.tables.observations import Observations
from ..readers.tables.stay_table import StayTable
from ..rules import stays
from ..rules.admissions import admitted_stays
from ..rules.identity import Patients, display_names
from ..rules.revisions import retractions
from ..rules.sensor_mapping import SensorMapper

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_START = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*(?:(?P<hl7>(?:MSH|FHS|BHS)[^\w\s]{4})|(?P<json>\[?\s*\{\s*"))"""
)


class Place(NamedTuple):
    """Where an observation stands."""

    file: str
    message: int
    """Its number in an HL7 file, or 0."""


class MessageFiles:
    """Picks the files of messages out of some files, and collects their facts."""

    def __init__(self, mapper: SensorMapper, report: IngestReport) -> None:
        self._message = Message(mapper, live=False)
        self._report = report
        self.places: list[Place] = []
        """Of each observation."""
        self._read_in_vain: list[tuple[File, bool]] = []
        self.any_read = False
        self.facts = self._message.facts

    def without_messages(self, files: Iterable[File]) -> Iterator[File]:
        """Read the files that hold messages, and pass the others on."""
        for file in files:
            if start := _START.match(file.content, 0, 1000):
                self._read(file, is_hl7=bool(start["hl7"]))
                if not self.facts.observations:
                    self._read_in_vain.append((file, bool(start["hl7"])))
            else:
                yield file

    def read_again_as_tests(self) -> None:
        """If the files held only test data, take that. Then it can touch no real patient."""
        if self.facts.identifiers() or Reason.TEST_DATA not in self._report.left_out:
            return
        self._report.read = 0
        self._report.left_out.clear()
        self._report.note("These messages are all marked as test data.")
        self._message.takes_test_data = True
        for file, is_hl7 in self._read_in_vain:
            self._read(file, is_hl7)

    def observations(self) -> Observations:
        """The observations as they were sent, in the order of `facts`, under their identifiers."""
        return Observations.of(
            [observation for _, observation in self.facts.observations],
            [str(identifier) for identifier, _ in self.facts.observations],
            [place.file for place in self.places],
            [place.message for place in self.places],
        )

    def _read(self, file: File, is_hl7: bool) -> None:
        content = file.content.removeprefix(_BYTE_ORDER_MARK)
        self.any_read = True
        number = 0
        try:
            if is_hl7:
                messages = hl7_segments.split(content, self._message.site.encoding)
                for number, segments in enumerate(messages, 1):
                    hl7.parse(segments, self._message)
                    self._account_for(Place(file.name, number))
            else:
                parser = fhir if b'"resourceType"' in content else plain
                parser.parse(content, self._message)
                self._account_for(Place(file.name, 0))
        except SlanError as error:
            where = f"{file.name}, message {number}" if number else file.name
            raise SlanError(f"{where}: {error}") from None

    def _account_for(self, place: Place) -> None:
        """Note where the latest observations stand, and count what the parser passed over."""
        self.places += [place] * (len(self.facts.observations) - len(self.places))
        for passed in self._message.left_out:
            self._report.read += 1
            self._report.left_out[passed.explanation()][passed.name] += 1
        self._message.left_out.clear()


class FilePatients:
    """The rules on identity and stays, applied to the messages and tables of one input."""

    def __init__(self, files: MessageFiles, in_tables: Iterable[str], mapper: SensorMapper) -> None:
        """`in_tables` are the patients of the tables that came with the messages."""
        facts = files.facts
        self._files = files
        self._mapper = mapper
        self._site = mapper.site
        identifiers = [*facts.identifiers(), *map(Identifier, in_tables)]
        admitted = facts.admitted()
        patients = Patients(identifiers, admitted, facts.merges, self._site)
        for identifier in identifiers:
            patients.require_unambiguous(identifier)
        everyone = dict.fromkeys(map(patients.patient, identifiers))
        names = display_names(everyone) | display_names(set(map(patients.patient, admitted)))
        self.names = {str(each): names[patients.patient(each)] for each in identifiers}
        """Each identifier, as text, to the name of its patient."""
        self._numbers = {names[patient]: patient.value for patient in everyone}

        self._movements: defaultdict[str, list[Movement]] = defaultdict(list)
        for identifier, movement in facts.movements:
            self._movements[self.names[str(identifier)]].append(movement)
        self._demographics: defaultdict[str, list[Demographic]] = defaultdict(list)
        for identifier, demographic in facts.demographics:
            self._demographics[self.names[str(identifier)]].append(demographic)
        self._patient_of_row = [self.names[str(who)] for who, _ in facts.observations]
        for move in facts.visit_moves:
            self._move_visit(move)

    def observations(self) -> Observations:
        """The observations under their patients, with the retractions of moved results."""
        observations = [observation for _, observation in self._files.facts.observations]
        pairs = list(zip(self._patient_of_row, observations, strict=True))
        places = list(self._files.places)
        versions = defaultdict(list)
        for patient, observation in pairs:
            if observation.version.result_id:
                versions[observation.version.result_id].append((patient, observation))
        for of_one_result in versions.values():
            if len(of_one_result) > 1:
                pairs += retractions(of_one_result)
        places += places[:1] * (len(pairs) - len(places))

        visits = defaultdict(set)
        for patient, observation in pairs:
            visits[patient].add(observation.visit)
        divided = {patient for patient, named in visits.items() if stays.divided_by_visit(named)}
        return Observations.of(
            [each if patient in divided else each._replace(visit="") for patient, each in pairs],
            [patient for patient, _ in pairs],
            [place.file for place in places],
            [place.message for place in places],
        )

    def stay_table(self) -> StayTable | None:
        """The stays that the movements give. If there are any movements, only those are scored."""
        if not any(self._movements.values()):
            return None
        found = [(name, stay) for name in list(self._movements) for stay in self._stays_of(name)]
        if not found:
            raise SlanError(
                "The messages move patients, but admit none; add the admissions, or give --stays."
            )
        return StayTable.of(found, self._files.facts.clock, "the admissions")

    def features(self, table: StayTable) -> list[list[Demographic]]:
        """What the messages say about each of the table's stays, unless the table says it."""
        in_table = set()
        if table.static is not None:
            keys = map(self._mapper.sensor_key, table.static.name)
            in_table = set(zip(table.static.time.tolist(), keys, strict=True))
        features: list[list[Demographic]] = []
        for patient, start, end in zip(table.patient, table.start, table.end, strict=True):
            since = -NEVER if start == NEVER else start
            admitted = {stay.since: stay for stay in self._stays_of(patient)}
            stay = admitted.get(since, stays.Stay(""))
            stay = dataclasses.replace(stay, since=since, until=end)
            stated = stays.features_of(stay, self._demographics[patient], self._site)
            number = len(features)
            features.append([each for each in stated if (number, each.gives) not in in_table])
        return features

    def _stays_of(self, patient: str) -> list[stays.Stay]:
        movements = self._movements[patient]
        return admitted_stays(self._numbers.get(patient, patient), movements, self._site)

    def _move_visit(self, move: VisitMove) -> None:
        visit = move.visit
        wrong = self.names[str(move.wrong)]
        right = self.names[str(move.right)]
        for span in stays.spans_of_visit(visit, self._stays_of(wrong)):
            for row, (_, observation) in enumerate(self._files.facts.observations):
                # After the move, only its visit number shows that a value is misfiled.
                is_misfiled = span.visit or observation.version.arrival < move.arrival
                if is_misfiled and self._patient_of_row[row] == wrong and span.holds(observation):
                    self._patient_of_row[row] = right
        moved = [movement for movement in self._movements[wrong] if movement.visit == visit]
        self._movements[wrong] = [each for each in self._movements[wrong] if each.visit != visit]
        self._movements[right] += [each._replace(sent_under=self._numbers[right]) for each in moved]


def static_rows(
    table: StayTable, features: list[list[Demographic]], hour_zero: np.ndarray
) -> Observations:
    """Each stay's `features` at its hour 0, as a table's `static` holds them."""
    observations: list[Observation] = []
    patients = []
    for number, of_stay in enumerate(features):
        for feature in of_stay:
            observation = stays.as_observation(feature, int(hour_zero[number]))
            observations.append(observation._replace(time=number))
            patients.append(table.patient[number])
    count = len(observations)
    return Observations.of(observations, patients, ["The messages"] * count, [0] * count)
