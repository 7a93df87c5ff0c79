"""The bedside figures of docs/results.md: crises, explanations, and other hospitals' patients.

python benchmarks/bedside.py [--model FILE] crises explanations eicu rolling
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, as_table, physionet_cohort, slan

import slan_runtime
from slan_runtime.clock import HOUR, NEVER
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split, SplitRule
from slan_runtime.records.reader import Reader
from slan_runtime.records.splitting import split_labels
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.timeline.measurements import valid_readings

EICU = DATA.with_name("eicu-demo")
STAYS = 200
NORMAL = {"HR": 78, "SysABP": 122, "DiasABP": 68, "MAP": 85}
COLLAPSES = {
    "HR 168 with 52/28": {"HR": 168, "SysABP": 52, "DiasABP": 28, "MAP": 36},
    "an arrest": {"HR": 0, "SysABP": 20, "DiasABP": 12, "MAP": 15},
}


def held_out_stays(hours):
    """Return the first hours of some of PhysioNet 2012's test stays, as a user's table."""
    cohort, labels = physionet_cohort()
    rows = valid_readings(cohort.measurements, cohort.schema)
    chosen = labels.stay[labels.split == Split.TEST][:STAYS]
    rows = rows[np.isin(rows.stay, chosen) & (rows.time < hours * HOUR)]
    return as_table(rows, cohort.schema)


def with_readings(stays, times, values):
    """Add these values at these times to every stay."""
    index = pd.MultiIndex.from_product(
        [stays["patient"].unique(), times, values], names=["patient", "time", "sensor"]
    )
    rows = index.to_frame(index=False)
    return pd.concat([stays, rows.assign(value=rows["sensor"].map(values))])


def crises(model_file):
    """Count the crises that score lower than normal values, and follow a collapse by the minute."""
    model = slan_runtime.load(model_file)
    stays = held_out_stays(24)

    def risk(name, value, times):
        others = stays[(stays["sensor"] != name) | (stays["time"] < min(times))]
        return model.score(with_readings(others, times, {name: value}), last=True)["risk"]

    spans = {"one reading": [24.5], "3 h": [24.5, 25.5, 26.5], "the stay": np.arange(27.0)}
    shares = {}
    for sensor in filter(lambda known: model.schema.find(known.name), icu_schema().series):
        for span, times in spans.items():
            for limit in sensor.critical.values():
                # Anywhere in the normal range, and not only its middle, must score lower.
                critical = risk(sensor.name, limit, times)
                for normal in np.linspace(*sensor.normal, 5)[1:4]:
                    lower = critical < risk(sensor.name, normal, times) - 1e-5
                    shares[f"{sensor.name} {limit:g} against {normal:g}, {span}"] = lower.mean()
    print(f"Of {len(shares)} crises, these score lower than normal most often:")
    for case in sorted(shares, key=shares.get, reverse=True)[:8]:
        print(f"  {shares[case]:.1%} {case}")

    minutes = 24 + np.arange(60) / 60
    for name, values in COLLAPSES.items():
        calm = with_readings(stays, minutes[:54], NORMAL)
        results = [
            model.score(with_readings(calm, minutes[54:n], values), last=True)
            for n in range(54, 61)
        ]
        was_calm = results[0]["alert"] != "high"
        print(f"{name} from minute 54, in {was_calm.sum()} stays that were not high:")
        for count, result in enumerate(results):
            high = (result["alert"][was_calm] == "high").mean()
            median = result["risk"][was_calm].median()
            print(f"  after {count} readings: high in {high:.0%}, median risk {median:.1%}")
    arrest = with_readings(stays, [24.5, 25.5, 26.5], {"HR": 0, "MAP": 15})
    print(
        f"Three hours of arrest: median risk {model.score(arrest, last=True)['risk'].median():.0%}"
    )


def explanations(model_file):
    """Count the inputs that are abnormal throughout a stay and yet are said to lower its risk."""
    model = slan_runtime.load(model_file)
    stays = held_out_stays(49)
    known = {sensor.name: sensor for sensor in icu_schema().series if sensor.worse}
    rows = stays[stays["sensor"].isin(known)]

    def is_abnormal_throughout(values):
        _, sensor = values.name
        return known[sensor].is_abnormal(values).all()

    abnormal = rows.groupby(["patient", "sensor"])["value"].apply(is_abnormal_throughout)
    effects = model.explain(stays).astype({"patient": int}).set_index(["patient", "sensor"])
    effect = effects["effect"][abnormal.index[abnormal]]
    print(f"Of {len(effect)} inputs abnormal throughout, {(effect <= -0.01).mean():.1%} lower it.")


def eicu(model_file):
    """Evaluate the alerts on the eICU demo.

    Deaths in the unit come from one task, and those who left hospital alive from the other.
    """
    hospital, unit = (
        json.loads(
            slan("evaluate", EICU, "--model", model_file, "--task", task, "--format", "json")
        )
        for task in ("mortality", "icu-mortality")
    )
    for survivors, deaths in zip(
        hospital["by_event"]["alerts"], unit["by_event"]["alerts"], strict=True
    ):
        _, median_lead, _ = deaths["lead_hours"]
        print(
            f"{deaths['name']}: {deaths['caught']} of {deaths['events']} deaths in the unit, lead "
            f"{median_lead:.1f} h; {survivors['hours_under_alert']:.2%} of survivors' "
            f"hours; {survivors['per_100_patient_days']:.0f} per 100 patient-days"
        )
    print("AUROC by hour:", {row["hour"]: round(row["auroc"], 4) for row in hospital["by_hour"]})
    print("For death within 24 h, in hospital:", hospital["by_event"]["auroc_ahead"])
    print("For death within 24 h, in the unit:", unit["by_event"]["auroc_ahead"])
    print("Existing scores:", hospital["compared"], hospital["order"], sep="\n")


def rolling(_model_file):
    """Train with `--horizon 24`, and with the equivalent table of a label for every hour."""
    records = Reader(icu_schema(), IngestReport()).records(EICU)
    cohort = records.cohort(icu_schema(), IngestReport())
    labels = records.labels.attach(cohort, split_labels(records, SplitRule()), IngestReport())
    hourly = pd.DataFrame(
        (
            cohort.stays.patient[stay],
            cohort.stays.name[stay],
            hour,
            event != NEVER and died and event <= (hour + 24) * HOUR,
            Split(split).name,
        )
        for stay, event, died, split in zip(
            labels.stay, labels.event, labels.value[:, 0] == 1, labels.split, strict=True
        )
        for hour in range(1, int(np.ceil(min(cohort.stays.length[stay], event) / HOUR)))
    ).set_axis(["patient", "stay", "time", "death", "split"], axis=1)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "hourly.csv")
        hourly.astype({"death": int}).to_csv(table, index=False)
        ways = {"--horizon 24": ("--horizon", 24), "by hand": ("--labels", table)}
        for number, (name, options) in enumerate(ways.items()):
            run = Path(folder, str(number))
            slan("train", EICU, *options, "--out", run)
            print(name, json.loads((run / "metrics.json").read_text())["test"], flush=True)


def main():
    """Run the parts that the command line names."""
    parts = {part.__name__: part for part in (crises, explanations, eicu, rolling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="physionet2012")
    parser.add_argument("parts", nargs="+", choices=parts)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.model)


if __name__ == "__main__":
    main()
