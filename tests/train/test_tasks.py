"""Every cell and every kind of task, from labels to a verified file, its risks and its reports."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference
from support import INPUTS, save, slan
from support.readings import ANCHOR, readings, table
from support.training import SMALL, train_run

import slan_runtime
from slan_export.export import export
from slan_runtime import SlanError
from slan_runtime.evaluation import metrics
from slan_runtime.evaluation.calibration import calibrate, calibrated
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.kinds import KINDS, MultiClass
from slan_runtime.outcomes.labels import Examples
from slan_runtime.outcomes.logistic import softmax
from slan_runtime.outcomes.task import Task
from slan_runtime.records.reader import Reader
from slan_runtime.schema.sensors import icu_schema
from slan_runtime.simulator.cohort import simulate

CLASSES = ["=high, very", "low", "middle"]
CASES = {
    "classes": ("gru-d", "bedside", "rate", 2),
    "several": ("gru-simple", "paper", "death,old", 1),
    "changing": ("gru-forward", "bedside", "fast", 1),
    "binary": ("gru-mean", "paper", "death", 1),
    "slan-classes": ("slan", "paper", "rate", 1),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Labels that the heart rate and the age tell much about, but do not give away."""
    (rows, labels), random = simulate(240, seed=11), np.random.default_rng(0)

    def noisy(sensor, noise):
        mean = rows[rows["sensor"] == sensor].groupby("patient")["value"].mean()
        return mean.reindex(labels["patient"]).to_numpy() + random.normal(0, noise, len(labels))

    labels["rate"] = pd.qcut(noisy("HR", 9), 3, ["low", "middle", CLASSES[0]])
    labels["old"] = noisy("Age", 12) > 65
    rates = rows[rows["sensor"] == "HR"]
    hourly = (
        rates.groupby(["patient", np.ceil(rates["time"] / 4) * 4])["value"].mean().reset_index()
    )
    hourly["fast"] = hourly.pop("value") + random.normal(0, 15, len(hourly)) > 95
    return [save(tmp_path_factory.mktemp("task"), rows, each) for each in (labels, hourly)]


@pytest.fixture(scope="module")
def trained(request, folders):
    arch, recipe, task, members = CASES[request.param]
    folder = folders[request.param == "changing"]
    file = folder / f"{request.param}.onnx"
    if not file.exists():
        shape, training = SMALL | {"arch": arch, "members": members}, {"epochs": 6, "rate": 5e-3}
        run = train_run(
            folder,
            file.with_suffix(""),
            recipe,
            model=shape,
            training=training,
            data={"task": task},
        )
        export(run, file)
    data = folder / "measurements.csv", "--labels", folder / "labels.csv", "--model", file
    return file, slan_runtime.load(file, "cpu"), data


every_case = pytest.mark.parametrize("trained", CASES, indirect=True)


@every_case
def test_it_verifies_and_evaluates_to_what_training_measured(trained, tmp_path):
    file, model, data = trained
    assert (
        slan("verify", file, "--run", file.with_suffix(""), "--data", data[0], "--sample", 3).code
        == 0
    )
    result = json.loads(
        slan("evaluate", *data, "--format", "json", "--report", tmp_path / "r.html").out
    )
    expected = model.card.metrics["test"]
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert result["auroc"] > 0.6
    assert [row["output"] for row in result["outputs"]] == list(model.card.task.parts)
    assert ("By output" in (tmp_path / "r.html").read_text()) == bool(model.card.task.parts)


@every_case
@settings(max_examples=8)
@given(rows=readings, random=st.randoms())
def test_every_interface_gives_one_answer_and_none_peeks(trained, rows, random):
    model = trained[1]
    names = [f"risk_{part}" for part in model.card.task.parts] or ["risk"]
    whole, arrivals = model.score(table(rows)), random.sample([ANCHOR, *rows], len(rows) + 1)
    patient = model.admit(0)
    for time, sensor, value, status, available in arrivals:
        result = patient.update(time, {sensor: value}, status=status, available=available)
    with model.ward(None) as ward:
        ward.score(table(arrivals[::2]))
        stored = ward.score(table(arrivals[1::2]))
    pd.testing.assert_frame_equal(stored, whole, atol=1e-5, rtol=0)
    expected = whole[[*names, "risk"]].iloc[-1].tolist()
    assert [*result.risks.values(), result.risk] == pytest.approx(expected, abs=1e-5)
    middle = whole.iloc[len(whole) // 2]
    early = model.score(
        table([row for row in rows if row[-1] <= middle["hours"] + 1e-9]), last=True
    )
    assert early[names].iloc[0].tolist() == pytest.approx(middle[names].tolist(), abs=1e-5)


@pytest.mark.parametrize("trained", ["classes"], indirect=True)
def test_classes_add_up_lead_by_the_likeliest_and_stay_text(trained, tmp_path):
    file, model, data = trained
    printed = slan("score", data[0], "--model", file, "--last", "--format", "csv").out
    result = pd.read_csv(io.StringIO(printed))
    each = result[[f"risk_{name}" for name in CLASSES]]
    np.testing.assert_allclose(each.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(each.max(axis=1), result["risk"])
    assert (
        each.idxmax(axis=1).str[5:].replace(CLASSES[0], "'" + CLASSES[0]) == result["outcome"]
    ).all()
    assert (set(result["alert"]), result["outcome"].nunique()) == ({"none"}, 3)

    page, rows = tmp_path / "p.html", pd.read_csv(INPUTS / "clean.csv")
    assert (
        "risk_middle"
        in slan("score", INPUTS / "clean.csv", "--model", file, "--explain", "--report", page).out
    )
    assert "Each class" in page.read_text()
    now, driver = model.score(rows).iloc[-1], model.explain(rows).set_index("sensor").loc["HR"]
    without = model.score(rows[rows["sensor"] != "HR"]).iloc[-1]
    assert driver["effect"] + driver["measuring"] == pytest.approx(
        now["risk"] - without[f"risk_{now['outcome']}"], abs=1e-5
    )


@pytest.mark.parametrize("trained", ["classes", "several"], indirect=True)
def test_calibrating_keeps_the_file_whole_and_another_kind_of_label_is_refused(trained, tmp_path):
    file, _, data = trained
    assert slan("calibrate", *data, "--out", tmp_path / "site.onnx").code == 0
    assert slan("verify", tmp_path / "site.onnx", "--run", file.with_suffix("")).code == 0
    assert slan("evaluate", *data, "--task", "death").code == 1


def test_a_temperature_undoes_overconfidence_and_a_wrong_base_rate():
    random = np.random.default_rng(0)
    task = Task("kind", 1, kind="multi-class", parts=("a", "b", "c"))
    true = random.normal(size=(20_000, 3))
    drawn = (true + random.gumbel(size=true.shape)).argmax(1)
    examples = Examples(np.arange(len(true)), drawn * 0, np.eye(3)[drawn], drawn * 0)
    logits = 3 * true + [2, 0, -1]
    risks = calibrated(logits, calibrate(logits, examples, task, None), task)
    assert np.abs(risks - softmax(true)).max() < 0.03


def test_figures_for_classes_are_scikit_learns():
    random = np.random.default_rng(1)
    true = random.integers(4, size=300)
    risk = softmax(random.normal(size=(300, 4)) + np.eye(4)[true])
    found = metrics.figures(np.eye(4)[true], risk, MultiClass())
    expected = {
        "auroc": reference.roc_auc_score(true, risk, multi_class="ovr"),
        "auprc": reference.average_precision_score(np.eye(4)[true], risk),
        "accuracy": reference.accuracy_score(true, risk.argmax(1)),
        "log_loss": reference.log_loss(true, risk),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def label_table(values):
    rows = pd.DataFrame({"patient": range(len(values)), "time": 1, "HR": 80})
    labels = rows[["patient"]].assign(label=values)
    return Reader(icu_schema(), IngestReport()).records([rows], labels=labels).labels


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        ([0, 2.0, 10, None], ("0", "2", "10")),
        (["none", "Mild", "mild ", "severe", ""], ("Mild", "none", "severe")),
        (["0", "1", "None"], ()),
    ],
)
def test_more_than_two_values_are_classes(values, parts):
    assert label_table(values * 5).parts == parts


@pytest.mark.parametrize(
    "values",
    [
        [0, 1] * 9 + [2],
        [0, 1, -1] * 9,
        [0, 1, 9] * 9,
        ["yes", "no", "maybe"] * 9,
        ["alive", "dead"] * 9,
        [0, 0.5, 1] * 9,
    ],
)
def test_a_yes_or_no_label_with_stray_values_is_not_taken_for_classes(values):
    with pytest.raises(SlanError, match=r"line \d+.*not a yes-or-no label"):
        label_table(values)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kinds_two_links_agree_and_its_loss_is_their_log_loss(kind):
    random = np.random.default_rng(0)
    logits = random.normal(size=(50, 3))
    target = np.eye(3)[random.integers(3, size=50)]
    risk = kind.link(logits)
    np.testing.assert_allclose(kind.graph_link(torch.tensor(logits)), risk)
    if isinstance(kind, MultiClass):
        expected = reference.log_loss(target, risk, normalize=False)
    else:
        expected = reference.log_loss(target.ravel(), risk.ravel(), normalize=False)
    tensors = map(torch.tensor, (logits, target, np.full((50, 3), 2.0)))
    assert kind.loss(torch.nn.functional, *tensors).item() == pytest.approx(2 * expected)

    # An auxiliary target at a logit of 0 costs ln 2 for each example.
    widened = (np.c_[logits, np.zeros(50)], np.c_[target, np.ones(50)], np.ones((50, 4)))
    total = kind.loss_with_auxiliary(torch.nn.functional, 3, *map(torch.tensor, widened))
    assert total.item() == pytest.approx(expected + 50 * np.log(2))
