"""What tests of every package need. It imports no training library."""

import contextlib
import io
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from slan_cli.main import run
from slan_runtime.clock import HOUR
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema

ROOT = Path(__file__).parents[2]
INPUTS = ROOT / "tests" / "inputs"
FORMAT_1 = ROOT / "tests" / "format-1"


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def slan(*arguments):
    """Run the real command in this process. A traceback would fail the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["slan", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            run()
        except SystemExit as stop:
            return Outcome(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def save(folder, measurements, labels):
    folder.mkdir(exist_ok=True)
    measurements.to_csv(folder / "measurements.csv", index=False)
    labels.to_csv(folder / "labels.csv", index=False)
    return folder


def read(*tables, resolution=0, schema=None, site=None, **options):
    """{(patient or stay, hours, input): value} of the steps, and the account."""
    report, schema = IngestReport(), schema or icu_schema()
    cohort = Reader(schema, report, site).records(tables, **options).cohort(schema, report)
    steps = cohort.steps(round(resolution * HOUR), report)
    names = np.where(cohort.stays.name == "", cohort.stays.patient, cohort.stays.name)[
        steps.stay_of_step
    ]
    found = {
        (names[step], steps.time[step] / HOUR, schema.series[sensor].name): round(float(value), 4)
        for step, sensor, value in zip(steps.step_of_row, steps.sensor, steps.value, strict=True)
    }
    for step, column in zip(*np.nonzero(~np.isnan(steps.static)), strict=True):
        value, fresh = steps.static[step, column], step in steps.stay_bounds
        if fresh or value != steps.static[step - 1, column]:
            found[names[step], steps.time[step] / HOUR, schema.static[column].name] = round(
                float(value), 4
            )
    return found, report
