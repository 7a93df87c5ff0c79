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
from harness import DATA, report, run_parts, seconds, whole_process

from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.simulator.cohort import simulate

MIMIC_TABLES = ("CHARTEVENTS", "ICUSTAYS", "ADMISSIONS", "PATIENTS")
AS_TEXT = pa.csv.ConvertOptions(column_types={"value": pa.string()})
START = dt.datetime(2026, 3, 25, tzinfo=dt.UTC)
CODES = {sensor.name: sensor.codes[0] for sensor in icu_schema().series if sensor.codes}


def read(path, site=None):
    """Read a path as far as steps, and return the number of values."""
    schema = icu_schema()
    ingest_report = IngestReport()
    records = Reader(schema, ingest_report, site).records(path, labelled=False)
    records.cohort(schema, ingest_report, check_spelling=False).steps(0, ingest_report)
    return ingest_report.read


def compare(name, path, library, parse, site=None):
    """Time `read` on a path beside `parse`, which stands for the named library."""
    values = read(path, site)
    ours = seconds(lambda: read(path, site))
    theirs = seconds(lambda: parse(path))
    report(f"{name}, {values:,} values", ours, library, theirs, faster=False)


def simulated_with_dates(stays):
    """Simulate a long table with calendar times, of the sensors that have a LOINC code."""
    rows, _ = simulate(stays, seed=11)
    rows = rows[rows["sensor"].isin(CODES)].astype({"sensor": str})
    days = pd.to_timedelta(rows["patient"].cat.codes * 0.37 + rows["time"] / 24, "D")
    return rows.assign(time=(START + days).dt.round("s"))


def grouped_by_moment(rows):
    """Group a long table as ((patient, time), {sensor: value})."""
    by_moment = {}
    for patient, time, sensor, value in rows.itertuples(index=False):
        by_moment.setdefault((patient, time), {})[sensor] = value
    return by_moment.items()


def as_json(rows):
    """Write a long table as the server's own JSON."""
    bodies = (
        {"patient": p, "time": t.isoformat(), "values": values}
        for (p, t), values in grouped_by_moment(rows)
    )
    return json.dumps(list(bodies))


def as_fhir(rows):
    """Write a long table as FHIR Observations."""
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
    """Write a long table as HL7 v2 ORU messages."""
    lines = []
    for (patient, time), values in grouped_by_moment(rows):
        stamp = f"{time:%Y%m%d%H%M%S}+0000"
        lines += [f"MSH|^~\\&|||||{stamp}||ORU^R01|1|P|2.6", f"PID|||{patient}"]
        lines += [f"OBR|1||||||{stamp}"]
        lines += [f"OBX|1|NM|{CODES[name]}^^LN||{value}||||||F" for name, value in values.items()]
    return "\r".join(lines)


def formats():
    """Time each file format, on one stay and on many."""

    def dates(path):
        return pd.read_csv(path, parse_dates=["time"])

    def document(path):
        return json.loads(path.read_bytes())

    def messages(path):
        return [hl7.parse(text) for text in hl7.split_file(path.read_bytes().decode())]

    for many_stays, few_stays in ((1, 1), (5000, 100)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "file")
            many = simulated_with_dates(many_stays)
            few = simulated_with_dates(few_stays)
            many.to_csv(path, index=False)
            compare("Long CSV", path, "pandas", dates)
            many.pivot_table("value", ["patient", "time"], "sensor").reset_index().to_csv(
                path, index=False
            )
            compare("Wide CSV", path, "pandas", dates)
            many.to_parquet(path, index=False)
            compare("Parquet", path, "pandas", pd.read_parquet)
            sheet = few.assign(time=few["time"].dt.tz_localize(None))
            book = path.with_suffix(".xlsx")
            sheet.to_excel(book, index=False)
            compare(".xlsx", book, "pandas", pd.read_excel)
            for name, write, *baseline in (
                ("JSON", as_json, "json", document),
                ("FHIR", as_fhir, "json", document),
                ("HL7", as_hl7, "the hl7 package", messages),
            ):
                path.write_bytes(write(few).encode())
                compare(name, path, *baseline)


def published():
    """Time the adapters on the public data sets."""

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
    """Time reading the MIMIC-III demo for training, repeated many times as other patients."""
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
    """Give a table's patients, admissions and stays the identifiers of another copy."""
    for name in {"subject_id", "hadm_id", "icustay_id"}.intersection(table.column_names):
        table = table.set_column(
            table.column_names.index(name), name, pa.compute.add(table[name], copy * 10**6)
        )
    return table


if __name__ == "__main__":
    run_parts(__doc__, formats, published, mimic)
