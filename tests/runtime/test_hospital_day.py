"""A hospital's day, in any order of delivery, against a simple model of who is where."""

import contextlib
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.messages import Live, event, obx, results

from slan_runtime import SlanError

people = st.integers(0, 3)


@dataclass
class Person:
    identifier: str
    visit: str = ""
    start: float | None = None
    """Of the current stay, if there is one."""
    has_been_in_icu: bool = False
    is_in_icu: bool = False
    just_discharged: tuple | None = None
    glucose: dict = field(default_factory=dict)
    """By hour. Every value of the day is different."""
    crises: list = field(default_factory=list)


class HospitalDay(RuleBasedStateMachine):
    model = None

    def __init__(self):
        super().__init__()
        self.live = Live(self.model)
        issuers = "MAIN", "&1.2.3&ISO"
        self.people = [Person(f"{number}^^^{by}^MR") for number in (1, 2) for by in issuers]
        self.now = 0
        self.numbers = itertools.count(100)
        self.on_the_way = []
        self.delivered = []

    def tick(self, who):
        self.now += 0.25
        return self.people[who]

    def post(self, trigger, person, **fields):
        fields = {"visit": person.visit, "ward": "ICU"} | fields
        self.on_the_way.append(event(trigger, person.identifier, self.now, **fields))

    @rule(who=people, ward=st.sampled_from(["MICU", "WARD5"]))
    def admit(self, who, ward):
        person = self.tick(who)
        if person.start is None:
            person.visit = f"V{next(self.numbers)}"
            person.start = self.now
            person.is_in_icu = person.has_been_in_icu = ward == "MICU"
            person.just_discharged = None
            self.post("A01", person, ward=ward)

    @rule(who=people, ward=st.sampled_from(["MICU", "SICU", "THEATRE"]))
    def transfer(self, who, ward):
        person = self.tick(who)
        if person.start is not None:
            person.is_in_icu = ward != "THEATRE"
            if person.is_in_icu and not person.has_been_in_icu:
                person.start = self.now
                person.has_been_in_icu = True
            self.post("A02", person, ward=ward)

    @rule(who=people, trigger=st.sampled_from(["A03", "A03", "A11"]))
    def discharge_or_cancel_the_admission(self, who, trigger):
        person = self.tick(who)
        if person.start is not None:
            person.just_discharged = (person.start,) if trigger == "A03" else None
            person.start = None
            self.post(trigger, person)

    @rule(who=people)
    def cancel_the_discharge(self, who):
        person = self.tick(who)
        if person.just_discharged:
            (person.start,) = person.just_discharged
            person.just_discharged = None
            self.post("A13", person)

    @rule(who=people, kind=st.sampled_from("OI"))
    def have_another_visit(self, who, kind):
        person = self.tick(who)
        if kind == "O" or (person.start is not None and person.is_in_icu):
            other = {"visit": f"V{next(self.numbers)}", "ward": "DIALYSIS", "patient_class": kind}
            self.post("A01", person, **other)
            self.now += 0.25
            self.post("A03", person, **other)

    @rule(who=people, under_a_temporary_number=st.booleans())
    def measure(self, who, under_a_temporary_number):
        person = self.tick(who)
        value = person.glucose[self.now] = next(self.numbers)
        identifier = f"T{value}^^^MAIN^MR" if under_a_temporary_number else person.identifier
        self.on_the_way.append(results(identifier, self.now, obx("2345-7", value, "mg/dL")))
        if under_a_temporary_number:
            self.post("A40", person, more=[f"MRG|{identifier}"])

    @rule(who=people)
    def collapse(self, who):
        person = self.tick(who)
        person.crises.append(self.now)
        shock = obx("8867-4", 170, "/min"), obx("8478-0", 30, "mm[Hg]")
        self.on_the_way.append(results(person.identifier, self.now, *shock))

    @rule(who=people, other=people, mode=st.sampled_from("TD"))
    def send_test_traffic(self, who, other, mode):
        person = self.tick(who)
        merge = [f"MRG|{self.people[other].identifier}"]
        calm = obx("8867-4", 70, "/min"), obx("8478-0", 85, "mm[Hg]"), obx("2345-7", 99, "mg/dL")
        self.post("A03", person, mode=mode)
        self.post("A40", person, mode=mode, more=merge)
        self.on_the_way.append(results(person.identifier, self.now, *calm, mode=mode))
        demo = obx("2345-7", 99, "mg/dL", flag="DEMO")
        self.on_the_way.append(results(person.identifier, self.now, demo))

    @precondition(lambda self: self.on_the_way)
    @rule(random=st.randoms(use_true_random=False), everything=st.booleans())
    def deliver(self, random, everything):
        """Some or all of what is on its way, in any order, and one earlier message again."""
        random.shuffle(self.on_the_way)
        count = len(self.on_the_way) if everything else random.randint(1, len(self.on_the_way))
        self.delivered += self.on_the_way[:count]
        for message in [*self.on_the_way[:count], random.choice(self.delivered)]:
            is_production = "|P|2.6" in message
            with contextlib.nullcontext() if is_production else pytest.raises(SlanError):
                self.live.send(message)
        del self.on_the_way[:count]

    def stay_of(self, person):
        stay = self.live.ward.latest_stay(person.identifier.replace("&ISO", ""))
        return stay if stay and stay.is_open else None

    def glucose_of(self, person):
        readings = self.live.readings(person.identifier.replace("&ISO", ""))
        return {
            value for (_, name), found in readings.items() if name == "Glucose" for value in found
        }

    def risk_of(self, person):
        patient = self.model.admit(person.start)
        for hour, value in person.glucose.items():
            patient.update(hour, {"Glucose": value})
        for hour in person.crises:
            patient.update(hour, {"HR": 170, "NIMAP": 30})
        return patient.update(person.start, {}).risk

    @invariant()
    def no_value_reaches_the_wrong_patient(self):
        for person in filter(self.stay_of, self.people):
            assert self.glucose_of(person) <= set(person.glucose.values())

    @precondition(lambda self: not self.on_the_way)
    @invariant()
    def everyone_is_where_they_are_with_their_values_and_their_alert(self):
        for person in self.people:
            stay = self.stay_of(person)
            assert (stay and self.live.hours(stay.start)) == person.start
            if stay:
                in_stay = {value for hour, value in person.glucose.items() if hour >= person.start}
                assert self.glucose_of(person) == in_stay
                issued = self.live.store.audit_log.latest(stay).risks[0]
                assert issued == pytest.approx(self.risk_of(person), abs=1e-5, nan_ok=True)
            if stay and any(hour >= person.start for hour in person.crises):
                assert self.live.store.audit_log.latest(stay).alert == "high"

    def teardown(self):
        for message in self.on_the_way:
            with contextlib.suppress(SlanError):
                self.live.send(message)
        self.everyone_is_where_they_are_with_their_values_and_their_alert()


def test_no_value_reaches_the_wrong_patient_and_no_alert_is_lost(shipped, monkeypatch):
    monkeypatch.setattr(HospitalDay, "model", shipped)
    run_state_machine_as_test(
        HospitalDay, settings=settings(max_examples=150, stateful_step_count=45)
    )
