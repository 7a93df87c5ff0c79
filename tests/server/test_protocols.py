"""HL7's acknowledgement modes, FHIR's RESTful answers, and what the health check sees."""

import datetime as dt
import os
import socket

import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.capabilitystatement import CapabilityStatement
from support.messages import Server, admission, as_json, at, encounter, observations, obx, results

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--mllp-port", 0) as running:
        yield running


def value_of(server, patient, sensor):
    drivers = server.get(f"patients/{patient}")["drivers"]
    return {driver["sensor"]: driver["value"] for driver in drivers}.get(sensor)


@pytest.mark.parametrize(
    ("asked", "on_success", "on_error"),
    [
        ("|", ["AA"], ["AE"]),
        ("AL|AL", ["CA", "AA"], ["CE"]),
        ("AL|NE", ["CA"], ["CE"]),
        ("NE|AL", ["AA"], ["AE"]),
        ("NE|NE", [], []),
        ("SU|NE", ["CA"], []),
        ("SU|AL", ["CA", "AA"], ["AE"]),
        ("ER|ER", [], ["CE"]),
    ],
)
def test_acknowledgements_come_as_msh_15_and_16_ask(server, asked, on_success, on_error):
    last = results("A", 1, obx("8867-4", 80)).replace("|1|P|", "|last|P|")
    for hours, expected in ((1, on_success), (10**6, on_error)):
        message = results("A", hours, obx("8867-4", 80), acks=asked)
        with socket.create_connection(("127.0.0.1", server.mllp), 30) as connection:
            connection.sendall(f"\x0b{message}\x1c\r\x0b{last}\x1c\r".encode())
            answers = ""
            while "|last" not in answers:
                answers += connection.recv(10_000).decode()
        codes = [line.split("|")[1] for line in answers.split("\r") if line.startswith("MSA")]
        assert codes[:-1] == expected


def posted(kind, *resources):
    entries = [
        {"resource": resource, "request": {"method": "POST", "url": resource["resourceType"]}}
        for resource in resources
    ]
    return {"resourceType": "Bundle", "type": kind, "entry": entries}


def test_a_transaction_is_whole_and_a_batch_keeps_its_good_entries(server):
    (good,) = observations("batch", 1, {"GCS": 3})
    bad = good | {"subject": {"reference": "Device/1"}}
    answer = Bundle.model_validate(server.post("fhir", posted("transaction", encounter("batch"))))
    assert (answer.type, answer.entry[0].response.status) == ("transaction-response", "201 Created")

    assert server.http.post("fhir", json=posted("transaction", good, bad)).status_code == 422
    assert value_of(server, "batch", "GCS") is None
    batch = posted("batch", bad, good)
    batch["entry"].append({"resource": 5})
    answer = Bundle.model_validate(server.post("fhir", batch))
    assert answer.type == "batch-response"
    assert [entry.response.status[:3] for entry in answer.entry] == ["422", "201", "422"]
    assert value_of(server, "batch", "GCS") == 3


def test_a_created_observation_is_replaced_by_a_put_to_its_location(server):
    server.post("fhir", encounter("created"))
    (first,) = observations("created", 1, {"GCS": 3})
    created = server.http.post("fhir/Observation", json=first)
    assert created.status_code == 201
    (second,) = observations("created", 2, {"GCS": 8})
    assert server.http.put(created.headers["location"], json=second).status_code == 200
    assert [step["hours"] for step in server.get("patients/created")["history"]] == [2]
    assert server.http.put("fhir/Observation/a", json=second | {"id": "b"}).status_code == 422


def test_the_server_describes_itself_and_takes_only_json(server):
    assert CapabilityStatement.model_validate(server.get("fhir/metadata")).fhirVersion == "4.0.1"
    xml = {"content": "<Observation/>", "headers": {"content-type": "application/fhir+xml"}}
    assert server.http.post("fhir/Observation", **xml).status_code == 415


def test_a_search_has_its_own_link_and_each_entrys_url(server):
    server.post("fhir", encounter("searched"))
    found = Bundle.model_validate(server.get("fhir/RiskAssessment", patient="searched"))
    assert Bundle.model_validate(server.http.get(found.link[0].url).json()) == found
    assert found.entry[0].fullUrl.endswith(f"/fhir/RiskAssessment/{found.entry[0].resource.id}")


def test_a_long_replay_ends_in_the_answer_to_the_message_that_caused_it(server, shipped):
    server.post("admissions", admission("long"))
    patient = shipped.admit(at(0), Age=30, Gender="M")
    readings = [(minute / 60, {"HR": 70 + minute % 50}) for minute in range(4000)]
    server.post("measurements", [as_json("long", *reading) for reading in readings])
    expected = [patient.update(at(hours), values).risk for hours, values in readings][-1]
    [answer] = server.post("admissions", admission("long", static={"Age": 30}))["patients"]
    assert answer["risk"] == pytest.approx(expected, abs=1e-5)


def test_health_fails_while_all_messages_are_from_the_future_and_once_the_store_is_gone(tmp_path):
    tomorrow = dt.datetime.now(dt.UTC) + dt.timedelta(days=1)
    with Server(tmp_path) as server:
        for healthy in (True, True, False):
            server.http.post("measurements", json=as_json("A", 0, {"HR": 80}, start=tomorrow))
            assert (server.http.get("health").status_code == 200) == healthy
        assert "clock" in server.http.get("health").json()["problem"]
        server.post("measurements", as_json("A", 0, {"HR": 80}))
        assert server.get("health")["status"] == "ok"

        server.store.unlink()
        assert server.http.get("health").status_code == 503
        assert server.http.post("measurements", json=as_json("A", 1, {"HR": 80})).status_code == 503
