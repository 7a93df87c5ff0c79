import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FORMAT_1, save, slan
from support.training import SMALL, Interrupts, Quiet, dataset_of, same, train_run, weights

import slan_runtime
from slan_runtime import SlanError
from slan_runtime.outcomes.logistic import sigmoid
from slan_runtime.outcomes.splits import Split, split_by_patient
from slan_runtime.simulator.cohort import simulate
from slan_train.fitting.schedule import Schedule
from slan_train.fitting.train import resume
from slan_train.model.predictor import Predictor
from slan_train.runs import Run
from slan_train.scans.scan import predict
from slan_train.settings import make_settings

QUICK = {"model": SMALL, "training": {"epochs": 2}}


@pytest.fixture
def small():
    return simulate(80, seed=3)


def test_a_run_learns_and_leaves_settings_weights_history_and_metrics(run):
    assert {path.name for path in run.folder.iterdir()} == {
        "settings.json",
        "weights.pt",
        "history.json",
        "metrics.json",
        "card.json",
        "split.csv",
    }
    history = json.loads((run.folder / "history.json").read_text())
    assert history[-1]["loss"] < history[0]["loss"]
    assert run.card.metrics["test"]["auroc"] > 0.7


def test_the_same_seed_gives_the_same_weights_and_another_seed_does_not(small, tmp_path):
    folder = save(tmp_path, *small)
    first, again, other = (
        train_run(folder, tmp_path / str(n), model=SMALL, training={"epochs": 2, "seed": seed})
        for n, seed in enumerate([1, 1, 2])
    )
    assert same(weights(first), weights(again))
    assert not same(weights(first), weights(other))


@pytest.mark.parametrize(("recipe", "batches"), [("bedside", 1), ("bedside", 9), ("paper", 9)])
def test_an_interrupted_run_resumes_to_the_same_weights(small, tmp_path, recipe, batches):
    folder = save(tmp_path, *small)
    tables = {"model": SMALL | {"members": 2}, "training": {"epochs": 3}}
    with pytest.raises(KeyboardInterrupt):
        train_run(folder, tmp_path / "broken", recipe, Interrupts(batches), **tables)
    whole = train_run(folder, tmp_path / "whole", recipe, **tables)
    assert same(weights(resume(Run(tmp_path / "broken"), Quiet(), "cpu")), weights(whole))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_run_resumes_from_the_command_line(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slan.toml").write_text("[model]\nhidden = 16\nhead_width = 16\n")
    arguments = [
        "train",
        cohort / "measurements.csv",
        "--labels",
        cohort / "labels.csv",
        "--epochs",
        "12",
        "--device",
        "cpu",
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "slan_cli", *arguments], stderr=subprocess.DEVNULL
    )
    while not list(tmp_path.glob("runs/*/checkpoint.pt")) and process.poll() is None:
        time.sleep(0.01)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    killed = Run.newest(finished=False)

    assert "other settings" in slan("train", "--resume", "--epochs", 3).err
    assert slan("train", "--resume", "--device", "cpu").code == 0
    assert slan(*arguments, "--out", "whole").code == 0
    assert same(weights(killed), weights(Run(tmp_path / "whole")))


def test_resuming_on_changed_data_is_refused(small, tmp_path):
    measurements, labels = small
    with pytest.raises(KeyboardInterrupt):
        train_run(save(tmp_path, *small), tmp_path / "run", progress=Interrupts(6), **QUICK)
    save(tmp_path, measurements[::2], labels)
    with pytest.raises(SlanError, match="data has changed"):
        resume(Run(tmp_path / "run"), Quiet(), "cpu")


def test_an_existing_run_is_not_overwritten(run, cohort):
    with pytest.raises(SlanError, match="is in use"):
        train_run(cohort, run.folder)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(factor=st.floats(0.5, 0.9), kept=st.integers(2, 5))
def test_nothing_in_the_test_split_shapes_the_model(small, tmp_path_factory, factor, kept):
    measurements, labels = small
    split = split_by_patient(labels["patient"].to_numpy(), labels[["death"]].to_numpy(), 0)
    labels = labels.assign(split=[Split(part).name for part in split])
    tested = measurements["patient"].isin(labels["patient"][split == Split.TEST])
    altered = measurements[tested][::kept].assign(value=lambda rows: rows["value"] * factor)
    altered = pd.concat([measurements[~tested], altered, altered[:50].assign(sensor="Novel")])
    flipped = labels.assign(death=labels["death"] ^ (split == Split.TEST))

    runs = []
    for tables in ((measurements, labels), (altered, flipped)):
        folder = save(tmp_path_factory.mktemp("data"), *tables)
        runs.append(train_run(folder, folder / "run", **QUICK))
    assert same(*map(weights, runs))
    for field in ("sensors", "task", "resolution", "calibration", "profiles", "fewest_sensors"):
        assert getattr(runs[0].card, field) == getattr(runs[1].card, field)


def test_oversampling_inflates_the_raw_risk_and_calibration_undoes_it(cohort, tmp_path):
    model = train_run(
        cohort, tmp_path / "run", "paper", model={"hidden": 16}, training={"epochs": 2}
    ).predictor()
    validation = dataset_of(cohort, recipe="paper").validation
    logit = predict(model, model.members, validation.snapshots)
    rate = validation.examples.value.mean()
    assert sigmoid(logit).mean() > 2 * rate
    assert model.calibrated(torch.tensor(logit)).mean().item() == pytest.approx(rate, abs=0.02)


def test_the_papers_schedule_halves_the_rate_at_each_setback_and_stops_after_five():
    schedule = Schedule(make_settings("paper").training_for(7671))
    assert [schedule.rate([0.5, 0.4, 0.6, 0.6][:n], 0) for n in range(5)] == [
        5e-4,
        5e-4,
        2.5e-4,
        2.5e-4,
        1.25e-4,
    ]
    assert [schedule.finished([0.6] + [0.5] * n) for n in (4, 5)] == [False, True]
    assert schedule.finished(list(np.linspace(0, 1, 20)))


def test_a_users_own_sensors_get_a_schema_and_a_step_from_the_data(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        [(p, day * 24) for p in range(60) for day in range(61)], columns=["patient", "time"]
    )
    frame = frame.assign(
        flow=random.normal(size=len(frame)),
        rhythm=random.choice(["sinus", "AF"], len(frame)),
        ward=frame["patient"].map(lambda p: "east" if p % 3 else "west"),
        comment=[f"note {n}" for n in range(len(frame))],
    )
    labels = pd.DataFrame({"patient": range(60), "relapse": np.arange(60) % 2})
    dataset = dataset_of(save(tmp_path, frame, labels))
    assert [(s.name, s.static, set(s.categories)) for s in dataset.schema.inputs] == [
        ("flow", False, set()),
        ("rhythm", False, {"AF", "sinus"}),
        ("ward", True, {"east", "west"}),
    ]
    assert (dataset.task.window, dataset.resolution) == (1440, 24)
    assert dataset_of(tmp_path, data={"resolution": 6}).resolution == 6


def test_a_category_that_training_never_saw_is_not_scored_as_another(model):
    patient = model.admit(0, HR=80)
    assert "MechVent" in patient.update(1, {"MechVent": 0}).left_out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m, y: (m, y.assign(death=0)), "both classes"),
        (lambda m, y: (m, y.assign(patient="x" + y["patient"])), "no label matches a patient"),
        (lambda m, y: (m, y.assign(death=y["death"] + 1)), r"line \d+: '2'.*not a yes-or-no label"),
        (
            lambda m, y: (m, y.rename(columns={"death": "a"}).assign(b=1)),
            "give --task one of: a, b",
        ),
        (
            lambda m, y: (
                pd.concat([m, y.assign(time=0, sensor="Death", value=y["death"])[m.columns]]),
                y,
            ),
            "also among the inputs",
        ),
    ],
)
def test_unusable_labels_get_a_clear_error_and_no_run_folder(small, tmp_path, change, words):
    with pytest.raises(SlanError, match=words):
        train_run(save(tmp_path, *change(*small)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_loss_that_turns_nan_gets_a_clear_error(small, tmp_path):
    with pytest.raises(SlanError, match="loss became NaN"):
        train_run(
            save(tmp_path, *small),
            tmp_path / "run",
            model=SMALL,
            training={"rate": 1e6, "epochs": 20},
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[model]\nhiden = 8", "hiden"),
        ("epochs = 3", "must stand under"),
        ("[training]\nbatch = 0", "batch"),
        ("[", "slan.toml"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, words):
    (tmp_path / "slan.toml").write_text(text)
    with pytest.raises(SlanError, match=words):
        make_settings("bedside", tmp_path / "slan.toml")


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "checkpoint.pt")
    with pytest.raises(SlanError, match="more than tensors"):
        Run(tmp_path).checkpoint()
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_the_command_shortens_openmps_spinning_before_torch_loads(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run(
        [sys.executable, "-m", "slan_cli", "train", "--resume"],
        cwd=tmp_path,
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {"3000"}


def test_a_model_file_states_enough_to_rebuild_its_network(model_file, model, run):
    stated = json.loads(slan("info", model_file, "--format", "json").out)["architecture"]
    assert stated == json.loads((run.folder / "settings.json").read_text())["settings"]["model"]
    assert stated.items() >= SMALL.items()
    rebuilt = Predictor.from_card(model.card)
    rebuilt.load_state_dict(torch.load(run.folder / "weights.pt"))
    first_step = next(model.session.manifest.check.steps())
    values, mask, dt, static, _ = map(torch.tensor, first_step)
    risk, *_ = rebuilt(values, mask, dt, static, *rebuilt.new_state(1).values())
    assert risk.item() == pytest.approx(model.session.manifest.check.risk[0][0], abs=1e-5)


def test_the_shipped_files_architecture_has_the_states_of_its_graph(shipped):
    states = Predictor.from_card(shipped.card).new_state(1)
    assert list(states) == list(shipped.session.manifest.states)
    shapes = [state.shape for name, state in states.items() if name != "scatter"]
    assert shapes == [state.shape for state in shipped.session.new_state(1)]


def test_an_older_file_lacks_its_architecture_and_an_older_run_supplies_it():
    old = slan_runtime.load(FORMAT_1 / "model.onnx", "cpu")
    with pytest.raises(SlanError, match="too old"):
        Predictor.from_card(old.card)
    assert Run(FORMAT_1 / "run").card.architecture["arch"] == "slan"
