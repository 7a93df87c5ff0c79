"""The torch cell against the paper, and invariant 3: no imputation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.training import GRUS, ORDERED, random_predictor

from slan_runtime.schema.sensors import Sensor
from slan_train.model.scaling import Scaling

AGGREGATIONS = ["mean", "max", "attention"]
CELLS = [*({"aggregation": name} for name in AGGREGATIONS), *({"arch": name} for name in GRUS)]


def paper(model, stay, aggregation):
    """Equations 2 to 8, one sensor at a time, for {time: {sensor: (x, Δ)}}."""
    cell, head = model.members[0].cell, model.members[0].head
    time2vec, decay, gates = (p.detach().numpy() for p in (cell.time2vec, cell.decay, cell.gates))
    size = cell.hidden
    h, c = np.zeros((3, size)), np.zeros(size)
    for measured in stay.values():
        long_term = []
        for m, (x, delay) in measured.items():
            t2v = np.sin(time2vec[m, 0] * delay + time2vec[m, 1])
            gamma = [np.tanh(w[-2] * x + w[:-2].T @ t2v + w[-1]) for w in np.split(decay[m], 3, 1)]
            f, i, o, g = (
                w[-2] * x + w[:-2].T @ (gamma[0] * h[m]) + w[-1] for w in np.split(gates[m], 4, 1)
            )
            f, i, o, g = *(1 / (1 + np.exp(-z)) for z in (f, i, o)), np.tanh(g)
            long_term.append(f * c + i * g * gamma[1])
            h[m] = o * np.tanh(f * c + i * g * gamma[2])
        if aggregation == "attention":
            weights = np.exp(np.array(long_term) @ cell.attention.detach().numpy())
            c = np.average(long_term, 0, weights)
        else:
            c = getattr(np, aggregation)(long_term, 0)
    weight = torch.cat([head.summary, head.local.flatten(0, 1)]).detach().numpy()
    return h, c, np.concatenate([c, *h]) @ weight + head.bias.detach().numpy()


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_the_step_follows_the_papers_equations_on_its_appendix_c_example(aggregation):
    t1, t2, t3, t4 = 0.5, 2.0, 2.75, 7.0
    stay = {
        t1: {0: (0.3, 0), 2: (-1.2, 0)},
        t2: {1: (0.8, t2 - t1), 2: (0.1, t2 - t1)},
        t3: {0: (-0.6, t3 - t1)},
        t4: {0: (1.7, t4 - t3), 1: (-0.4, t4 - t2)},
    }
    model = random_predictor(
        3, aggregation, thresholds=0, head_width=0, scaling="standard"
    ).double()
    # With mean 0 and deviation 1, scores are values.
    model.series.scaling.fit([np.array([-1.0, 1.0])] * 3)
    model.members[0].head.embedding = None

    state, before = model.new_state(1).values(), t1
    for time, measured in stay.items():
        values = torch.tensor(
            [[measured.get(m, (np.nan,))[0] for m in range(3)]], dtype=torch.float64
        )
        dt, static = torch.tensor([time - before]).double(), torch.zeros(1, 2).double()
        _, logit, *state = model(values, ~values.isnan(), dt, static, *state)
        before = time

    for actual, expected in zip((*state[1:], logit), paper(model, stay, aggregation), strict=True):
        np.testing.assert_allclose(actual[0].detach(), expected, atol=1e-12)


@given(
    cell=st.sampled_from([*CELLS, ORDERED]),
    mask=st.lists(st.booleans(), min_size=10, max_size=10),
    hidden_value=st.floats(width=32),
)
def test_what_lies_under_the_mask_reaches_no_output_gradient_or_memory(cell, mask, hidden_value):
    model, mask = random_predictor(5, **cell), torch.tensor(mask).view(2, 5)
    values, state = torch.randn(2, 5), [torch.rand_like(s) for s in model.new_state(2).values()]

    def step(filler):
        model.zero_grad()
        outputs = model(
            values.masked_fill(~mask, filler),
            mask,
            torch.ones(2),
            torch.full((2, 2), np.nan),
            *state,
        )
        sum(output.sum() for output in outputs).backward()
        return [*outputs, *(parameter.grad.clone() for parameter in model.parameters())]

    results = step(hidden_value)
    for actual, expected in zip(results, step(0.0), strict=True):
        assert torch.equal(actual, expected)
    assert torch.equal(results[3][~mask], state[1][~mask])


@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_an_empty_row_leaves_its_state_as_it_was(cell):
    model = random_predictor(5, **cell)
    state = [torch.rand_like(tensor) for tensor in model.new_state(2).values()]
    nothing = torch.zeros(2, 5, dtype=torch.bool)
    _, _, *after = model(torch.randn(2, 5), nothing, torch.zeros(2), torch.zeros(2, 2), *state)
    assert all(map(torch.equal, after, state))


@given(
    sample=st.lists(
        st.integers(-3, 3).map(float) | st.floats(-1e4, 1e4, width=32).map(lambda x: round(x, 2)),
        min_size=1,
        max_size=60,
    ),
    method=st.sampled_from(["standard", "quantile"]),
    tails=st.booleans(),
)
def test_scaling_is_continuous_rising_and_bounded_even_with_ties(sample, method, tails):
    scaling = Scaling([Sensor("s")], method, tails=tails)
    scaling.fit([np.array(sample, np.float32)])
    points = torch.tensor([-1e30, *sorted(sample), 1e30], dtype=torch.float32).double()[:, None]
    scores = scaling.double()(points)[:, 0]
    assert (scores.diff() >= 0).all()
    assert scores.abs().max() <= 6.001
    assert (scaling(points + 1e-9) - scaling(points - 1e-9)).abs().max() < 1e-4


def test_tails_tell_the_extreme_from_the_rarest_training_value():
    scaling = Scaling([Sensor("HR", range=(0, 300))], "quantile", tails=True)
    scaling.fit([np.linspace(50, 130, 1000, dtype=np.float32)])
    assert (scaling(torch.tensor([[0.0], [25], [45], [135], [170], [200]])).diff(dim=0) > 0).all()
