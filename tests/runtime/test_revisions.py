"""Which result stands, by each way in. The expected values follow from the manual's rules."""

import json
import math

import pandas as pd
import pytest
from support import read
from support.messages import Live, adt, as_json, at, event, observations, obx, results

from slan_runtime import SlanError
from slan_runtime.readers.files import File

F, C, W, P = "final", "corrected", "withdrawn", "preliminary"
HISTORIES = {
    "corrected twice": ("Lactate", [(9, F), (12, C), (1.0, C)], 1.0),
    "corrections are not summed": ("Urine", [(100, F), (400, C), (40, C)], 40),
    "a correction is resent": ("Lactate", [(9, F), (12, C), (1, C), (12, C)], 1),
    "the original is late": ("Lactate", [(1, C), (9, F)], 1),
    "re-entered": ("Lactate", [(9, F), (9, W), (4, F)], 4),
    "re-entered after a bare withdrawal": ("Lactate", [(9, F), (None, W), (4, F)], 4),
    "corrected after a withdrawal": ("Lactate", [(2, F), (2, W), (9, C)], 9),
    "a withdrawn value is resent": ("Lactate", [(9, F), (9, W), (9, F)], None),
    "a withdrawal overtakes its result": ("Lactate", [(9, W), (9, F)], None),
    "another value is withdrawn": ("Lactate", [(15, F), (3, W)], 15),
    "one of two is withdrawn": ("Urine", [(100, F), (40, F), (100, W)], 40),
    "the original does not come back": ("Lactate", [(9, F), (12, C), (12, W)], None),
    "nor does the preliminary one": ("Lactate", [(8, P), (9, F), (9, W)], None),
    "an impossible value is withdrawn": ("HR", [(-3, F), (80, F), (-3, W)], 80),
}


def risk_with(model, sensor, value):
    return model.admit(0, Age=71, Gender="M").update(1, {"GCS": 9, sensor: value}).risk


@pytest.mark.parametrize("case", HISTORIES)
def test_undated_revisions_count_in_order_of_arrival(shipped, case):
    sensor, history, standing = HISTORIES[case]
    sent = [as_json("A", 1, {"GCS": 9}), *(as_json("A", 1, {sensor: v}, s) for v, s in history)]
    admission = File("adt", adt("A01", "A", 0).encode())
    patient = shipped.admit(at(0), Age=71, Gender="M")
    live = Live(shipped)
    live.send(adt("A01", "A", 0))
    with shipped.ward(None) as ward:
        ward.score(admission)
        for message in sent:
            result = patient.update(message["time"], message["values"], status=message["status"])
            stored = ward.score(File("one", json.dumps(message).encode()))
            live.send(message)
    from_file = shipped.score([admission, File("all", json.dumps(sent).encode())])
    risks = result.risk, stored["risk"].iloc[-1], live.issue().risks[0], from_file["risk"].iloc[-1]
    assert risks == pytest.approx([risk_with(shipped, sensor, standing)] * 4, abs=1e-5)


@pytest.mark.parametrize(("sensor", "values"), [("Lactate", [9, 12, 1]), ("Urine", [100, 400, 40])])
def test_in_one_table_undated_corrections_that_differ_are_left_out_and_named(
    shipped, sensor, values
):
    rows = [(0, "Age", 71, F), (0, "Gender", 1, F), (1, "GCS", 9, F)]
    rows += [(1, sensor, value, status) for value, status in zip(values, (F, C, C), strict=True)]
    table = pd.DataFrame(rows, columns=["time", "sensor", "value", "status"]).assign(patient="A")
    with shipped.ward(None) as ward:
        for scores in (shipped.score(table), ward.score(table)):
            latest = scores.iloc[-1]
            assert latest["risk"] == pytest.approx(risk_with(shipped, sensor, None), abs=1e-5)
            assert sensor in latest["cautions"]
            assert f"nothing to say which came last: {sensor} 2" in " ".join(
                scores.attrs["account"]
            )


def test_a_stream_takes_its_lines_in_order_however_many_come_together(shipped):
    text = (
        b"time,sensor,value,status\n0,Age,71,\n0,Sex,M,\n1,GCS,9,\n1,Lactate,12,C\n1,Lactate,1,C\n"
    )
    with shipped.ward(None) as ward:
        risk = ward.run(File("stdin", text), line_by_line=True).table()["risk"].iloc[-1]
    assert risk == pytest.approx(risk_with(shipped, "Lactate", 1), abs=1e-5)


def test_an_update_names_a_value_that_is_overruled_and_a_withdrawal_of_nothing(shipped):
    patient = shipped.admit(0)
    patient.update(1, {"Lactate": 2}, status=C)
    assert "overruled" in patient.update(1, {"Lactate": 9}).left_out["Lactate"]
    assert "not been given" in patient.update(1, {"K": 4}, status=W).left_out["K"]


def test_endless_withdrawals_of_one_value_are_refused_and_change_nothing(shipped):
    patient = shipped.admit(0)
    before = patient.update(1, {"Glucose": 400}).risk
    for value in range(100):
        patient.update(1, {"Glucose": 100 + value}, status=W)
    with pytest.raises(SlanError, match="withdrawals of one value"):
        patient.update(1, {"Glucose": 400}, status=W)
    assert patient.update(1, {}).risk == before


def fhir(id, patient, hours, value, status=F, version=None):
    (resource,) = observations(patient, hours, {"Lactate": value}, status)
    if value is None:
        del resource["valueQuantity"]
    meta = {"meta": {"lastUpdated": at(10 + version).isoformat()}} if version else {}
    return resource | {"id": id, "status": status} | meta


def lab(order, patient, hours, value, status, sent):
    return results(patient, hours, obx("2524-7", value, "mmol/L", status), order=order, sent=sent)


VERSIONS = {
    "a newer version": ([fhir("1", "A", 2, 13, F, 1), fhir("1", "A", 2, 3, F, 2)], {("A", 2): [3]}),
    "while preliminary": (
        [fhir("1", "A", 2, 9, P, 1), fhir("1", "A", 2, 3, P, 2)],
        {("A", 2): [3]},
    ),
    "another time": ([fhir("1", "A", 2, 9, F, 1), fhir("1", "A", 5, 9, F, 2)], {("A", 5): [9]}),
    "another patient": ([fhir("1", "A", 2, 9), fhir("1", "B", 2, 9, C)], {("B", 2): [9]}),
    "and back": (
        [fhir("1", "A", 2, 9, F, 1), fhir("1", "B", 2, 9, C, 2), fhir("1", "A", 2, 9, C, 3)],
        {("A", 2): [9]},
    ),
    "charted anew": (
        [fhir("1", "A", 2, 13), fhir("1", "A", 2, 13, "entered-in-error"), fhir("2", "A", 2, 3)],
        {("A", 2): [3]},
    ),
    "a duplicate is cancelled": (
        [fhir("1", "A", 2, 15), fhir("2", "A", 2, None, "cancelled")],
        {("A", 2): [15]},
    ),
    "a duplicate is withdrawn": (
        [fhir("1", "A", 2, 15), fhir("2", "A", 2, 15), fhir("2", "A", 2, 15, "entered-in-error")],
        {("A", 2): [15]},
    ),
    "an id is reused": (
        [fhir("1", "A", 2, 9), fhir("1", "B", 3, 4)],
        {("A", 2): [9], ("B", 3): [4]},
    ),
    "an order's time": (
        [lab("7", "A", 2, 9, "F", 3), lab("7", "A", 1, 9, "C", 4)],
        {("A", 1): [9]},
    ),
    "an order's patient": (
        [lab("7", "A", 2, 9, "F", 3), lab("7", "B", 2, 9, "C", 4)],
        {("B", 2): [9]},
    ),
    "a duplicate order": (
        [lab("7", "A", 2, 15, "F", 3), lab("8", "A", 2, "", "D", 4)],
        {("A", 2): [15]},
    ),
    "one order for a series": (
        [lab("7", "A", 2, 9, "F", 2), lab("7", "A", 3, 8, "F", 3), lab("7", "A", 4, 7, "F", 4)],
        {("A", 2): [9], ("A", 3): [8], ("A", 4): [7]},
    ),
    "the same value again": (
        [lab("", "A", 2, 9, "F", 3), lab("", "A", 2, 9, "W", 4), lab("", "A", 2, 9, "F", 5)],
        {("A", 2): [9]},
    ),
    "a restamped final": (
        [lab("7", "A", 2, 9, "F", 3), lab("7", "A", 2, 1, "C", 4), lab("7", "A", 2, 9, "F", 5)],
        {("A", 2): [1]},
    ),
    "another sender's order": (
        [lab("7", "A", 2, 9, "F", 3), lab("7", "B", 3, 2, "C", 4).replace("|A|B|", "|X|Y|")],
        {("A", 2): [9], ("B", 3): [2]},
    ),
    "order numbers in ORC": (
        [
            lab("", "A", 2, 15, "F", 3).replace("\rOBR", "\rORC|RE||1\rOBR"),
            lab("", "A", 2, "", "D", 4).replace("\rOBR", "\rORC|RE||2\rOBR"),
        ],
        {("A", 2): [15]},
    ),
    "a version without a value": (
        [fhir("1", "A", 2, 9, F, 1), fhir("1", "A", 2, None, F, 2), fhir("2", "A", 3, 4)],
        {("A", 3): [4]},
    ),
    "withdrawn, then corrected": (
        [lab("", "A", 2, 2, "F", 2), lab("", "A", 2, 2, "W", 3), lab("", "A", 2, 9, "C", 4)],
        {("A", 2): [9]},
    ),
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("case", VERSIONS)
def test_a_result_keeps_its_identity_in_any_order_on_a_ward_and_in_a_file(shipped, case, backwards):
    messages, expected = VERSIONS[case]
    admissions = [event("A01", patient, 0) for patient in "AB"]
    messages = (messages[::-1] if backwards else messages) * 2
    live = Live(shipped)
    for message in [*admissions, *messages]:
        live.send(message)
    found = {(p, hours): v for p in "AB" for (hours, _), v in live.readings(p).items()}
    assert found == expected
    for patient in "AB":
        alone = shipped.admit(0).update(0, {})
        its = shipped.admit(0)
        for (_, hours), (value,) in filter(lambda item: item[0][0] == patient, expected.items()):
            alone = its.update(hours, {"Lactate": value})
        assert live.issue(patient).risks[0] == pytest.approx(alone.risk, abs=1e-5, nan_ok=True)

    texts = [each if isinstance(each, str) else json.dumps(each) for each in messages]
    admitted = [event("A01", patient, 0, visit=patient) for patient in "AB"]
    in_file, _ = read(File("adt", "".join(admitted).encode()), File("x", "\n".join(texts).encode()))
    assert {key[:2]: [value] for key, value in in_file.items() if not math.isnan(value)} == expected
