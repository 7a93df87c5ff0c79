"""FHIR, HL7 and JSON as files, and as messages to a ward, without a network."""

import contextlib
import itertools
import json
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read, slan
from support.messages import (
    MDC,
    START,
    STAY,
    ZERO,
    Live,
    adt,
    as_json,
    as_table,
    at,
    bundle,
    encounter,
    fhir_stay,
    hl7_message,
    hl7_stay,
    message_for,
    observations,
    obx,
    oru,
    results,
    segment,
    stamp,
)

from slan_runtime import SlanError
from slan_runtime.clock import HOUR
from slan_runtime.readers.files import File
from slan_runtime.rules.site import Site


def file(content):
    return File(
        "feed", (content if isinstance(content, str) else json.dumps(content, indent=1)).encode()
    )


@pytest.mark.parametrize(
    "content",
    [
        "".join(hl7_stay("A")),
        "\ufeff" + "\n".join(hl7_stay("A")).replace("\r", "\n"),
        "FHS|^~\\&\r" + "".join(f"\x0b{message}\x1c\r" for message in hl7_stay("A")[::-1]),
        "".join(hl7_stay("A")).replace("|", "#").replace("^", "$"),
        bundle(*fhir_stay("A")),
        "\n".join(map(json.dumps, fhir_stay("A"))),
        fhir_stay("A"),
        [as_json("A", 0, {"Age": 71, "sex": "M"}), *(as_json("A", *row) for row in STAY)],
    ],
    ids=["hl7", "lf", "framed", "separators", "bundle", "ndjson", "array", "json"],
)
def test_a_file_of_messages_scores_as_the_table_does(shipped, content):
    expected, columns = shipped.score(as_table()), ["patient", "hours", "risk", "status"]
    pd.testing.assert_frame_equal(
        shipped.score(file(content))[columns], expected[columns], atol=1e-5
    )


def test_files_of_messages_continue_a_store_through_a_discharge(shipped):
    with shipped.ward(None) as ward:
        ward.score(file("".join(hl7_stay("A")[:4])))
        result = ward.score(file("".join(hl7_stay("A")[4:]) + adt("A03", "A", 20)))
        assert result["risk"].iloc[-1] == pytest.approx(
            shipped.score(as_table())["risk"].iloc[-1], abs=1e-5
        )
        assert [stay.discharged for stay in ward.patients()] == [True]


@settings(max_examples=25)
@given(st.data())
def test_any_order_of_messages_and_any_resend_gives_one_answer(shipped, data):
    sent, live = hl7_stay("A")[:5] + fhir_stay("A")[5:], Live(shipped)
    for message in data.draw(st.permutations(sent)):
        live.send(message)
    assert live.issue().risks[0] == pytest.approx(
        shipped.score(as_table())["risk"].iloc[-1], abs=1e-5
    )
    before = live.dump()
    live.send(data.draw(st.sampled_from(sent)), now=2000)
    assert live.dump() == before


MOVES = {
    "readmission": (
        [adt("A01", "A", 0), adt("A03", "A", 5), adt("A01", "A", 9)],
        [(0, 5, "ICU 4"), (9, None, "ICU 4")],
    ),
    "missed discharge": (
        [adt("A01", "A", 0, visit="1"), adt("A01", "A", 9, visit="2")],
        [(0, 9, "ICU 4"), (9, None, "ICU 4")],
    ),
    "same visit": (
        [adt("A01", "A", 0, visit="1"), adt("A01", "A", 1, visit="1")],
        [(0, None, "ICU 4")],
    ),
    "transfer": ([adt("A01", "A", 0), adt("A02", "A", 3, ward="CCU")], [(0, None, "CCU 4")]),
    "another visit's end": (
        [adt("A01", "A", 0, visit="1"), adt("A03", "A", 3, visit="2")],
        [(0, None, "ICU 4")],
    ),
    "cancelled admission": ([adt("A01", "A", 0, visit="1"), adt("A11", "A", 1, visit="1")], []),
    "admitted anew": (
        [adt("A01", "A", 0), adt("A11", "A", 1), adt("A01", "A", 0.5, sent=2)],
        [(0.5, None, "ICU 4")],
    ),
    "cancelled discharge": (
        [adt("A01", "A", 0), adt("A03", "A", 5), adt("A13", "A", 6)],
        [(0, None, "ICU 4")],
    ),
    "merge": (
        [adt("A01", "B", 0, visit="1"), adt("A01", "A", 1, visit="2"), adt("A40", "A", 2, "MRG|B")],
        [(0, None, "ICU 4")],
    ),
    "cancelled and sent again": (
        [
            adt("A01", "A", 0),
            adt("A03", "A", 1),
            adt("A01", "A", 5),
            adt("A11", "A", 6),
            adt("A01", "A", 5, sent=7),
        ],
        [(0, 1, "ICU 4"), (5, None, "ICU 4")],
    ),
    "a duplicate is closed": (
        [
            adt("A01", "B", 0, visit="1"),
            adt("A03", "B", 2, visit="1"),
            adt("A01", "A", 1, visit="2"),
            adt("A40", "A", 3, "MRG|B"),
        ],
        [(0, None, "ICU 4")],
    ),
    "an old record is merged in": (
        [adt("A01", "B", 0), adt("A01", "A", 900), adt("A40", "A", 901, "MRG|B")],
        [(0, 900, "ICU 4"), (900, None, "ICU 4")],
    ),
    "inpatient twice": ([adt("A01", "A", 0), adt("A06", "A", 3)], [(0, None, "ICU 4")]),
    "a date alone": (
        [adt("A01", "A", 0), adt("A03", "A", 3, visit="|" * 26 + "20260325")],
        [(0, 3, "ICU 4")],
    ),
    "part of an encounter": (
        [
            encounter("A"),
            encounter("A", "finished", start=at(3).isoformat(), end=at(4).isoformat())
            | {"id": "scan", "partOf": {"reference": "Encounter/visit-A"}},
        ],
        [(0, None, "")],
    ),
    "a newer version": (
        [
            encounter("A", "finished", end=at(7).isoformat())
            | {"meta": {"lastUpdated": at(8).isoformat()}},
            encounter("A", start=at(2).isoformat()) | {"meta": {"lastUpdated": at(9).isoformat()}},
        ],
        [(2, None, "")],
    ),
    "encounter": (
        [encounter("A"), encounter("A", "finished", end=at(7).isoformat())],
        [(0, 7, "")],
    ),
    "encounter in error": ([encounter("A"), encounter("A", "entered-in-error")], []),
}


@pytest.mark.parametrize("case", MOVES)
@settings(max_examples=6)
@given(st.data())
def test_stays_follow_from_the_movements_in_any_order(shipped, case, data):
    (messages, expected), live = MOVES[case], Live(shipped)
    for message in data.draw(st.permutations(messages * 2)):
        live.send(message)
    assert live.stays() == expected


def test_with_wards_named_a_stay_is_the_time_spent_in_them(shipped):
    live = Live(shipped, site=Site(wards=("ICU", "CCU"), categories={"ICUType": {"ICU": "MICU"}}))
    for trigger, hours, ward in [
        ("A01", 0, "ED"),
        ("A02", 4, "ICU"),
        ("A02", 6, "CCU"),
        ("A02", 9, "W3"),
        ("A02", 30, "ICU"),
    ]:
        live.send(adt(trigger, "A", hours, ward=ward, visit="1"))
    assert live.stays() == [(4, 9, "CCU 4"), (30, None, "ICU 4")]
    live.send(oru("A", 31, {"HR": 99}))
    expected = shipped.admit(0, Age=72, Gender="M", ICUType="MICU").update(1, {"HR": 99}).risk
    assert live.issue().risks[0] == pytest.approx(expected, abs=1e-5)


def test_a_merge_joins_the_readings_and_the_old_identifier_goes_on_working(shipped):
    live = Live(shipped)
    for message in [
        *hl7_stay("B")[:4],
        adt("A40", "A", 3, "MRG|B^^^H^MR"),
        *hl7_stay("A")[4:6],
        *hl7_stay("B")[6:],
    ]:
        live.send(message)
    assert live.admitted() == ["A"]
    assert live.issue("B").risks[0] == pytest.approx(
        shipped.score(as_table())["risk"].iloc[-1], abs=1e-5
    )


def test_the_last_of_two_corrections_stands_even_if_the_first_comes_again(shipped):
    live = Live(shipped)
    live.send(adt("A01", "A", 0))
    revisions = (9, "final"), (7, "corrected"), (2, "corrected"), (7, "corrected")
    sent = [as_json("A", 1, {"Lactate": value}, status) for value, status in revisions]
    assert [len(live.send(message).left_out) for message in sent] == [0, 0, 0, 1]
    stored = shipped.score(file([as_json("A", 0, {"Age": 71, "Gender": "M"}), *sent]))
    assert stored["risk"].iloc[-1] == pytest.approx(live.issue().risks[0], abs=1e-5)
    expected = shipped.admit(0, Age=71, Gender="M").update(1, {"Lactate": 2}).risk
    assert live.issue().risks[0] == pytest.approx(expected, abs=1e-5)


def test_an_odd_result_is_named_and_costs_its_message_nothing_else(shipped):
    live = Live(shipped)
    live.send(adt("A01", "A", 0))
    live.send(oru("A", 1, {"GCS": 3}, "withdrawn"))
    odd = [
        "OBX|3|ST|2524-7||see note 2||||||F",
        "OBX|4|NM|K^Urine potassium^L||9||||||F",
        "OBX|5|NM|8310-5||20|||INV|||R",
        "OBX|6|NM|Z1||1||||||Z",
        f"OBX|7|NM|Z2||1||||||F|||{stamp(at(9000))}",
    ]
    message = oru("A", 1, {"HR": 150, "GCS": 3}).replace("19540326", "00000000") + "\r".join(odd)
    names = {name for name, *_ in live.send(message).left_out}
    assert names == {"PID-7", "GCS", "Lactate", "(ignored) K", "Temp", "Z1", "Z2"}
    expected = shipped.admit(0, Age=71, Gender="M").update(1, {"HR": 150}).risk
    assert live.issue().risks[0] == pytest.approx(expected, abs=1e-5)
    live.send(as_json("A", 20, {"Height": 170}))
    assert live.issue().time == ZERO + HOUR  # which a static feature does not make fresh
    before = live.issue().risks
    live.send(oru("A", 2, {"Temp": 37}).replace("268192", "266016"))
    assert live.issue().risks == before
    assert "Temp" in live.issue().cautions


def test_an_alert_that_rested_on_a_withdrawn_value_clears_at_once(shipped):
    live, wrong = Live(shipped), {"GCS": 3, "Lactate": 15, "BUN": 150}
    live.send(adt("A01", "A", 0))
    live.send(
        oru("A", 0.2, {"HR": 70, "Temp": 37, "NISysABP": 120, "MAP": 85, "Urine": 900, "GCS": 15})
    )
    alerts = [live.issue().alert]
    for status in ("final", "withdrawn"):
        live.send(oru("A", 0.3, wrong, status))
        alerts.append(live.issue().alert)
    assert alerts[0] == alerts[2] != alerts[1] == "high"


def result(*fields, sent=START):
    return file(hl7_message("ORU^R01", "A\\F\\1", sent, f"OBR|1||||||{stamp(START)}", *fields))


def test_hl7s_bounds_pairs_escapes_own_times_and_local_codes():
    found, report = read(
        result(
            "OBX|1|SN|10839-9^^LN||<^0.01|ng/mL|||||F",
            f"OBX|2|SN|BP1||^120^/^80|mm[Hg]|||||R|||{stamp(at(2))[:-5]}",
            "OBX|3|NM|8867-4^^LN||200||||||X",
            "OBX|4|NM|PH||6.5||||||F",
            "SPM|1|||UR",
        ),
        site=Site(names={"BP1": "NIBP"}),
    )
    assert {key[1:]: value for key, value in found.items() if key[2] not in ("Age", "Gender")} == {
        (0, "TroponinI"): 0.01,
        (2, "NISysABP"): 120,
        (2, "NIDiasABP"): 80,
    }
    assert (next(iter(found))[0], found["A|1", 0, "Age"]) == ("A|1", 71)
    assert report.read - report.used == sum(own.total() for own in report.left_out.values()) == 2


def measured(content):
    return {name: value for (*_, name), value in read(content)[0].items()}


def test_a_verified_result_replaces_an_unverified_one_and_a_venous_gas_is_not_arterial():
    found = measured(
        result(
            "OBX|1|NM|2823-3^^LN||4|mmol/L|||||R",
            "OBX|2|NM|2823-3^^LN||6|mmol/L|||||F",
            "OBX|3|NM|11556-8^^LN||38|mm[Hg]|||||F",
            "SPM|1|||BLDV^Sangre venosa",
        )
    )
    assert found == {"Age": 71, "Gender": 1, "K": 6}


@pytest.mark.parametrize(
    ("panel", "codes", "sensor"),
    [
        ("85354-9", ["8480-6"], "NISysABP"),
        ("85354-9", ["8480-6", "76215-3"], "SysABP"),
        ("85354-9", ["8480-6", "8440-0"], None),  # the pulmonary artery
        ("85354-9", ["8480-6", "MDC:150017"], "NISysABP"),
        ("76284-9", ["8480-6"], None),
    ],
)
def test_a_generic_pressure_code_yields_to_what_says_more(panel, codes, sensor):
    pulse, pressure = observations("A", 1, {"HR": 80, "NISysABP": 40})
    part = {"code": {"coding": [{"code": code} for code in codes]}}
    part["valueQuantity"] = pressure.pop("valueQuantity")
    pressure |= {"code": {"coding": [{"code": panel}]}, "component": [part]}
    assert measured(file([pulse, pressure])) == {"HR": 80} | ({sensor: 40} if sensor else {})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (oru("A", 1, {"HR": 80}).replace("-0030", ""), "states no zone"),
        (oru("", 1, {"HR": 80}), "names no patient"),
        (oru("A", 2000, {"HR": 80}), "in the future"),
        (adt("A01", "A", 2000), "in the future"),
        (observations("A", 1, {"HR": 80})[0] | {"status": "done"}, "Invalid enum value"),
        (
            observations("A", 1, {"HR": 80})[0] | {"subject": {"reference": "Device/1"}},
            "not a Patient",
        ),
        (observations("A", 1, {"HR": 80})[0] | {"modifierExtension": [{}]}, "modifierExtension"),
        (encounter("A", "finished"), "an end"),
        (bundle(encounter("A") | {"resourceType": "ENCOUNTER"}), "spells"),
        (as_json("A", 1, {"Lactat": 3}), "may mean Lactate"),
    ],
)
def test_what_cannot_be_placed_or_understood_is_refused_with_its_cause(shipped, content, words):
    with pytest.raises(SlanError, match=words):
        Live(shipped).send(content)


@settings(max_examples=200)
@given(st.sampled_from([*hl7_stay("A")[:2], *map(json.dumps, fhir_stay("A")[:2])]), st.data())
def test_a_damaged_message_is_scored_or_refused_and_never_crashes(shipped, text, data):
    first = data.draw(st.integers(0, len(text)))
    stop = first + data.draw(st.integers(0, 9))
    filler = data.draw(st.text('|^~\\&\r"{}[]:,019-+.eA', max_size=3))
    live, text = Live(shipped), text[:first] + filler + text[stop:]
    with contextlib.suppress(SlanError, json.JSONDecodeError):
        receipt = live.send(json.loads(text) if text.startswith("{") else text)
        assert len(receipt.stays) == len(live.admitted())


def test_hl7s_own_fhir_examples(real_data):
    def values(name):
        found = read(real_data / "fhir" / f"observation-example{name}.json")[0]
        return {key[2]: value for key, value in found.items()}

    assert values("-bloodpressure") == {"NISysABP": 107, "NIDiasABP": 60}
    assert values("-bloodpressure-dar") == {"NISysABP": 107}
    assert values("-satO2") == {"SpO2": 95}
    assert values("-glasgow") == {"GCS": 13, "GCS motor": 5, "GCS verbal": 4, "GCS eye": 4}
    assert values("-f001-glucose") == {"Glucose": pytest.approx(113.5, abs=0.1)}
    assert values("") == {"Weight": pytest.approx(83.91, abs=0.01)}


def test_the_emergency_vitals_of_mimic_are_scored_and_oximetry_is_not_sao2(real_data):
    path = real_data / "fhir" / "MimicObservationVitalSignsED.ndjson.gz"
    assert {key[2] for key in read(path)[0]} == {
        "HR",
        "RespRate",
        "Temp",
        "SpO2",
        "NISysABP",
        "NIDiasABP",
    }
    outcome = slan("score", path, "--model", "physionet2012", "--last", "--format", "json")
    assert len(json.loads(outcome.out)) > 100


def test_real_hl7_messages(real_data, shipped):
    def values(name, **options):
        found = read(real_data / "hl7v2" / name, schema=shipped.schema, **options)[0]
        return {key[2]: value for key, value in found.items()}

    assert values("LAB-ORU-1.hl7") == {"HCT": 40.1, "Age": 89, "Gender": 1}
    assert values("LRI_2.0-NG_CBC_Typ_Message.hl7") == {
        "HCT": 41,
        "WBC": 105.6,
        "Platelets": 210,
        "Age": 49,
        "Gender": 1,
    }
    with pytest.raises(SlanError, match="status X"):
        values("ihe-pcd01-E.1.1-monitor.hl7")
    monitor = values("ihe-pcd01-E.1.1-monitor.hl7", site=Site(statuses={"X": "final"}))
    assert monitor == {
        "SpO2": 99,
        "NISysABP": 117,
        "NIDiasABP": 82,
        "NIMAP": 90,
        "HR": 80,
        "RespRate": 30,
        "Age": 54,
        "Gender": 1,
    }


def test_the_trail_is_judged_by_what_was_issued_in_time(shipped, tmp_path):
    """Two die: one is sick from hour 2, and of the other the news comes only after the death."""
    live = Live(shipped, tmp_path / "ward.db")
    well = {"HR": 70, "Temp": 37, "NISysABP": 120, "MAP": 85, "Urine": 900, "GCS": 15}
    for patient in "ABCD":
        live.send(adt("A01", patient, 0), now=0)
        live.send(oru(patient, 1, well), now=1)
    sick = {"GCS": 3, "Lactate": 15, "BUN": 150}
    live.send(oru("A", 2, sick), now=2.5)
    live.send(oru("B", 2, sick), now=11)
    for patient in "ABCD":
        live.send(adt("A03", patient, 20), now=20)
    labels = pd.DataFrame(
        {"patient": list("ABCD"), "death": [1, 1, 0, 0], "event_time": [at(10), at(10), None, None]}
    )
    labels.to_csv(tmp_path / "labels.csv", index=False)
    arguments = "evaluate", tmp_path / "ward.db", "--labels", tmp_path / "labels.csv"
    found = json.loads(slan(*arguments, "--format", "json").out)
    assert (found["hour"], found["auroc"], found["models"]) == (6, 0.75, [shipped.session.digest])
    high = {
        "name": "high",
        "stays": 4,
        "events": 2,
        "alerted": 1,
        "caught": 1,
        "lead_hours": [7.5] * 3,
    }
    assert found["lead_times"][1] == high
    assert "lead time median 7.5 h" in slan(*arguments).out


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            results("A", 2, obx("2524-7", 2), "SPM|1|||BLD", obx("8310-5", 22)),
            {(2, "Lactate"): [2]},
        ),
        (results("A", 2, obx("2524-7", 9), segment("SPM", f11="Q")), {}),
        (results("A", 2, obx("2524-7", 9, status="C", flag="INV")), {}),
        (
            message_for(
                "~A",
                "ORU^R01",
                2,
                segment("OBR", f7=stamp(at(2)), f15="VB&Venous"),
                obx("11556-8", 32),
            ),
            {},
        ),
        (results("A", 2, obx("6690-2", 7.1, "10^9/L")), {(2, "WBC"): [7.1]}),
        (results("A", 2, obx("2524-7", 18.016, "^mg/dL")), {(2, "Lactate"): [2]}),
        (
            results("A", 2, obx("14682-9", 88.42, "µmol/L"), charset="8859/1").encode("latin-1"),
            {(2, "Creatinine"): [1]},
        ),
        (
            message_for(
                "A",
                "OUL^R22",
                3,
                *("SPM|1|||BLDV", segment("OBR", f7=stamp(at(1))), obx("11556-8", 32, "mm[Hg]")),
                *("SPM|2|||BLDA", segment("OBR", f7=stamp(at(2))), obx("11556-8", 90, "mm[Hg]")),
            ),
            {(2, "PaO2"): [90]},
        ),
        (
            message_for(
                "A",
                "ORU^R01",
                8,
                segment("OBR", f7=stamp(at(2)), f8=stamp(at(8))),
                obx("9187-6", 300, "mL"),
            ),
            {(8, "Urine"): [300]},
        ),
        *(
            (results("A", 2, obx("2524-7", text, "mmol/L", kind=kind)), {(2, "Lactate"): [value]})
            for kind, text, value in [
                ("SN", ">^15", 15),
                ("SN", "^9", 9),
                ("SN", ">=^15", 15),
                ("SN", "^9^-^11", -math.inf),
                ("NM", "+09.0", 9),
                ("NM", "9.", 9),
                ("ST", ">15.0", 15),
            ]
        ),
        (
            observations("A", 2, {"HR": 0})[0]
            | {"code": {"coding": [{"system": MDC, "code": "152196"}]}}
            | {"valueQuantity": {"value": 40, "system": MDC, "code": "262688"}},
            {(2, "FiO2"): [0.4]},
        ),
    ],
)
def test_units_character_sets_specimens_and_periods_are_read_as_the_standards_say(
    shipped, message, expected
):
    live = Live(shipped)
    live.send(adt("A01", "A", 0))
    live.send(message)
    assert live.readings() == {key: pytest.approx(v, abs=0.01) for key, v in expected.items()}


@pytest.mark.parametrize("contained", [False, True])
@pytest.mark.parametrize(("code", "counts"), [("122555007", False), ("122552005", True)])
def test_a_specimen_resource_says_whether_a_gas_is_arterial(shipped, code, counts, contained):
    specimen = {"resourceType": "Specimen", "id": "s", "type": {"coding": [{"code": code}]}}
    gas = observations("A", 2, {"MAP": 32})[0] | {"code": {"coding": [{"code": "11556-8"}]}}
    gas["specimen"] = {"reference": "#s" if contained else "Specimen/s"}
    live = Live(shipped)
    live.send(adt("A01", "A", 0))
    live.send(gas | {"contained": [specimen]} if contained else bundle(specimen, gas))
    assert bool(live.readings()) == counts


def test_a_store_takes_a_file_that_holds_only_a_discharge(shipped):
    for earlier in ("".join(hl7_stay("A")[:3]), "".join(hl7_stay("A")[1:3])):
        with shipped.ward(None) as ward:
            ward.score(file(earlier))
            assert ward.score(file(adt("A03", "A", 20))).empty
            assert [stay.discharged for stay in ward.patients()] == [True]


@pytest.mark.parametrize("admitted", [False, True])
def test_the_age_is_that_at_hour_zero_however_a_file_is_split_over_a_birthday(shipped, admitted):
    """The patient turns 72 at hour 10."""
    messages = [oru("A", hours, {"HR": 90 + hours}) for hours in (0, 12, 20)]
    messages += [adt("A01", "A", 0)] if admitted else []
    patient = shipped.admit(0, Age=71, Gender="M")
    expected = [patient.update(hours, {"HR": 90 + hours}).risk for hours in (0, 12, 20)][-1]
    assert shipped.score(file("".join(messages)))["risk"].iloc[-1] == pytest.approx(
        expected, abs=1e-5
    )
    for order in itertools.permutations(messages):
        with shipped.ward(None) as ward:
            for message in order:
                ward.score(file(message))
            assert ward.score(file(messages[2]))["risk"].item() == pytest.approx(expected, abs=1e-5)


def test_messages_with_and_without_a_visit_make_one_stay_however_they_are_split(shipped):
    monitor = oru("A", 1, {"HR": 120}).replace("\rOBR", f"\r{segment('PV1', f19='V1')}\rOBR")
    messages = monitor, oru("A", 2, {"Lactate": 9})
    expected = shipped.score(file("".join(messages)))["risk"].iloc[-1]
    for order in itertools.permutations(messages):
        with shipped.ward(None) as ward:
            risks = [ward.score(file(message))["risk"].iloc[-1] for message in order]
        assert risks[-1] == pytest.approx(expected, abs=1e-5)
