"""Each reader, from a file to steps, beside a library that only parses the same file.

python benchmarks/readers.py [formats] [published] [mimic]
"""

import datetime as dt
import gzip
import json
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import hl7
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
from harness import DATA, report, seconds, whole_process

from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.simulator.cohort import simulate

MIMIC_TABLES = ("CHARTEVENTS", "ICUSTAYS", "ADMISSIONS", "PATIENTS")
AS_TEXT = pa.csv.ConvertOptions(column_types={"value": pa.string()})
START = dt.datetime(2026, 3, 25, tzinfo=dt.UTC)
CODES = {sensor.name: sensor.codes[0] for sensor in icu_schema().series if sensor.codes}


def read(path, site=None):
    """How many values there were."""
    schema, ingest_report = icu_schema(), IngestReport()
    records = Reader(schema, ingest_report, site).records(path, labelled=False)
    records.cohort(schema, ingest_report, check_spelling=False).steps(0, ingest_report)
    return ingest_report.read


def compare(name, path, library, parse, site=None):
    values = read(path, site)
    ours, theirs = seconds(lambda: read(path, site)), seconds(lambda: parse(path))
    report(f"{name}, {values:,} values", ours, library, theirs, faster=False)


def dated(stays):
    rows = simulate(stays, seed=11)[0]
    rows = rows[rows["sensor"].isin(CODES)].astype({"sensor": str})
    days = pd.to_timedelta(rows["patient"].cat.codes * 0.37 + rows["time"] / 24, "D")
    return rows.assign(time=(START + days).dt.round("s"))


def moments(rows):
    found = {}
    for patient, time, sensor, value in rows.itertuples(index=False):
        found.setdefault((patient, time), {})[sensor] = value
    return found.items()


def as_json(rows):
    bodies = ({"patient": p, "time": t.isoformat(), "values": own} for (p, t), own in moments(rows))
    return json.dumps(list(bodies))


def as_fhir(rows):
    resources = (
        {
            "resourceType": "Observation",
            "status": "final",
            "code": {"coding": [{"system": "http://loinc.org", "code": CODES[sensor]}]},
            "subject": {"reference": f"Patient/{patient}"},
            "effectiveDateTime": time.isoformat(),
            "valueQuantity": {"value": value},
        }
        for patient, time, sensor, value in rows.itertuples(index=False)
    )
    return json.dumps(list(resources))


def as_hl7(rows):
    lines = []
    for (patient, time), own in moments(rows):
        stamp = f"{time:%Y%m%d%H%M%S}+0000"
        lines += [f"MSH|^~\\&|||||{stamp}||ORU^R01|1|P|2.6", f"PID|||{patient}"]
        lines += [f"OBR|1||||||{stamp}"]
        lines += [f"OBX|1|NM|{CODES[name]}^^LN||{value}||||||F" for name, value in own.items()]
    return "\r".join(lines)


def formats():
    def dates(path):
        return pd.read_csv(path, parse_dates=["time"])

    def document(path):
        return json.loads(path.read_bytes())

    def messages(path):
        return [hl7.parse(text) for text in hl7.split_file(path.read_bytes().decode())]

    for tables, others in ((1, 1), (5000, 100)):
        with tempfile.TemporaryDirectory() as folder:
            path, long, few = Path(folder, "file"), dated(tables), dated(others)
            long.to_csv(path, index=False)
            compare("Long CSV", path, "pandas", dates)
            long.pivot_table("value", ["patient", "time"], "sensor").to_csv(path)
            compare("Wide CSV", path, "pandas", dates)
            long.to_parquet(path, index=False)
            compare("Parquet", path, "pandas", pd.read_parquet)
            sheet = few.assign(time=few["time"].dt.tz_localize(None))
            sheet.to_excel(book := path.with_suffix(".xlsx"), index=False)
            compare(".xlsx", book, "pandas", pd.read_excel)
            for name, write, *baseline in (
                ("JSON", as_json, "json", document),
                ("FHIR", as_fhir, "json", document),
                ("HL7", as_hl7, "the hl7 package", messages),
            ):
                path.write_bytes(write(few).encode())
                compare(name, path, *baseline)


def published():
    def members(folder):
        for archive in folder.glob("*.zip"):
            with zipfile.ZipFile(archive) as packed:
                packed.testzip()
        for archive in folder.glob("*.tar.gz"):
            with tarfile.open(archive) as tar:
                for member in filter(tarfile.TarInfo.isfile, tar):
                    tar.extractfile(member).read()

    def shards(folder):
        return pd.read_parquet(folder / "data")

    def tables(folder):
        return [gzip.decompress(path.read_bytes()) for path in folder.glob("*.gz")]

    site = Path(__file__).parents[1] / "examples" / "mimic4-meds-site.toml"
    compare("PhysioNet 2012", DATA, "unpacking", members)
    compare("PhysioNet 2019", DATA.with_name("physionet2019"), "unpacking", members)
    compare("MEDS", DATA.with_name("mimic4-demo-meds"), "pandas", shards, site)
    compare("MIMIC-III", DATA.with_name("mimic3-demo"), "unpacking", tables)


def mimic():
    """The demo's CHARTEVENTS many times over, as other patients, read for training."""
    demo = DATA.with_name("mimic3-demo")
    reading = (
        "import sys; from slan_train.fitting.train import *; from slan_train.settings import *; "
        "load_dataset(make_settings('paper', sources={'data': sys.argv[1:]}), Silent())"
    )
    tables = {
        name: pa.csv.read_csv(demo / f"{name}.csv.gz", convert_options=AS_TEXT)
        for name in MIMIC_TABLES
    }
    for copies in (4, 40):
        with tempfile.TemporaryDirectory() as folder:
            for name, table in tables.items():
                with pa.csv.CSVWriter(f"{folder}/{name}.csv", table.schema) as writer:
                    for copy in range(copies):
                        writer.write(renumbered(table, copy))
            taken, memory = whole_process(sys.executable, "-c", reading, folder, repeats=1)
        print(
            f"MIMIC-III with {copies * len(tables['CHARTEVENTS']):,} chart events: {taken:.0f} "
            f"s, {memory:.0f} MB"
        )


def renumbered(table, copy):
    for name in {"subject_id", "hadm_id", "icustay_id"}.intersection(table.column_names):
        table = table.set_column(
            table.column_names.index(name), name, pa.compute.add(table[name], copy * 10**6)
        )
    return table


if __name__ == "__main__":
    parts = {part.__name__: part for part in (formats, published, mimic)}
    for name in sys.argv[1:] or parts:
        parts[name]()
