"""Each packed scan against stepping the torch cell, which defines it."""

import copy
import dataclasses

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scans import AGGREGATIONS, CPU, assert_matches_cell, stepped
from support.training import ORDERED, random_predictor, random_steps

from slan_runtime.timeline.forks import Moments
from slan_runtime.timeline.snapshots import Snapshots, latest_step
from slan_train.scans import cpu
from slan_train.scans.fused import FusedScan
from slan_train.scans.masked import MaskedScan
from slan_train.scans.packing import next_size, pack
from slan_train.scans.scan import logits, predict


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@settings(max_examples=20)
@given(
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=11),
    density=st.sampled_from([0.1, 0.4, 1.0]),
    every=st.integers(1, 7),
    room=st.sampled_from([int, next_size]),
    seed=st.integers(0, 99),
)
def test_the_cpu_scan_gives_the_cells_outputs_and_gradients(
    aggregation, lengths, density, every, room, seed
):
    steps = random_steps(lengths, density=density, seed=seed)
    read = np.arange(len(steps.time))[::-every][::-1]
    assert_matches_cell(
        FusedScan(cpu), random_predictor(5, aggregation, seed=seed), steps, read, room=room
    )


@pytest.mark.parametrize(("hidden", "head"), [(64, "both"), (48, "local"), (16, "global")])
def test_the_cpu_scan_handles_other_sizes_and_heads(hidden, head):
    steps = random_steps([40, 1, 33, 60], sensors=7)
    model = random_predictor(7, "attention", hidden, head)
    assert_matches_cell(FusedScan(cpu), model, steps, np.arange(len(steps.time)))


@pytest.mark.parametrize("scan", [FusedScan(cpu), MaskedScan()], ids=["fused", "masked"])
@pytest.mark.parametrize("room", [int, next_size])
def test_a_scan_gives_an_ordered_cells_outputs_with_scatter_and_acuity(scan, room):
    steps = random_steps([12, 1, 20, 7], scatter=0.3)
    room = room if isinstance(scan, FusedScan) else int
    assert_matches_cell(scan, random_predictor(**ORDERED), steps, np.arange(0, 40, 3), room=room)


def test_tied_maxima_share_their_gradient_as_in_torch():
    model, steps = random_predictor(5, "max"), random_steps([6, 3], density=1)
    cell = model.members[0].cell
    for parameter in (cell.time2vec, cell.decay, cell.gates):
        parameter.data[:] = parameter.data[0].clone()
    steps = dataclasses.replace(steps, value=steps.value[::5].repeat(5))
    assert_matches_cell(FusedScan(cpu), model, steps, np.arange(9))


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_the_masked_scan_gives_the_cells_outputs_and_gradients(aggregation):
    assert_matches_cell(
        MaskedScan(),
        random_predictor(5, aggregation),
        random_steps([9, 1, 14]),
        np.arange(0, 24, 2),
    )


def test_the_number_of_threads_changes_no_bit():
    model, steps = random_predictor(), random_steps([30, 7, 19, 25, 2])
    batch, most, results = pack(steps, np.arange(83), 5, CPU), numba.get_num_threads(), []
    for threads in (1, most):
        numba.set_num_threads(threads)
        model.zero_grad()
        logits(model, model.members[0], batch, FusedScan(cpu)).sum().backward()
        results.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    assert torch.equal(*results)


def test_a_moment_before_a_stays_first_step_cannot_be_predicted():
    model = random_predictor()
    steps = random_steps([4, 6])
    step = latest_step(steps, Moments(np.array([0, 1]), np.array([steps.time[3], 0])))
    with pytest.raises(ValueError, match="no step"):
        predict(model, model.members, Snapshots(steps, step))


def test_predictions_come_in_the_order_of_the_snapshots():
    model = random_predictor()
    steps = random_steps([4, 6, 3])
    step = np.array([12, 2, 12, 5])
    expected = stepped(copy.deepcopy(model).double(), steps)[step].detach()
    found = predict(model, model.members, Snapshots(steps, step))
    np.testing.assert_allclose(found, expected, atol=2e-5)
