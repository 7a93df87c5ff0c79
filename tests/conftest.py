import os
from pathlib import Path

import hypothesis
import pytest

import slan_runtime
from slan_runtime.simulator.cohort import simulate

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "SLAN_DATA" not in os.environ:
        pytest.skip("SLAN_DATA does not name a folder of public data")
    return Path(os.environ["SLAN_DATA"])


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A folder with measurements.csv and labels.csv of 400 simulated patients."""
    folder = tmp_path_factory.mktemp("cohort")
    measurements, labels = simulate(400, seed=7)
    measurements.to_csv(folder / "measurements.csv", index=False)
    labels.to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def run(cohort, tmp_path_factory):
    from support.training import SMALL, train_run  # deferred, since the runtime's tests lack torch

    return train_run(
        cohort,
        tmp_path_factory.mktemp("trained") / "runs" / "one",
        model=SMALL,
        training={"epochs": 12},
    )


@pytest.fixture(scope="session")
def model_file(run):
    from slan_export.export import export

    path = run.folder.parents[1] / "slan_step.onnx"
    export(run, path)
    return path


@pytest.fixture(scope="session")
def model(model_file):
    return slan_runtime.load(model_file, "cpu")


@pytest.fixture(scope="session")
def shipped():
    return slan_runtime.load("physionet2012", "cpu")
