"""The CUDA paths: as far as they go without a GPU, and for real where there is one."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import ROOT, slan
from support.scans import AGGREGATIONS, assert_matches_cell
from support.training import (
    GRUS,
    SMALL,
    Interrupts,
    Quiet,
    random_predictor,
    random_steps,
    same,
    train_run,
    weights,
)

import slan_runtime
from slan_export.export import export
from slan_export.stays import ragged_stays
from slan_runtime.model_file import providers
from slan_runtime.model_file.inspection import nodes_on_cpu
from slan_runtime.model_file.io_binding import BoundBatch, fastest_binding
from slan_runtime.scoring.batches import run_steps
from slan_train.fitting.train import resume
from slan_train.model.encoders import ENCODERS
from slan_train.runs import Run
from slan_train.scans.masked import MaskedScan
from slan_train.scans.packing import next_size, pack
from slan_train.scans.scan import logits, scan_for

CUDA = torch.device("cuda")
ARCHITECTURES = ["slan", *GRUS, *ENCODERS]
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
triton = pytest.mark.skipif(
    not importlib.util.find_spec("triton"), reason="Triton is not installed"
)


def without_triton(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "triton" else find(name, *rest),
    )


@triton
@pytest.mark.parametrize("job", ["interpret", "compile"])
def test_the_kernels_match_the_cell_in_the_interpreter_and_compile_for_sm_80_and_sm_90(job):
    environment = os.environ | {
        "TRITON_INTERPRET": str(int(job == "interpret")),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]),
    }
    subprocess.run(
        [sys.executable, Path(__file__).with_name("kernels_without_gpu.py"), job],
        env=environment,
        check=True,
    )


def test_without_triton_cuda_gets_the_torch_cell(monkeypatch):
    without_triton(monkeypatch)
    assert isinstance(scan_for(CUDA), MaskedScan)


def logits_and_gradients(model):
    """By the route that CUDA takes where it has no kernels."""
    steps = random_steps([12, 3, 20])
    batch = pack(steps, steps.stay_bounds[1:] - 1, model.sensors, model.device)
    found = logits(model, model.members[0], batch, MaskedScan())
    gradients = torch.autograd.grad(found.sum(), [*model.parameters()], materialize_grads=True)
    return [tensor.cpu() for tensor in (found, *gradients)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_tensor_follows_the_models_device(arch):
    """With "meta" as the other device, a tensor that is made or left elsewhere shows anywhere."""
    model = random_predictor(arch=arch)
    expected = logits_and_gradients(model)
    with torch.device("meta"):
        torch.testing.assert_close(logits_and_gradients(model), expected)
    held = [value for part in model.to("meta").modules() for value in vars(part).values()]
    assert not [value for value in held if isinstance(value, torch.Tensor)]


def test_two_processes_train_the_model_that_one_does(cohort, tmp_path):
    """A batch of 51 splits unevenly, and leaves the second process nothing of the last batch."""
    (tmp_path / "slan.toml").write_text(
        "[model]\nhidden = 16\nhead_width = 16\n[training]\nbatch = 51\nepochs = 2"
    )
    arguments = [
        "train",
        cohort / "measurements.csv",
        "--labels",
        cohort / "labels.csv",
        "--config",
        tmp_path / "slan.toml",
        "--device",
        "cpu",
    ]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run(
        [*torchrun, "-m", "slan_cli", *arguments, "--out", tmp_path / "two"],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert done.returncode == 0, done.stderr
    assert "in 2 processes" in done.stderr
    assert done.stdout.count("Run ") == 1
    assert slan(*arguments, "--out", tmp_path / "one").code == 0
    torch.testing.assert_close(
        weights(Run(tmp_path / "two")), weights(Run(tmp_path / "one")), atol=1e-4, rtol=1e-3
    )


def test_a_bound_batch_gives_the_same_risks_from_batch_to_batch(model, run, monkeypatch):
    steps = ragged_stays(run.predictor(), model.schema)
    expected = run_steps(model.session, steps)["risk"]
    monkeypatch.setattr(model.session, "step", None)  # so that only the binding can answer
    np.testing.assert_allclose(
        run_steps(model.session, steps, 7, bind=True)["risk"], expected, atol=1e-6
    )


def test_a_binding_that_gives_wrong_risks_is_never_chosen(model, monkeypatch):
    monkeypatch.setattr(BoundBatch, "restart", lambda _: None)
    assert fastest_binding(model.session, 4) is None


def test_the_graph_has_no_operator_that_cuda_leaves_to_the_cpu(model_file, model):
    used = {node.op_type for node in onnx.load(model_file).graph.node}
    assert not used & {"Shape", "Size", "NonZero", "If", "Loop", "Range", "ConstantOfShape"}
    # The inspection does see a CPU session's nodes.
    assert {"Sigmoid", "Sin"} <= set(nodes_on_cpu(model.session))


def test_the_cuda_provider_is_asked_for_without_tf32_or_fallback(monkeypatch):
    monkeypatch.setattr(providers.ort, "InferenceSession", lambda *_, **options: options)
    options = providers.new_session(b"", on_cuda=True)
    assert (options["providers"][0][1]["use_tf32"], options["enable_fallback"]) == (0, False)


@gpu
@triton
@pytest.mark.parametrize(
    ("aggregation", "hidden"), [*((a, 64) for a in AGGREGATIONS), ("mean", 20), ("attention", 128)]
)
def test_the_gpu_scan_gives_the_cells_outputs_and_gradients(aggregation, hidden):
    steps = random_steps([60, 1, 33, 8, 90], sensors=23)
    model = random_predictor(23, aggregation, hidden)
    assert_matches_cell(scan_for(CUDA), model, steps, np.arange(0, 192, 3), CUDA, next_size)


@gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_gives_the_cpus_logits_and_gradients_on_the_gpu(arch):
    model = random_predictor(arch=arch)
    expected = logits_and_gradients(model)
    torch.testing.assert_close(logits_and_gradients(model.to(CUDA)), expected, atol=1e-3, rtol=1e-3)


@gpu
@pytest.mark.parametrize("fused", [True, False])
def test_training_on_the_gpu_gives_the_cpus_model_and_it_exports(
    cohort, tmp_path, monkeypatch, fused
):
    if not fused:
        without_triton(monkeypatch)
    tables = {"model": SMALL, "training": {"epochs": 2}}
    on_gpu, on_cpu = (
        train_run(cohort, tmp_path / device, device=device, **tables) for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(weights(on_gpu), weights(on_cpu), atol=1e-3, rtol=1e-2)
    assert export(on_gpu, tmp_path / "m.onnx") <= 1e-5


@gpu
@triton
def test_on_the_gpu_a_resumed_ensemble_has_the_same_bits_and_no_step_waits(cohort, tmp_path):
    class Strict(Quiet):
        """Makes torch raise at any wait for the GPU within a late epoch's sixteen steps."""

        count = 0

        def advance(self):
            self.count += 1
            torch.cuda.set_sync_debug_mode("error" if 16 * 5 < self.count < 16 * 6 else "default")

    tables = {"model": SMALL | {"members": 2}, "training": {"epochs": 6, "batch": 16}}
    whole = train_run(cohort, tmp_path / "whole", progress=Strict(), device="cuda", **tables)
    with pytest.raises(KeyboardInterrupt):
        train_run(cohort, tmp_path / "broken", progress=Interrupts(40), device="cuda", **tables)
    assert same(weights(resume(Run(tmp_path / "broken"), Quiet(), "cuda")), weights(whole))


def test_the_cuda_provider_verifies(model_file, run):
    if slan_runtime.load(model_file).device != "cuda":
        pytest.skip("onnxruntime's CUDA provider does not load here")
    outcome = slan("verify", model_file, "--run", run.folder, "--device", "cuda")
    assert outcome.code == 0, outcome.err
    assert "Every operator runs on CUDA" in outcome.out
