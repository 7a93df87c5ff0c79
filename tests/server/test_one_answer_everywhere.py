"""Invariant 1: the same facts give one answer through every way in."""

import itertools
import json
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.messages import Server, adt, as_json, at

from slan_runtime.readers.files import File

READMITTED = 30
STAYS = (0, 24), (READMITTED, None)
VALUES = {
    "HR": [20.0, 64.1, 170.0, -3.0],
    "MAP": [15.0, 85.0],
    "Urine": [40.0, 400.0],
    "Lactate": [1.0, 9.0, 12.0, "hemolysed"],
    "Creatinine": [1.0, 88.0, 110.0],
    "BUN (furlongs)": [20.0],
    "BUN": [20.0, 110.0],
    "GCS": [3.0, 15.0],
    "Height": [170.0, 180.0],
}
"""Critical, impossible, unreadable and doubtful values are among them."""
SHOWN = ("status", "alert", "rule", "cautions")
NUMBERS = itertools.count()


class Fact(NamedTuple):
    record: int
    """Which of the patient's two identifiers it came under."""
    hours: float
    name: str
    value: object
    status: str
    available: float | None


@st.composite
def histories(draw, always_dated):
    """One value's history: a result, and then any revisions and re-entries."""
    hours = draw(st.sampled_from([1, 23.9, 27, 30, 30.5, 30.95, 31, 31.05, 33, 77.5, 80]))
    name = draw(st.sampled_from(list(VALUES)))
    statuses = ["final", "final", "preliminary", "corrected", "corrected", "withdrawn", "withdrawn"]
    delays = [0, 0, 0.25, 1, 5] + ([] if always_dated else [None] * 8)
    facts = []
    for status in draw(st.lists(st.sampled_from(statuses), min_size=1, max_size=5)):
        nameless = [None] if status == "withdrawn" else []
        value = draw(st.sampled_from(VALUES[name] + nameless))
        delay = draw(st.sampled_from(delays))
        available = None if delay is None else hours + delay
        facts.append(Fact(draw(st.integers(0, 1)), hours, name, value, status, available))
    return facts


@st.composite
def days(draw):
    """Facts in order of arrival, some of them resent."""
    lists = draw(st.lists(histories(draw(st.booleans())), min_size=2, max_size=12))
    facts = [fact for history in lists for fact in history]
    anchor = Fact(0, READMITTED + 0.25, "Temp", 37.0, "final", READMITTED + 0.25)
    return draw(st.permutations([anchor, *facts, *draw(st.lists(st.sampled_from(facts)))]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


class Case:
    """A patient who has two identifiers, and who is discharged and readmitted."""

    def __init__(self, random):
        number = next(NUMBERS)
        self.names = f"kept-{number}", f"merged-{number}"
        self.random = random
        first, second = (random.choice(self.names) for _ in STAYS)
        self.merge = adt("A40", self.names[0], 2, f"MRG|{self.names[1]}^^^H^MR")
        self.movements = [
            adt("A01", first, 0, visit="1"),
            adt("A03", first, 24, visit="1"),
            adt("A01", second, READMITTED, visit="2"),
            self.merge,
        ]

    def message(self, fact):
        message = as_json(self.names[fact.record], fact.hours, {fact.name: fact.value}, fact.status)
        is_dated = fact.available is not None
        return message | {"available": at(fact.available).isoformat() if is_dated else None}

    def table(self, facts):
        rows = [self.message(fact) | {"sensor": fact.name, "value": fact.value} for fact in facts]
        return pd.DataFrame(rows).drop(columns="values")

    def stays(self):
        ends = [end and at(end) for _, end in STAYS]
        starts = [at(start) for start, _ in STAYS]
        columns = {"start": starts, "end": ends, "Age": [71, 72], "Gender": "M"}
        return pd.DataFrame(columns).assign(patient=self.names[0])

    def among_movements(self, facts):
        sent = list(facts)
        for movement in self.movements:
            sent.insert(self.random.randint(0, len(sent)), movement)
        return sent

    def latest(self, scores):
        assert set(scores["patient"]) == {self.names[0]}
        return scores.sort_values("time").iloc[-1]


def through_update(model, facts):
    patient = model.admit(at(READMITTED), Age=72, Gender="M")
    for fact in facts:
        available = None if fact.available is None else at(fact.available)
        values = {fact.name: fact.value}
        result = patient.update(at(fact.hours), values, status=fact.status, available=available)
    return result._asdict()


def through_a_file_of_messages(model, case, facts):
    readings = File("readings", json.dumps(list(map(case.message, facts))).encode())
    return case.latest(model.score([File("adt", "".join(case.movements).encode()), readings]))


def through_a_table(model, case, table):
    return case.latest(model.score([table, File("adt", case.merge.encode())], stays=case.stays()))


def through_a_store(model, case, facts):
    with model.ward(None) as ward:
        for sent in case.among_movements(facts):
            ward.score(File("adt", sent.encode()) if isinstance(sent, str) else case.table([sent]))
        return case.latest(ward.score(case.table([f for f in facts if f.name == "Temp"])))


def through_the_server(server, case, facts):
    for sent in case.among_movements(facts):
        if isinstance(sent, str):
            assert "MSA|AA" in server.http.post("hl7", content=sent).text
        else:
            server.post("measurements", case.message(sent))
    return server.get(f"patients/{case.names[1]}")


@settings(max_examples=40)
@given(facts=days(), random=st.randoms(use_true_random=False))
def test_every_way_in_gives_one_answer(shipped, server, facts, random):
    """Facts that state their own time may come in any order. The others are dated by arrival."""
    case = Case(random)
    all_dated = all(fact.available is not None for fact in facts)

    def arriving():
        return random.sample(facts, len(facts)) if all_dated else facts

    expected = through_update(shipped, arriving())
    answers = {
        "messages": through_a_file_of_messages(shipped, case, arriving()),
        "store": through_a_store(shipped, case, arriving()),
        "server": through_the_server(server, case, arriving()),
    }
    # A table has no order of arrival, so it is compared with a store that gets it in one call.
    table = case.table(arriving())
    whole = {
        "DataFrame": through_a_table(shipped, case, table),
        "CSV": through_a_table(shipped, case, File("rows.csv", table.to_csv(index=False).encode())),
    }
    with shipped.ward(None) as ward:
        at_once = ward.score([table, File("adt", case.merge.encode())], stays=case.stays())
    assert_all_same(whole, case.latest(at_once))
    assert_all_same(answers | whole if all_dated else answers, expected)


def assert_all_same(answers, expected):
    for way, answer in answers.items():
        assert answer["risk"] == pytest.approx(expected["risk"], abs=1e-5), way
        assert [answer[key] for key in SHOWN] == [expected[key] for key in SHOWN], way
