"""The real server, through clients that share no code with it."""

import datetime as dt
import http.client
import os
import socket
import sqlite3
import ssl
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import hl7
import httpx
import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.operationoutcome import OperationOutcome
from fhir.resources.R4B.riskassessment import RiskAssessment
from hl7.client import MLLPClient
from support import ROOT, slan
from support.messages import (
    STAY,
    Server,
    admission,
    adt,
    as_json,
    as_table,
    at,
    bundle,
    fhir_stay,
    hl7_stay,
    observations,
    oru,
)

import slan_runtime
from slan_runtime import limits

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--mllp-port", 0) as running:
        yield running


def contents(server):
    with closing(sqlite3.connect(server.store)) as store:
        return list(store.iterdump())


def over_mllp(server, *messages):
    """Each acknowledgement's MSA segment."""
    with MLLPClient("127.0.0.1", server.mllp) as client:
        answers = [client.send_message(message) for message in messages]
    return [hl7.parse(answer.strip(b"\x0b\x1c\r").decode()).segment("MSA") for answer in answers]


def admit_with_stay(server, patient):
    server.post("admissions", admission(patient))
    return [server.post("measurements", as_json(patient, *row)) for row in STAY][-1]


def test_a_stay_gives_the_same_risks_as_csv_python_json_fhir_and_hl7(server, tmp_path):
    as_table().to_csv(tmp_path / "stay.csv", index=False)
    model = slan_runtime.load("physionet2012", "cpu")
    expected, patient = model.score(tmp_path / "stay.csv"), model.admit(0, Age=71, Gender="M")
    latest = [patient.update(hours, values, status=status) for hours, values, status in STAY][-1]

    assert admit_with_stay(server, "json")["patients"][0]["risk"] == pytest.approx(
        latest.risk, abs=1e-5
    )
    for resource in fhir_stay("fhir"):
        Bundle.model_validate(resource)
        OperationOutcome.model_validate(server.post("fhir", resource))
    answers = over_mllp(server, *hl7_stay("hl7"))
    assert [(str(a[1]), str(a[2])) for a in answers] == [
        ("AA", str(hl7.parse(m)[0][10])) for m in hl7_stay("hl7")
    ]
    for message in hl7_stay("web"):
        assert "MSA|AA" in server.http.post("hl7", content=message).text

    drivers = model.explain(tmp_path / "stay.csv").iloc[0]
    for name in ("json", "fhir", "hl7", "web"):
        found = server.get(f"patients/{name}")
        assert [step["hours"] for step in found["history"]] == expected["hours"].tolist()
        assert [step["risk"] for step in found["history"]] == pytest.approx(
            expected["risk"].tolist(), abs=1e-5
        )
        assert (found["risk"], found["status"]) == (pytest.approx(latest.risk, abs=1e-5), "ok")
        strongest = [found["drivers"][0][key] for key in ("sensor", "effect", "value")]
        assert strongest == pytest.approx(drivers[["sensor", "effect", "value"]].tolist(), abs=1e-5)


def test_the_risk_assessment_is_valid_fhir_and_gives_only_a_meaningful_risk(server):
    server.post("admissions", admission("early"))
    risk = admit_with_stay(server, "assessed")["patients"][0]["risk"]
    found = {}
    for name in ("assessed", "early", "nobody"):
        result = server.get("fhir/RiskAssessment", patient=f"Patient/{name}")
        assert Bundle.model_validate(result).total == (name != "nobody")
        for entry in result.get("entry", []):
            found[name] = RiskAssessment.model_validate(entry["resource"])
    assert float(found["assessed"].prediction[0].probabilityDecimal) == pytest.approx(risk)
    assert (found["assessed"].subject.reference, found["assessed"].status) == (
        "Patient/assessed",
        "final",
    )
    assert (found["early"].prediction, found["early"].status) == (None, "registered")


def test_only_the_admitted_are_scored_and_a_readmission_starts_afresh(server):
    early = server.post("measurements", as_json("a/b", 1, {"HR": 150, "GCS": 3}))
    assert (early["patients"], "not admitted" in early["left_out"][0]["reason"]) == ([], True)
    assert server.http.get("patients/a/b").status_code == 404
    assert server.post("admissions", admission("a/b"))["patients"][0]["hours"] == 1
    server.post(
        "transfers", {"patient": "a/b", "time": at(2).isoformat(), "ward": "CCU", "bed": "2"}
    )
    assert server.get("patients/a/b")["place"] == "CCU 2"
    server.post("discharges", {"patient": "a/b", "time": at(3).isoformat()})
    assert "a/b" not in [own["patient"] for own in server.get("patients")["patients"]]
    assert (server.get("patients/a/b")["risk"], server.get("patients/a/b")["status"]) == (
        None,
        "discharged",
    )

    for name in ("a/b", "fresh"):
        server.post("admissions", admission(name, at(50)))
    again, fresh = server.post(
        "measurements", [as_json(name, 51, {"HR": 70}) for name in ("a/b", "fresh")]
    )["patients"]
    assert again["risk"] == fresh["risk"]


def test_a_large_ward_lists_each_patient_once_with_their_own_risk_and_trend(server):
    risks = {}
    for number in range(60):
        server.post("admissions", admission(name := f"many-{number}"))
        answer = server.post("measurements", as_json(name, 1, {"HR": 60 + number, "GCS": 9}))
        risks[name] = answer["patients"][0]["risk"]
    listed = [own for own in server.get("patients")["patients"] if own["patient"] in risks]
    assert [(own["patient"], own["risk"]) for own in listed] == sorted(
        risks.items(), key=lambda pair: -pair[1]
    )
    assert all(own["trend"][-1] == [1, round(own["risk"], 4)] for own in listed)


def test_the_audit_keeps_each_risk_as_issued_and_a_resend_adds_none(server):
    server.post("admissions", admission("audited"))
    said = [
        server.post("measurements", as_json("audited", *row))["patients"][0]["risk"] for row in STAY
    ]
    before = contents(server)
    admit_with_stay(server, "audited")
    trail = server.get("audit", patient="audited")
    assert contents(server) == before
    assert [issue["risk"] for issue in trail[1:]] == said
    assert {issue["model"] for issue in trail} == {server.get("health")["model"]}


def test_every_route_with_patient_data_needs_the_token(server):
    before, paths = contents(server), server.get("openapi.json")["paths"]
    for path, methods in paths.items():
        for method in methods:
            for token in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": server.token}):
                response = httpx.request(
                    method,
                    server.url + path[1:],
                    json=admission("x"),
                    headers=token,
                    trust_env=False,
                )
                assert response.status_code == (200 if path in ("/health", "/metrics") else 401), (
                    path
                )
    assert len(paths) > 10
    assert contents(server) == before
    for secret in (
        server.store,
        server.store.with_name("ward.db-wal"),
        server.store.with_name("ward.db.token"),
    ):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_refusals_name_their_cause_and_leave_the_store_and_the_log_alone(server):
    admit_with_stay(server, "Zebedee")
    before, tomorrow = contents(server), dt.datetime.now(dt.UTC) + dt.timedelta(days=1)
    good = as_json("Zebedee", 10, {"HR": 177})
    for path, request, status, words in [
        ("measurements", {"content": b"{"}, 422, "not the JSON"),
        ("measurements", {"content": b"[" * 100_000}, 422, "not the JSON"),
        ("measurements", {"json": good | {"time": 3}}, 422, "$.time"),
        ("measurements", {"json": good | {"time": "2026-03-25T20:00"}}, 422, "no zone"),
        ("measurements", {"json": [good, good | {"time": tomorrow.isoformat()}]}, 422, "future"),
        ("measurements", {"content": b" " * (limits.BODY_BYTES + 1)}, 413, "limit"),
        ("measurements", {"content": iter([b" " * limits.BODY_BYTES] * 2)}, 413, "limit"),
        (
            "fhir",
            {
                "json": bundle(
                    *observations("Zebedee", 10, {"HR": 177}), {"resourceType": "Observation"}
                )
            },
            422,
            "OperationOutcome",
        ),
        ("hl7", {"content": b"hello"}, 422, "MSA|AR"),
    ]:
        response = server.http.post(path, **request)
        assert (response.status_code, words in response.text) == (status, True), response.text
    answers = over_mllp(
        server, oru("Zebedee", 1e5, {"HR": 177}), adt("A01", "Zebedee", 30).replace("ADT", "ORM")
    )
    assert [str(answer[1]) for answer in answers] == ["AE", "AR"]
    for frame in (b"MSH|unframed", b"\x0b" + b"x" * (limits.BODY_BYTES + 10)):
        with socket.create_connection(("127.0.0.1", server.mllp)) as connection:
            connection.sendall(frame)
            assert b"MSA|AR" in connection.recv(1000)
    with closing(http.client.HTTPConnection(httpx.URL(server.url).netloc.decode())) as connection:
        connection.request("GET", "/health", headers={"X": "x" * 2 * limits.HEADER_BYTES})
        assert b"header is past the limit" in connection.getresponse().read()
    assert contents(server) == before
    metrics = server.http.get("metrics").text
    assert 'slan_messages_total{feed="hl7",outcome="refused"}' in metrics
    assert "Zebedee" not in metrics + server.log


def test_connections_past_the_limit_are_turned_away(server):
    address = "127.0.0.1", server.mllp
    held = [socket.create_connection(address) for _ in range(limits.MLLP_CONNECTIONS)]
    with socket.create_connection(address, 10) as extra:
        assert extra.recv(1) == b""
    for connection in held:
        connection.close()


def test_schemathesis_finds_no_server_error(server, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance,ignored_auth"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}openapi.json",
        "--checks",
        checks,
    ]
    command += [
        "-H",
        f"Authorization: Bearer {server.token}",
        "--max-examples",
        os.environ.get("SLAN_FUZZ", "10"),
        "--seed",
        "1",
    ]
    done = subprocess.run(
        [*command, "--phases", "examples,coverage,fuzzing"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "Internal error" not in server.log


def test_a_silent_server_records_but_shows_nothing_and_another_model_takes_over(
    tmp_path, model, model_file
):
    with Server(tmp_path, "--silent") as silent:
        [own] = admit_with_stay(silent, "A")["patients"]
        [listed], detailed = silent.get("patients")["patients"], silent.get("patients/A")
        for shown in (own, listed, detailed):
            assert (shown["risk"], shown["risks"], shown["alert"], shown["status"]) == (
                None,
                {},
                "none",
                "silent",
            )
        assert listed["trend"] == detailed["history"] == detailed["drivers"] == []
        assert "prediction" not in silent.http.get("fhir/RiskAssessment?patient=A").text
        assert [
            silent.http.get(f"{path}?patient=A").status_code for path in ("report", "audit")
        ] == [403, 403]
    with Server(tmp_path, "--model", model_file) as loud:
        assert loud.token == silent.token
        while (listed := loud.get("patients")["patients"][0])["status"] == "pending":
            time.sleep(0.05)
        assert listed["risk"] == pytest.approx(model.score(as_table())["risk"].iloc[-1], abs=1e-5)
        trail = loud.get("audit", patient="A")
        assert [issue["silent"] for issue in trail] == [True] * (1 + len(STAY)) + [False]
        assert [[*trail[n]["risks"]] for n in (-2, -1)] == [["In-hospital_death"], ["death"]]
        second = slan("serve", "--model", model_file, "--state", loud.store, "--port", 0)
        assert "Another server is running" in second.err
        assert slan("patients", "erase", "A", "--state", loud.store).code == 0
        assert loud.get("patients")["patients"] == []
        assert not any(b"Lactate" in path.read_bytes() for path in tmp_path.glob("ward.db*"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--host 0.0.0.0", "in the clear"),
        ("--host 0.0.0.0 --behind-proxy --mllp-port 0", "--mllp-allow"),
        ("--mllp-port 0 --mllp-allow everyone", "give an address"),
        ("--tls-cert missing.pem", "PEM"),
        ("--demo --state ward.db", "apart from real data"),
    ],
)
def test_unsafe_ways_to_listen_are_refused_before_anything_is_made(
    tmp_path, monkeypatch, options, words
):
    monkeypatch.chdir(tmp_path)
    assert words in slan("serve", "--model", "physionet2012", *options.split()).err
    assert not list(tmp_path.iterdir())


def test_tls_covers_both_ports_and_mllp_takes_only_listed_senders(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=slan"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=tmp_path / "c.pem")
    options = (
        "--tls-cert",
        "c.pem",
        "--tls-key",
        "k.pem",
        "--mllp-port",
        0,
        "--mllp-allow",
        "127.0.0.2",
    )
    with Server(tmp_path, *options, verify=trust) as secure:
        assert (secure.url[:5], secure.get("health")["status"]) == ("https", "ok")
        with trust.wrap_socket(
            socket.create_connection(("127.0.0.1", secure.mllp)), server_hostname="127.0.0.1"
        ) as stranger:
            assert stranger.recv(1) == b""
        assert "refused 127.0.0.1" in secure.log


def test_kills_under_load_lose_nothing_that_was_acknowledged():
    """The same check as in the documentation, with fewer kills."""
    script = ROOT / "benchmarks" / "server.py"
    subprocess.run(
        [sys.executable, script, "kills", "--kills", "3", "--patients", "20"], check=True
    )
