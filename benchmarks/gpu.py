"""Every GPU check and benchmark. A path that cannot run on this machine is reported as not run."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from harness import physionet_fit, plain_training_step, report, seconds

import slan_runtime
from slan_runtime.scoring import batches
from slan_train.fitting.distributed import join_team


def training():
    for recipe in ("paper", "bedside"):
        with join_team("cuda") as team:
            fit, model, steps, _ = physionet_fit(recipe, team.device)
            fit.train_epoch()
            epoch = seconds(fit.train_epoch)
            size = {"paper": 16, "bedside": 32}[recipe]
            plain = plain_training_step(model, steps, 30, size) * len(steps) / size
        report(
            f"Epoch, {recipe} recipe, batch {size}",
            epoch,
            "plain masked PyTorch on the same card",
            plain,
        )


def scoring():
    try:
        on_gpu = slan_runtime.load("physionet2012", "cuda")
    except slan_runtime.SlanError as error:
        print(f"Scoring on CUDA: NOT RUN. {error}")
        return
    subprocess.run(
        [sys.executable, "-m", "slan_cli", "verify", "physionet2012", "--device", "cuda"],
        check=True,
    )
    steps, on_cpu = physionet_fit("bedside", "cpu")[2], slan_runtime.load("physionet2012", "cpu")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    gpu = seconds(lambda: batches.run_steps(on_gpu.session, steps, 1024))
    cpu = seconds(lambda: batches.run_steps(on_cpu.session, steps))
    report(f"{len(steps.time):,} patient-steps at batch 1,024", gpu, "two CPU cores", cpu)


def main():
    if not torch.cuda.is_available():
        sys.exit("NOT RUN: torch has no GPU here.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    tests = Path(__file__).parents[1] / "tests" / "test_cuda.py"
    checks = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            tests,
            "-k",
            "gpu or provider_verifies",
        ]
    )
    training()
    scoring()
    sys.exit(checks.returncode)


if __name__ == "__main__":
    main()
