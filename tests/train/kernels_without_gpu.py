"""Run as a program, since Triton reads TRITON_INTERPRET once: `interpret` or `compile`."""

import sys

import numpy as np
import triton
from support.scans import assert_matches_cell
from support.training import random_predictor, random_steps
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from slan_train.scans import cuda, cuda_products, cuda_recurrence
from slan_train.scans.fused import FusedScan
from slan_train.scans.packing import next_size

INDICES = {"stay_bounds", "step_bounds", "sensor", "previous", "rows", "bounds"}


def interpret():
    # Eleven sensors make some steps larger than a tile, and 12 is no power of two.
    steps = random_steps([4, 1, 3], sensors=11, density=0.7)
    sparse = random_steps([7, 2], sensors=11, density=0.08)
    assert np.diff(steps.step_bounds).max() > cuda.TUNING["R"]
    assert np.diff(sparse.step_bounds).min() == 0
    for aggregation in ("mean", "max", "attention"):
        for stays, room in ((steps, int), (sparse, next_size)):
            model = random_predictor(11, aggregation, hidden=12)
            assert_matches_cell(
                FusedScan(cuda), model, stays, np.arange(0, len(stays.time), 2), room=room
            )


def compile_all():
    sizes = {
        "K": 66,
        "H": 64,
        "P": 64,
        "COLUMNS": 192,
        "BLOCK_N": 32,
        "BLOCK_K": 16,
        "BLOCK_O": 64,
    } | cuda.TUNING
    options = {
        "num_warps": sizes["num_warps"],
        "maxnreg": sizes["maxnreg"],
        "enable_fp_fusion": True,
    }
    jobs = [(kernel, {}) for kernel in (cuda_products.product, cuda_products.outer)]
    jobs += [
        (k, {"AGGREGATION": a})
        for k in (cuda_recurrence.forward, cuda_recurrence.backward)
        for a in ("mean", "max", "attention")
    ]
    for kernel, more in jobs:
        constants = {
            name: value for name, value in (sizes | more).items() if name in kernel.arg_names
        }
        signature = {
            name: "constexpr"
            if name in constants
            else "i32"
            if "stride" in name
            else "*i32"
            if name in INDICES
            else "*fp32"
            for name in kernel.arg_names
        }
        for capability in (80, 90):
            built = triton.compile(
                ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), options
            )
            assert f"sm_{capability}" in built.asm["ptx"]
            assert "tf32" not in built.asm["ptx"]


{"interpret": interpret, "compile": compile_all}[sys.argv[1]]()
