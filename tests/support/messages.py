"""One made-up stay as each kind of feed would send it, and a ward and a server to send it to."""

import datetime as dt
import json
import re
import subprocess
import sys
import time

import httpx
import pandas as pd

from slan_runtime.clock import HOUR, NEVER
from slan_runtime.readers.feeds import fhir, hl7, hl7_segments, plain
from slan_runtime.readers.feeds.message import Message
from slan_runtime.rules.revisions import standing
from slan_runtime.rules.sensor_mapping import SensorMapper
from slan_runtime.ward.live import LiveWard

START = dt.datetime(2026, 3, 25, 14, 0, tzinfo=dt.UTC)
ZERO = int(START.timestamp() * 1000)
LOINC, MDC = "http://loinc.org", "urn:iso:std:iso:11073:10101"
# Each sensor's value is sent in this unit, by LOINC for FHIR, and as a monitor would for HL7.
CODES = {
    "HR": ("8867-4", "/min", "147842^MDC_ECG_HEART_RATE^MDC", "264864^MDC_DIM_BEAT_PER_MIN^MDC"),
    "Temp": ("8310-5", "Cel", "150364^MDC_TEMP_BODY^MDC", "268192^MDC_DIM_DEGC^MDC"),
    "NISysABP": (
        "8480-6",
        "mm[Hg]",
        "150021^MDC_PRESS_BLD_NONINV_SYS^MDC",
        "266016^MDC_DIM_MMHG^MDC",
    ),
    "MAP": (
        "76214-6",
        "mm[Hg]",
        "150039^MDC_PRESS_BLD_ART_ABP_MEAN^MDC",
        "266016^MDC_DIM_MMHG^MDC",
    ),
    "GCS": ("9269-2", "{score}", "9269-2^Glasgow coma score^LN", ""),
    "Lactate": ("2524-7", "mmol/L", "L1^Lact^L^2524-7^Lactate^LN", "mmol/L^^UCUM"),
    "BUN": ("3094-0", "mg/dL", "3094-0^Urea nitrogen^LN", "mg/dL"),
    "Urine": ("9187-6", "mL", "9187-6^Urine output^LN", "mL"),
}
STAY = [
    (0.25, {"HR": 96, "Temp": 37.9, "NISysABP": 118, "GCS": 14}, "final"),
    (0.75, {"HR": 104, "Urine": 80}, "final"),
    (1.5, {"Lactate": 9.1, "BUN": 48, "MAP": 61, "Urine": 40}, "final"),
    (1.75, {"Urine": 15}, "final"),
    (5.0, {"HR": 131, "GCS": 8, "Temp": 39.2}, "final"),
    (1.5, {"Lactate": 4.2}, "corrected"),
    (0.75, {"HR": 104}, "withdrawn"),
    (9.5, {"HR": 120, "Lactate": 6.5}, "preliminary"),
]
_OBX_11 = {"final": "F", "corrected": "C", "withdrawn": "W", "preliminary": "P"}


def at(hours, start=START):
    return start + dt.timedelta(hours=hours)


def stamp(moment):
    """In a zone half an hour west of Greenwich, whose sign is easily lost."""
    return moment.astimezone(dt.timezone(-dt.timedelta(minutes=30))).strftime("%Y%m%d%H%M%S%z")


def as_table(stay=STAY):
    rows = [(0, "Age", 71, "final"), (0, "Gender", "M", "final")]
    rows += [(hours, *pair, status) for hours, values, status in stay for pair in values.items()]
    return pd.DataFrame(rows, columns=["time", "sensor", "value", "status"]).assign(patient="A")


def as_json(patient, hours, values, status="final", start=START):
    return {
        "patient": patient,
        "time": at(hours, start).isoformat(),
        "values": values,
        "status": status,
    }


def admission(patient, start=START, **more):
    return {
        "patient": patient,
        "time": start.isoformat(),
        "static": {"Age": 71, "Gender": "M"},
    } | more


def observations(patient, hours, values, status="final"):
    return [
        {
            "resourceType": "Observation",
            "status": {"withdrawn": "entered-in-error"}.get(status, status),
            "code": {"coding": [{"system": LOINC, "code": CODES[name][0]}]},
            "subject": {"reference": f"Patient/{patient}"},
            "effectiveDateTime": at(hours).isoformat(),
            "valueQuantity": {"value": value, "code": CODES[name][1]},
        }
        for name, value in values.items()
    ]


def encounter(patient, status="in-progress", **period):
    return {
        "resourceType": "Encounter",
        "id": f"visit-{patient}",
        "status": status,
        "class": {"code": "IMP"},
        "subject": {"reference": f"Patient/{patient}"},
        "period": {"start": START.isoformat()} | period,
    }


def bundle(*resources):
    return {
        "resourceType": "Bundle",
        "type": "collection",
        "entry": [{"resource": r} for r in resources],
    }


def fhir_stay(patient):
    person = {"resourceType": "Patient", "id": patient, "gender": "male", "birthDate": "1954-03-26"}
    return [
        bundle(person, encounter(patient)),
        *(bundle(*observations(patient, *row)) for row in STAY),
    ]


def hl7_message(kind, patient, sent, *segments):
    header = f"MSH|^~\\&|MON|ICU|SLAN|WARD|{stamp(sent)}||{kind}|C{sent:%d%H%M}|P|2.5"
    return "\r".join([header, f"PID|1||X9^^^^AN~{patient}^^^H^MR||||19540326|M", *segments]) + "\r"


def adt(trigger, patient, hours, *more, ward="ICU", visit="", sent=None):
    visited = f"PV1|1|I|{ward}^^4" + "|" * 16 + visit
    event = f"EVN|{trigger}|||||{stamp(at(hours))}"
    return hl7_message(
        f"ADT^{trigger}", patient, at(hours if sent is None else sent), event, visited, *more
    )


def oru(patient, hours, values, status="final"):
    results = (
        f"OBX|{n}|NM|{CODES[name][2]}||{value}|{CODES[name][3]}|||||{_OBX_11[status]}"
        for n, (name, value) in enumerate(values.items(), 1)
    )
    return hl7_message(
        "ORU^R01", patient, at(hours + 0.1), f"OBR|1||||||{stamp(at(hours))}", *results
    )


def segment(name, **fields):
    """From fields such as f3="text"."""
    numbered = {int(key[1:]): str(value) for key, value in fields.items()}
    return "|".join([name, *(numbered.get(n, "") for n in range(1, max(numbered) + 1))])


def message_for(identifier, kind, sent, *segments, mode="P", acks="|", charset=""):
    """An HL7 message for a whole PID-3, sent at this hour."""
    header = f"MSH|^~\\&|A|B|C|D|{stamp(at(sent))}||{kind}|1|{mode}|2.6|||{acks}||{charset}"
    return "\r".join([header, segment("PID", f3=identifier), *segments]) + "\r"


def event(trigger, identifier, hours, ward="ICU", visit="V1", patient_class="I", more=(), **header):
    visited = segment("PV1", f2=patient_class, f3=ward, f19=visit)
    happened = segment("EVN", f2=stamp(at(hours)))
    return message_for(identifier, f"ADT^{trigger}", hours, happened, *more, visited, **header)


def obx(code, value, unit="", status="F", flag="", kind="NM"):
    coded = code if "^" in code else f"{code}^^LN"
    return segment("OBX", f2=kind, f3=coded, f5=value, f6=unit, f8=flag, f11=status)


def results(identifier, hours, *segments, order="", sent=None, **header):
    request = segment("OBR", f3=order, f7=stamp(at(hours)))
    return message_for(identifier, "ORU^R01", sent or hours, request, *segments, **header)


def hl7_stay(patient):
    return [adt("A01", patient, 0), *(oru(patient, *row) for row in STAY)]


class Live:
    """What a server does with a message, without the network."""

    def __init__(self, model, path=None, site=None):
        self.ward = LiveWard(model.session, path, site, silent=False)
        self.store = self.ward.store
        self._mapper = SensorMapper(self.ward.site, model.schema)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def send(self, content, now=1000, kind=plain.Readings):
        """HL7 as text or bytes, FHIR as a resource, or the server's JSON; at this hour."""
        message = Message(self._mapper, live=True)
        if isinstance(content, (str, bytes)):
            encoded = content.encode() if isinstance(content, str) else content
            hl7.parse(hl7_segments.split(encoded, None)[0], message)
        elif "resourceType" in content:
            fhir.parse(json.dumps(content).encode(), message)
        else:
            plain.parse(json.dumps(content).encode(), message, kind)
        with self.store.transaction():
            receipt = self.ward.receive(message, ZERO + round(now * HOUR))
        self.catch_up(now)
        return receipt

    def catch_up(self, now=1000):
        with self.store.transaction():
            for stay in self.store.stays.on_ward():
                while not self.ward.work_one_slice(stay, ZERO + round(now * HOUR)):
                    pass

    @staticmethod
    def hours(time):
        return (time - ZERO) / HOUR

    def admitted(self):
        return sorted(self.ward.census.name(stay.chart) for stay in self.store.stays.on_ward())

    def stays(self, patient="A"):
        """Each one's start and end in hours, and its place."""
        return [
            (
                (stay.since - ZERO) / HOUR,
                None if stay.until == NEVER else (stay.until - ZERO) / HOUR,
                stay.place,
            )
            for stay in self.store.stays.of_patient(self.ward.census.find(patient))
        ]

    def readings(self, patient="A"):
        """{(hours, sensor): [values]} of what stands in the patient's latest stay."""
        schema = self.ward.session.schema
        stored = list(self.ward.replay.measurements(self.ward.latest_stay(patient)))
        found = {}
        for each in standing(stored, len(schema.series)):
            key = each.time / HOUR, schema.names[each.sensor]
            found.setdefault(key, []).append(round(each.value, 3))
        return {key: values for key, values in found.items() if key[1] not in ("Age", "Gender")}

    def issue(self, patient="A"):
        return self.store.audit_log.latest(self.ward.latest_stay(patient))

    def dump(self):
        return list(self.store.database._connection.iterdump())


class Server:
    """`slan serve` in a folder, on ports of its own choice."""

    def __init__(self, folder, *options, verify=True):
        self.store, self._log = folder / "ward.db", folder / "server.log"
        model = () if "--model" in options else ("--model", "physionet2012")
        command = [sys.executable, "-m", "slan_cli", "serve", "--port", 0, *model, *options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=folder, stdout=log, stderr=log
            )
        while not (serving := re.search(r"Serving .*?(https?://\S+/)(?:#(\S+))?", self.log)):
            assert self.process.poll() is None, self.log
            time.sleep(0.02)
        self.url = serving[1]
        self.token = serving[2] or (folder / "ward.db.token").read_text().strip()
        self.mllp = (found := re.search(r"MLLP on port (\d+)", self.log)) and int(found[1])
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, verify=verify, trust_env=False, timeout=30
        )

    @property
    def log(self):
        return self._log.read_text()

    def post(self, path, content):
        response = self.http.post(path, json=content)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, path, **query):
        response = self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(20)
