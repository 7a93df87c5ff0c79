"""The GRU family against the equations of Che et al., and its scans against the cell."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scans import assert_matches_cell
from support.training import GRUS, random_predictor, random_steps

from slan_train.scans import cpu
from slan_train.scans.fused import FusedScan
from slan_train.scans.masked import MaskedScan

NA = np.nan
X = np.array([[12, 10, 11, NA, 13], [6, NA, 7, NA, 8]]).T
S = np.array([0, 0.5, 1.0, 1.5, 2.0])
DELTA = np.array([[0, 0.5, 0.5, 0.5, 1.0], [0, 0.5, 1.0, 0.5, 1.0]]).T
"""With X and S, the worked example of the slides on the paper."""


def deltas(times, measured):
    delta = np.zeros(measured.shape)
    for t in range(1, len(times)):
        delta[t] = times[t] - times[t - 1] + np.where(measured[t - 1], 0, delta[t - 1])
    return delta


def transcription(cell, variant, times, series):
    """The hidden state after each step, for a series whose empirical mean is zero."""
    weights = {name: parameter.detach().numpy() for name, parameter in cell.named_parameters()}
    w_r, w_z, w = np.split(weights["inputs.weight"], 3)
    b_r, b_z, b = np.split(weights["inputs.bias"], 3)
    (u_r, u_z), u = np.split(weights["gates"].T, 2), weights["candidate"].T
    mean = np.zeros(series.shape[1])
    h, previous, states = np.zeros(cell.hidden), mean, []
    for x, delta in zip(series, deltas(times, ~np.isnan(series)), strict=True):
        m = ~np.isnan(x)
        if variant == "gru-d":
            gamma_x = np.exp(
                -np.maximum(0, weights["input_decay"][0] * delta + weights["input_decay"][1])
            )
            w_gamma, b_gamma = weights["hidden_decay.weight"] / 48, weights["hidden_decay.bias"]
            h = np.exp(-np.maximum(0, w_gamma @ delta + b_gamma)) * h
            given = [*np.where(m, x, gamma_x * previous + (1 - gamma_x) * mean), *m]
        else:
            given = [*np.where(m, x, mean if variant == "gru-mean" else previous)]
            given += [*m, *(delta / 48)] * (variant == "gru-simple")
        r = 1 / (1 + np.exp(-(w_r @ given + u_r @ h + b_r)))
        z = 1 / (1 + np.exp(-(w_z @ given + u_z @ h + b_z)))
        h = (1 - z) * h + z * np.tanh(w @ given + u @ (r * h) + b)
        previous = np.where(m, x, previous)
        states.append(h)
    return np.array(states)


def stepped(model, times, series):
    """The hidden state after each step, and the δ that the cell was given."""
    state, states, seen = model.new_state(1).values(), [], []
    model.members[0].cell.register_forward_pre_hook(lambda _, given: seen.append(given[1][0]))
    for dt, values in zip(
        torch.tensor(np.diff(times, prepend=times[0])), torch.tensor(series), strict=True
    ):
        _, _, *state = model(
            values[None], ~values[None].isnan(), dt[None], torch.zeros(1, 2).double(), *state
        )
        states.append(state[-1][0].detach())
    return np.array(states), np.array(seen)


def standardised(variant, sensors, seed=0):
    model = random_predictor(sensors, arch=variant, scaling="standard", seed=seed).double()
    model.series.scaling.fit([np.array([-1.0, 1.0])] * sensors)  # so that scores are values
    return model


def test_the_delays_are_those_of_the_slides_worked_example():
    np.testing.assert_array_equal(deltas(S, ~np.isnan(X)), DELTA)
    np.testing.assert_array_equal(stepped(standardised("gru-d", 2), S, X)[1], DELTA)


@pytest.mark.parametrize("variant", GRUS)
@settings(max_examples=10)
@given(seed=st.integers(0, 999))
def test_the_step_follows_the_papers_equations(variant, seed):
    random = np.random.default_rng(seed)
    times, series = random.uniform(0, 3, 12).cumsum(), random.uniform(-3, 3, (12, 4))
    series[(random.random((12, 4)) < 0.6) & (np.arange(4) != random.integers(4, size=(12, 1)))] = NA
    model = standardised(variant, 4, seed)
    expected = transcription(model.members[0].cell, variant, times, series)
    np.testing.assert_allclose(stepped(model, times, series)[0], expected, atol=1e-12)


@pytest.mark.parametrize("variant", GRUS)
@pytest.mark.parametrize("scan", [FusedScan(cpu), MaskedScan()], ids=["kernel", "torch"])
@settings(max_examples=8)
@given(
    lengths=st.lists(st.integers(1, 15), min_size=1, max_size=7),
    density=st.sampled_from([0.1, 0.4, 1.0]),
    every=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_the_scan_gives_the_cells_outputs_and_gradients(
    variant, scan, lengths, density, every, seed
):
    steps = random_steps(lengths, density=density, seed=seed)
    read = np.arange(len(steps.time))[::-every][::-1]
    assert_matches_cell(scan, random_predictor(5, arch=variant, seed=seed), steps, read)
