"""Every GPU check and benchmark. A path that cannot run on this machine is reported as not run."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch
from harness import physionet_fit, report, seconds
from plain_torch import plain_training_step

import slan_runtime
from slan_runtime.scoring import batches
from slan_train.fitting.distributed import join_processes


def training():
    """Time an epoch of each recipe beside plain PyTorch on the same GPU."""
    for recipe in ("paper", "bedside"):
        with join_processes("cuda") as team:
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
    """Verify the shipped model on CUDA, and time it there beside two CPU cores."""
    try:
        on_gpu = slan_runtime.load("physionet2012", "cuda")
    except slan_runtime.SlanError as error:
        print(f"Scoring on CUDA: NOT RUN. {error}")
        return
    subprocess.run(
        [sys.executable, "-m", "slan_cli", "verify", "physionet2012", "--device", "cuda"],
        check=True,
    )
    steps = physionet_fit("bedside", "cpu").steps
    on_cpu = slan_runtime.load("physionet2012", "cpu")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    gpu = seconds(lambda: batches.run_steps(on_gpu.session, steps, 1024))
    cpu = seconds(lambda: batches.run_steps(on_cpu.session, steps))
    report(f"{len(steps.time):,} patient-steps at batch 1,024", gpu, "two CPU cores", cpu)


def main():
    """Run the GPU tests and the benchmarks, and exit with the tests' status."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        sys.exit("NOT RUN: torch has no GPU here.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    tests = Path(__file__).parents[1] / "tests" / "train" / "test_cuda.py"
    pytest = sys.executable, "-m", "pytest", "-q", "--tb=short"
    checks = subprocess.run([*pytest, tests, "-k", "gpu or provider_verifies"])

    training()
    scoring()
    sys.exit(checks.returncode)


if __name__ == "__main__":
    main()
