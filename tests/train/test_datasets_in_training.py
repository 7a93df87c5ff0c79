"""What training makes of the published data sets, and of values that it cannot use."""

import numpy as np
import pandas as pd
import pytest
from support.cohorts import write_cohort_with_glucose_in_mmol
from support.training import Quiet, dataset_of

from slan_runtime import SlanError
from slan_runtime.ingest_report import IngestReport
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import Schema, Sensor
from slan_train.data.inputs import without_outliers
from slan_train.fitting.train import load_dataset
from slan_train.settings import make_settings


def published_dataset(*paths, task):
    sources = {"data": list(map(str, paths))}
    return load_dataset(make_settings("bedside", sources=sources, data={"task": task}), Quiet())


def test_a_model_of_a_task_that_derives_from_the_unit_does_not_take_it(real_data):
    files = [real_data / "physionet2012" / name for name in ("set-a.tar.gz", "Outcomes-a.txt")]
    static = published_dataset(*files, task="cardiac").schema.static
    assert [sensor.name for sensor in static] == ["Age", "Gender", "Height"]


@pytest.mark.parametrize(("task", "outputs"), [("mortality", 1), ("icd9-groups", 20)])
def test_the_mimic_demo_has_17_variables(real_data, task, outputs):
    dataset = published_dataset(real_data / "mimic3-demo", task=task)
    assert len(dataset.schema.inputs) == 17
    assert dataset.task.window == 48
    assert len(dataset.task.outputs) == outputs


def test_outliers_are_bounded_by_the_training_values_alone():
    values = np.arange(100_001, dtype=np.float32)
    schema = Schema([Sensor("x")])
    table = pd.DataFrame({"patient": "a", "time": 0, "sensor": "x", "value": [0]})
    one_row = Reader(schema, IngestReport()).records([table]).cohort(schema, IngestReport())
    rows = one_row.measurements[np.zeros(len(values), int)].replace(value=values)
    kept = without_outliers(schema, rows, 0.00008).series[0].accepts(values)
    assert np.flatnonzero(~kept).tolist() == [0, 1, 2, 3, 99_997, 99_998, 99_999, 100_000]


def test_training_stops_at_a_sensor_that_loses_many_rows(tmp_path):
    with pytest.raises(SlanError, match=r"Glucose loses.*\[units\]"):
        dataset_of(write_cohort_with_glucose_in_mmol(tmp_path))
