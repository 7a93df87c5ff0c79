"""Whose a value is, and which stay it belongs to, whatever a hospital sends."""

import datetime as dt
import itertools
import json
from unittest import mock

import pytest
from support import read, slan
from support.messages import (
    START,
    Live,
    admission,
    as_json,
    at,
    bundle,
    encounter,
    event,
    message_for,
    observations,
    obx,
    results,
    segment,
    stamp,
)

from slan_runtime import SlanError
from slan_runtime.readers.feeds import plain
from slan_runtime.readers.files import File
from slan_runtime.rules.site import Site

COMA = obx("9269-2", 3)
IN_COMA = {(2, "GCS"): [3]}


def ward(model, *messages, path=None, **site):
    live = Live(model, path, Site(**site))
    for message in messages:
        live.send(message)
    return live


def coma_of(subject, **more):
    return observations("", 2, {"GCS": 3})[0] | {"subject": subject} | more


@pytest.mark.parametrize(
    ("admitted", "sent", "is_one"),
    [
        ("7^^^MAIN^MR", "7", True),
        ("7", "7^^^MAIN^MR", True),
        ("7^^^MAIN&1.2&ISO^MR", "7^^^MAIN", True),
        ("7^^^MAIN&1.2&ISO^MR", "7^^^&1.2&ISO", True),
        ("7^^^MAIN&1.2&ISO", "7^^^HEAD&1.2&ISO", True),
        ("7^^^MAIN^MR", "7^^^OTHER^MR", False),
        ("7^^^MAIN^MR", "7^^^MAIN^PI", False),
        ("7^^^&1.2&ISO^MR", "7^^^&1.3&ISO^MR", False),
        ("7^^^MAIN&1.2&ISO", "7^^^MAIN&1.3&ISO", False),
        ("7^^^MAIN", "7^^^&1.2&ISO", False),
    ],
)
def test_one_number_is_one_patient_unless_issuer_or_type_differ(shipped, admitted, sent, is_one):
    messages = event("A01", admitted, 0), results(sent, 2, COMA), results(admitted, 1, COMA)
    for order in itertools.permutations(messages):
        assert ((2, "GCS") in ward(shipped, *order).readings("7")) == is_one
    in_file, _ = read(File("feed", "".join(messages).encode()))
    assert (len(in_file) == 2) == is_one


def test_the_site_file_equates_issuers_and_refuses_others(shipped):
    messages = event("A01", "7^^^MAIN^MR", 0), results("7^^^&1.2&ISO^MR", 2, COMA)
    assert ward(shipped, *messages, authorities=("MAIN", "1.2")).readings("7") == IN_COMA
    with pytest.raises(SlanError, match="site's authorities"):
        ward(shipped, *messages, authorities=("MAIN",))


def test_a_mended_site_file_joins_what_was_kept_apart(shipped, tmp_path):
    with ward(shipped, event("A01", "7^^^MAIN", 0), path=tmp_path / "ward.db") as live:
        [told] = live.send(results("7^^^LAB", 2, COMA)).left_out
        assert "list them under authorities" in told.reason
    with ward(shipped, path=tmp_path / "ward.db", authorities=("MAIN", "LAB")) as live:
        live.catch_up()
        assert live.readings("7") == IN_COMA


def test_two_admitted_patients_with_one_number_are_named_apart(shipped):
    live = ward(shipped, results("7^^^OTHER", 1, COMA), event("A01", "7^^^MAIN", 0))
    live.send(as_json("7", 2, {"HR": 80}))
    assert (live.admitted(), live.readings("7")) == (["7"], {(2, "HR"): [80]})
    live.send(event("A01", "7^^^OTHER", 0))
    assert live.admitted() == ["7^^^MAIN", "7^^^OTHER"]
    assert live.readings("7^^^MAIN") == {(2, "HR"): [80]}
    with pytest.raises(SlanError, match="two people"):
        live.send(as_json("7", 3, {"HR": 150}))


@pytest.mark.parametrize(
    "resource",
    [
        coma_of({"identifier": {"system": "urn:example:other", "value": "A"}}),
        coma_of({"reference": "https://elsewhere.example/fhir/Patient/A"}),
        coma_of({"reference": "Patient?identifier=http://elsewhere.example/mrn|A"}),
        {
            "resourceType": "Bundle",
            "entry": [
                {
                    "fullUrl": "https://elsewhere.example/fhir/Observation/1",
                    "resource": coma_of({"reference": "Patient/A"}),
                }
            ],
        },
        coma_of({"reference": "Patient/A"}, focus=[{"reference": "Patient/fetus"}]),
        coma_of({"reference": "Patient/A"}, meta={"security": [{"code": "HTEST"}]}),
        bundle(coma_of({"reference": "Patient/A"})) | {"meta": {"tag": [{"code": "HTEST"}]}},
        *(results("A", 2, obx("9269-2", 3, flag=flag)) for flag in ("DEMO", "TEST", "H~CAL")),
    ],
)
def test_what_is_not_this_patients_is_named_and_does_not_reach_them(shipped, resource):
    live = ward(shipped, encounter("A"))
    assert live.send(resource).left_out
    assert live.readings() == {}


def test_a_listed_server_is_this_hospitals(shipped):
    sent = coma_of({"reference": "https://ours.example/fhir/Patient/A/_history/2"})
    live = ward(shipped, encounter("A"), sent, authorities=("https://ours.example/fhir",))
    assert live.readings() == IN_COMA


@pytest.mark.parametrize(
    "resource",
    [
        coma_of({"type": "Device", "identifier": {"value": "A"}}),
        coma_of({"reference": "#d"}, contained=[{"resourceType": "Device", "id": "d"}]),
        coma_of({"reference": "#p"}),
        coma_of({"reference": "#p"}, contained=[{"resourceType": "Patient", "id": "p"}]),
    ],
)
def test_a_subject_that_is_no_known_patient_is_refused(shipped, resource):
    with pytest.raises(SlanError, match=r"not a Patient|contains no|names no patient"):
        ward(shipped, resource)


def test_contained_patients_go_by_their_own_numbers(shipped):
    live = Live(shipped)
    for number in ("111", "222"):
        person = {"resourceType": "Patient", "id": "p", "identifier": [{"value": number}]}
        live.send(encounter(number) | {"subject": {"reference": "#p"}, "contained": [person]})
    assert live.admitted() == ["111", "222"]


@pytest.mark.parametrize("mode", "TD")
def test_test_messages_change_nothing_unless_the_site_asks_for_them(shipped, mode):
    real = event("A01", "A", 0), event("A01", "B", 0), results("A", 1, obx("8867-4", 80))
    tests = [
        results("A", 2, COMA, mode=mode),
        event("A40", "A", 3, more=["MRG|B"], mode=mode),
        event("A03", "A", 4, mode=mode),
    ]
    live = ward(shipped, *real)
    before = live.dump()
    for message in tests:
        with pytest.raises(SlanError, match="MSH-11"):
            live.send(message)
    assert live.dump() == before
    assert list(read(File("feed", "".join([*real, *tests]).encode()))[0].values()) == [80]
    assert ward(shipped, *real, *tests, test_data=True).admitted() == []


@pytest.mark.parametrize(("trigger", "prior"), [("A40", "B^^^OTHER^MR"), ("A47", "B^^^MAIN^PI")])
def test_a_merge_of_another_kind_of_number_leaves_its_namesake_alone(shipped, trigger, prior):
    live = ward(shipped, event("A01", "A^^^MAIN^MR", 0), event("A01", "B^^^MAIN^MR", 0, visit="2"))
    live.send(event(trigger, "A^^^MAIN^MR~9^^^MAIN^PI", 1, more=[f"MRG|{prior}"]))
    live.send(results("B", 2, COMA))
    assert (live.admitted(), live.readings("A"), live.readings("B")) == (["A", "B"], {}, IN_COMA)


def test_an_undone_merge_gives_each_their_own_and_a_resend_does_not_redo_it(shipped, tmp_path):
    merge = event("A40", "A", 3, more=["MRG|B"])
    admissions = event("A01", "A", 0), event("A01", "B", 0.5, visit="2")
    path = tmp_path / "ward.db"
    with ward(shipped, *admissions, results("B", 2.5, COMA), merge, path=path) as live:
        assert live.admitted() == ["A"]
        assert slan("patients", "unmerge", "B", "--state", path).code == 0
        live.send(merge)
        assert (live.readings("A"), live.readings("B")) == ({}, IN_COMA)
        assert live.issue("B").risks[0] == pytest.approx(
            shipped.admit(0).update(2, {"GCS": 3}).risk
        )
        assert "no merge" in slan("patients", "unmerge", "B", "--state", path).err
        live.send(event("A40", "A", 4, more=["MRG|B"]))
        assert live.admitted() == ["A"]


def part(id, start, end=None, setting="ACUTE", **more):
    period = {"start": at(start).isoformat()} | ({"end": at(end).isoformat()} if end else {})
    parent = {"id": id, "class": {"code": setting}, "partOf": {"reference": "Encounter/visit-A"}}
    return encounter("A", "finished" if end else "in-progress", **period) | parent | more


def located(name):
    return {"location": [{"location": {"display": name}}]}


def amendment(hours, admitted):
    visit = segment("PV1", f2="I", f19="V1", f44=stamp(at(admitted)))
    return message_for("A", "ADT^A08", hours, visit)


def undated_discharge(sent):
    return message_for("A", "ADT^A03", sent, segment("PV1", f19="V1", f45=stamp(at(5))))


ICU = event("A01", "A", 0, "ICU1")
AMBULATORY = encounter("A", "finished", end=at(9).isoformat()) | {"class": {"code": "AMB"}}
STAYS = {
    "an outpatient visit": (
        [ICU, event("A01", "A", 2, "DIAL", "V2", "O"), event("A03", "A", 3, "DIAL", "V2", "O")],
        [(0, None)],
    ),
    "one without numbers": (
        [ICU, event("A01", "A", 2, "DIAL", "", "O"), event("A03", "A", 3, "DIAL", "", "O")],
        [(0, None)],
    ),
    "an inpatient visit": (
        [ICU, event("A01", "A", 2, "ENDO", "V2"), event("A03", "A", 3, "ENDO", "V2")],
        [(0, None)],
    ),
    "a preadmission": ([ICU, event("A01", "A", 2, "MICU", "V2", "P")], [(0, None)]),
    "another visit is cancelled": (
        [event("A01", "A", 0, visit=""), event("A11", "A", 2, "DIAL", "V9", "O")],
        [(0, None)],
    ),
    "an earlier stay is amended": (
        [event("A01", "A", 0), event("A03", "A", 5), event("A01", "A", 90), amendment(91, 0)],
        [(0, 5), (90, None)],
    ),
    "an emergency visit": (
        [ICU, event("A01", "A", 2, "", "", "E"), event("A03", "A", 3, "ED", "", "E")],
        [(0, None)],
    ),
    "a merged record's emergency visit": (
        [
            ICU,
            event("A01", "B", 1, "ED", "V5", "E"),
            event("A03", "B", 2, "ED", "V5", "E"),
            event("A40", "B", 3, more=["MRG|A"]),
        ],
        [(0, None)],
    ),
    "another Encounter": (
        [
            encounter("A") | located("MICU"),
            encounter("A", start=at(2).isoformat()) | {"id": "ed", "class": {"code": "EMER"}},
            encounter("A", "finished", start=at(3).isoformat(), end=at(4).isoformat())
            | {"id": "scope"}
            | located("Endoscopy"),
        ],
        [(0, None)],
    ),
    "an Encounter's numbered versions": (
        [
            encounter("A", "finished", end=at(4).isoformat()) | {"meta": {"versionId": "2"}},
            encounter("A") | {"meta": {"versionId": "3"}},
        ],
        [(0, None)],
    ),
    "a discharge sent twice is cancelled": (
        [ICU, event("A03", "A", 5), event("A03", "A", 5.5), event("A13", "A", 6)],
        [(0, None)],
    ),
    "an outpatient alone": ([event("A01", "A", 2, "DIAL", "V2", "O")], []),
    "a ward first": (
        [event("A01", "A", 0, "W5"), event("A02", "A", 66, "MICU")],
        [(0, 66), (66, None)],
    ),
    "theatre and back": (
        [ICU, event("A02", "A", 2, "OR"), event("A02", "A", 8, "ICU2")],
        [(0, None)],
    ),
    "back after days": (
        [ICU, event("A02", "A", 2, "W5"), event("A02", "A", 80, "ICU1")],
        [(0, 80), (80, None)],
    ),
    "a step-down unit": (
        [event("A01", "A", 0, "W5"), event("A02", "A", 9, "ICU step down")],
        [(0, None)],
    ),
    "renumbered": (
        [
            ICU,
            event("A50", "A", 2, visit="V9", more=["MRG|A||||V1"]),
            event("A03", "A", 3, visit="V9"),
        ],
        [(0, 3)],
    ),
    "a corrected admission": ([ICU, amendment(3, admitted=1)], [(1, None)]),
    "a restamped discharge": (
        [ICU, undated_discharge(5), event("A13", "A", 6), undated_discharge(7)],
        [(0, None)],
    ),
    "discharged anew": (
        [ICU, event("A03", "A", 5), event("A13", "A", 6), event("A03", "A", 7)],
        [(0, 7)],
    ),
    "an ambulatory parent": ([AMBULATORY, part("icu", 2, 6)], [(2, 6)]),
    "two parts in the ICU": (
        [encounter("A"), part("first", 2, 6), part("second", 50)],
        [(0, 2), (2, 6), (50, None)],
    ),
    "one follows the other": ([AMBULATORY, part("a", 2, 6), part("b", 6, 8)], [(2, 8)]),
    "a scan": ([AMBULATORY, part("icu", 2), part("scan", 3, 4, "IMP")], [(2, None)]),
    "the parent ends": (
        [encounter("A", "finished", end=at(9).isoformat()), part("icu", 0)],
        [(0, 9)],
    ),
}


@pytest.mark.parametrize("case", STAYS)
def test_without_a_site_file_the_stays_are_right_in_any_order(shipped, case):
    messages, expected = STAYS[case]
    for order in itertools.permutations(messages):
        assert [stay[:2] for stay in ward(shipped, *order).stays()] == expected


def test_a_part_in_a_named_ward_is_a_stay_even_under_an_ambulatory_parent(shipped):
    icu = part("icu", 2, 6, location=[{"location": {"reference": "Location/4B"}}])
    assert ward(shipped, AMBULATORY, icu, wards=("4B",)).stays() == [(2, 6, "4B")]


def test_a_visit_goes_to_its_true_patient_with_its_readings_in_any_order(shipped):
    move = event("A45", "RIGHT", 3, more=["MRG|WRONG||||V1"])
    messages = event("A01", "WRONG", 0), results("WRONG", 2, COMA), move
    for order in [messages, (move, *messages[1::-1]), (messages[1], move, messages[0])]:
        live = ward(shipped, *order)
        assert (live.admitted(), live.readings("RIGHT")) == (["RIGHT"], IN_COMA)
    assert shipped.score(File("feed", "".join(messages).encode()))["patient"].tolist() == ["RIGHT"]


@pytest.mark.parametrize(
    ("sent", "hours"), [("023000+0200", 0.5), ("023000+0100", 1.5), ("021000+0100", 0.5)]
)
def test_the_repeated_hour_in_autumn_is_settled_by_the_messages_offset(shipped, sent, hours):
    live = Live(shipped, site=Site(timezone="Europe/Berlin"))
    live.send(admission("A", dt.datetime(2025, 10, 26, tzinfo=dt.UTC)), kind=plain.Admission)
    message = message_for("A", "ORU^R01", 0, segment("OBR", f7="20251026023000"), COMA)
    live.send(message.replace(stamp(START), f"20251026{sent}"))
    assert live.readings() == {(hours, "GCS"): [3]}


def test_observations_may_name_their_encounter_and_patient_by_a_bundles_urn():
    person = {"reference": "urn:uuid:1"}
    entries = [
        {"fullUrl": "urn:uuid:1", "resource": {"resourceType": "Patient", "id": "p1"}},
        {"fullUrl": "urn:uuid:2", "resource": encounter("x") | {"subject": person}},
        {"resource": coma_of(person, encounter={"reference": "urn:uuid:2"})},
    ]
    content = json.dumps({"resourceType": "Bundle", "entry": entries}).encode()
    assert read(File("bundle", content))[0] == {("visit-x", 2, "GCS"): 3}


def test_a_cancellation_that_is_sent_again_cancels_once(shipped):
    moves = [event("A01", "A", 0, "W5"), event("A02", "A", 1, "4B"), event("A02", "A", 5, "W5")]
    messages = (
        *moves,
        event("A12", "A", 6, "4B"),
        event("A12", "A", 6, "4B"),
        event("A12", "A", 7, "4B"),
    )
    assert ward(shipped, *messages, wards=("4B",)).stays() == [(1, None, "4B")]
    text = "".join([*messages, results("A", 8, COMA)]).encode()
    assert read(File("feed", text), site=Site(wards=("4B",)))[0] == {("V1", 7, "GCS"): 3}


def test_a_moved_visit_is_followed_and_a_later_merge_causes_no_replay(shipped):
    moves = [event("A45", new, 1, more=[f"MRG|{old}||||V1"]) for old, new in ("WR", "RS")]
    live = ward(shipped, event("A01", "W", 0), *moves)
    assert live.admitted() == ["S"]
    live.send(event("A40", "S", 2, more=["MRG|R"]))
    live.send(results("S", 1, COMA))
    with mock.patch.object(live.ward.replay, "_restart", None):
        live.send(results("S", 3, COMA))
    live.send(event("A03", "W", 4))
    assert live.admitted() == []


def test_a_result_that_moved_during_a_merge_stays_moved_after_the_unmerge(shipped, tmp_path):
    path = tmp_path / "ward.db"
    first = results("A", 1, obx("9269-2", 9), order="X")
    moved = results("A", 2, obx("9269-2", 3, status="C"), order="X")
    merge = event("A40", "B", 1, more=["MRG|A"])
    with ward(shipped, event("A01", "A", 0), merge, first, moved, path=path) as live:
        assert slan("patients", "unmerge", "A", "--state", path).code == 0
        live.catch_up()
        assert live.readings("A") == IN_COMA


def test_a_patient_may_get_an_earlier_number_back(shipped):
    there, back = event("A47", "8", 1, more=["MRG|7"]), event("A47", "7", 2, more=["MRG|8"])
    assert ward(shipped, event("A01", "7", 0), there, back).admitted() == ["7"]


def test_a_local_patient_is_found_beside_another_servers_namesake(shipped):
    foreign = encounter("7") | {"subject": {"reference": "https://elsewhere.example/Patient/7"}}
    live = ward(shipped, encounter("7"), foreign, coma_of({"reference": "Patient/7"}))
    assert {name: live.readings(name) for name in live.admitted()} == {
        "7": IN_COMA,
        "7^^^https://elsewhere.example": {},
    }


def test_the_latest_date_of_birth_counts_under_either_of_two_merged_numbers(shipped):
    def born(message, number, year):
        return message.replace(f"PID|||{number}", f"PID|||{number}||||{year}0101")

    messages = [
        born(event("A01", "B", 0), "B", 1940),
        born(event("A40", "A", 1, more=["MRG|B"]), "A", 1980),
        born(results("B", 2, COMA), "B", 1940),
    ]
    expected = shipped.admit(0, Age=86).update(2, {"GCS": 3}).risk
    assert ward(shipped, *messages).issue().risks[0] == pytest.approx(expected, abs=1e-5)


def test_a_weight_does_not_make_old_vital_signs_fresh(shipped):
    live = ward(shipped, ICU, as_json("A", 1, {"HR": 80}), as_json("A", 30, {"Weight": 80}))
    assert (live.hours(live.issue().time), live.hours(live.issue().monitored)) == (30, 1)
