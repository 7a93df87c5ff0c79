"""The model file, and invariant 4: what was trained is what runs."""

import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import INPUTS, save, slan
from support.training import SMALL, dataset_of, train_run

import slan_runtime
from slan_export import export as exporting
from slan_export.parity import differences
from slan_runtime import SlanError
from slan_runtime.arrays import offsets
from slan_runtime.model_file.manifest import seal
from slan_runtime.model_file.session import Session
from slan_runtime.scoring.batches import run_steps
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.steps import Steps
from slan_train.scans.scan import predict


def with_altered_weights(model_file):
    proto = onnx.load(model_file)
    tensor = max(proto.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * np.float32(1.05)).tobytes()
    return proto


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    pause=st.sampled_from([1_000, 3_600_000, 400_000_000]),
    extreme=st.sampled_from([1, 1, -1, 1e20]),
    seed=st.integers(0, 99),
)
def test_the_file_matches_the_float64_cell_on_any_stay(model, run, lengths, pause, extreme, seed):
    random = np.random.default_rng(seed)
    total = sum(lengths)
    mask = random.random((total, 37)) < 0.2
    sensor = mask.nonzero()[1].astype(np.int32)
    usual = np.array([profile.quartiles[1] for profile in model.card.profiles], np.float32)
    value = (usual[sensor] * random.lognormal(0, 0.2, len(sensor)) * extreme).astype(np.float32)
    time = np.concatenate([random.integers(1, pause, n).cumsum() for n in lengths])
    static = np.where(random.random((total, 4)) < 0.3, np.float32("nan"), usual[37:])
    scatter = (usual[sensor] * random.choice([0, 0, 0.1], len(sensor))).astype(np.float32)
    stay_bounds = offsets(np.array(lengths))
    steps = Steps(stay_bounds, time, static, offsets(mask.sum(1)), sensor, value, scatter)
    assert max(differences(model.session, run.predictor(), steps).values()) <= 1e-5


def test_the_file_gives_the_risks_that_training_measured(model, run, cohort):
    snapshots = dataset_of(cohort).test.snapshots
    predictor = run.predictor()
    exported = run_steps(model.session, snapshots.steps)["logit"][snapshots.step]
    np.testing.assert_allclose(
        exported, predict(predictor, predictor.members, snapshots), atol=2e-5
    )


def test_the_file_has_the_documented_interface_and_no_path_or_patient(model_file, run):
    proto = onnx.load(model_file)
    content = model_file.read_bytes()
    assert [tensor.name for tensor in proto.graph.input][:4] == ["values", "mask", "dt", "static"]
    assert [tensor.name for tensor in proto.graph.output][:2] == ["risk", "logit"]
    assert {"calibration_scale", "calibration_shift"} <= {
        tensor.name for tensor in proto.graph.initializer
    }
    assert (proto.ir_version, proto.opset_import[0].version) == (10, 18)
    for private in (b".py", b"sim-0", str(run.folder.parent).encode(), b"measurements.csv"):
        assert private not in b" ".join(
            [*(node.SerializeToString() for node in proto.graph.node), content[-40_000:]]
        )


def test_the_embedded_stay_measures_every_sensor_twice(model):
    values = np.array(model.session.manifest.check.values, float)
    assert (~np.isnan(values)).sum(0).tolist() == [2] * 37


def test_verify_passes_with_the_run_and_real_stays(model_file, cohort, monkeypatch):
    monkeypatch.chdir(model_file.parent)
    outcome = slan("verify", "--data", cohort / "measurements.csv", "--sample", 5)
    assert outcome.code == 0
    assert "5 given stays" in outcome.out
    assert "ragged" in outcome.out


def test_verify_fails_on_altered_weights_with_or_without_a_new_digest(model_file, tmp_path):
    altered = with_altered_weights(model_file).SerializeToString()
    for content, words in (
        (altered, "does not match its digest"),
        (seal(altered), "fails its self-check"),
    ):
        (tmp_path / "m.onnx").write_bytes(content)
        outcome = slan("verify", tmp_path / "m.onnx")
        assert outcome.code == 1
        assert words in outcome.err


def test_verify_with_the_run_fails_even_if_the_embedded_stay_was_redone(
    model_file, run, model, tmp_path
):
    proto = with_altered_weights(model_file)
    manifest = model.session.manifest
    forged = Session(seal(proto.SerializeToString()), "forged", "cpu").embedded_risks().tolist()
    onnx.helper.set_model_props(
        proto, replace(manifest, check=replace(manifest.check, risk=forged)).metadata()
    )
    (tmp_path / "m.onnx").write_bytes(seal(proto.SerializeToString()))
    outcome = slan("verify", tmp_path / "m.onnx", "--run", run.folder)
    assert outcome.code == 1
    assert "FAILED" in outcome.out


def test_a_failed_parity_check_leaves_no_file(run, model_file, tmp_path, monkeypatch):
    graph = onnx.load(model_file), slan_runtime.load(model_file).session.manifest.states
    monkeypatch.setattr(exporting, "step_graph", lambda *_: graph)
    monkeypatch.setattr(exporting, "differences", lambda *_: {"one": 1e-7, "other": np.nan})
    with pytest.raises(SlanError, match="was not written"):
        exporting.export(run, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def newer(content):
    proto = onnx.load_from_string(content)
    next(entry for entry in proto.metadata_props if entry.key == "slan.format").value = "99"
    return seal(proto.SerializeToString())


def foreign(content):
    proto = onnx.load_from_string(content)
    proto.ClearField("metadata_props")
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: content[:9000], "cut short"),
        (lambda _: b"", "not a slan model"),
        (foreign, "not a slan model"),
        (newer, "format 99.*upgrade"),
    ],
)
def test_a_truncated_foreign_or_newer_file_gets_a_clear_error(model_file, tmp_path, change, words):
    (tmp_path / "m.onnx").write_bytes(change(model_file.read_bytes()))
    with pytest.raises(SlanError, match=words):
        slan_runtime.load(tmp_path / "m.onnx")


def test_replaced_weights_in_a_run_folder_are_noticed(run, tmp_path):
    shutil.copytree(run.folder, tmp_path / "run")
    (tmp_path / "run" / "weights.pt").write_bytes(b"")
    assert "damaged or was replaced" in slan("export", tmp_path / "run").err


@pytest.mark.parametrize(("aggregation", "head"), [("attention", "local"), ("max", "global")])
def test_an_ensemble_without_static_features_is_one_graph_that_reports_its_spread(
    tmp_path, aggregation, head
):
    shape = SMALL | {"members": 2, "aggregation": aggregation, "head": head}
    data = {"exclude": ["Age", "Gender", "Height", "ICUType"]}
    run = train_run(
        save(tmp_path, *simulate(80, seed=3)),
        tmp_path / "run",
        model=shape,
        data=data,
        training={"epochs": 2},
    )
    assert exporting.export(run, tmp_path / "m.onnx") <= 1e-5
    model = slan_runtime.load(tmp_path / "m.onnx")
    assert model.score(INPUTS / "clean.csv")["spread"].between(1e-6, 1).all()
    assert 0 < model.admit(0).update(1, {"HR": 90}).spread < 1
