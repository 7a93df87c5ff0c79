"""The recurrence of `SlanCell` over the measured sensors only, and its backward pass, in Triton.

One program walks one stay, and takes a step's readings R at a time, as [R, P] tiles: P is H
padded to a power of two. A thread keeps its own few sums through a whole product, so its loads
run back to back, with no reduction between them. Vectors pass from thread to thread through
global memory, hence the barriers.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _tanh(x: tensor) -> tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _activations(
    f: tensor, i: tensor, o: tensor, g: tensor, decay: tensor, inside: tensor, H: constexpr
) -> "tuple[tensor, ...]":
    """Squash the gates' logits, load γ2 and γ3, and return all six."""
    gamma2 = tl.load(decay + H, inside, 0.0)
    gamma3 = tl.load(decay + 2 * H, inside, 0.0)
    return tl.sigmoid(f), tl.sigmoid(i), tl.sigmoid(o), _tanh(g), _tanh(gamma2), _tanh(gamma3)


@triton.jit
def _store_gates(
    at: tensor, f: tensor, i: tensor, o: tensor, g: tensor, inside: tensor, H: constexpr
) -> None:
    tl.store(at, f, inside)
    tl.store(at + H, i, inside)
    tl.store(at + 2 * H, o, inside)
    tl.store(at + 3 * H, g, inside)


@triton.jit
def _load_gates(at: tensor, inside: tensor, stride: constexpr) -> "tuple[tensor, ...]":
    f = tl.load(at, inside, 0.0)
    i = tl.load(at + stride, inside, 0.0)
    return f, i, tl.load(at + 2 * stride, inside, 0.0), tl.load(at + 3 * stride, inside, 0.0)


@triton.jit
def forward(
    stay_bounds: tensor,
    step_bounds: tensor,
    sensor: tensor,
    previous: tensor,
    weight: tensor,
    attention: tensor,
    decay: tensor,
    u: tensor,
    gates: tensor,
    c_m: tensor,
    share: tensor,
    h: tensor,
    c: tensor,
    K: constexpr,
    H: constexpr,
    P: constexpr,
    R: constexpr,
    UNROLL: constexpr,
    AGGREGATION: constexpr,
) -> None:
    """Fill the tape. `u` comes with x in its last columns, and `share` gets attention scores."""
    j = tl.arange(0, P)[None, :]
    attention_vector = tl.load(attention + j, j < H, 0.0)
    summary = tl.zeros((1, P), tl.float32)
    first_step = tl.load(stay_bounds + tl.program_id(0))
    stop_step = tl.load(stay_bounds + tl.program_id(0) + 1)
    for step in range(first_step, stop_step):
        first = tl.load(step_bounds + step)
        stop = tl.load(step_bounds + step + 1)
        merged = tl.full((1, P), -1e30 if AGGREGATION == "max" else 0.0, tl.float32)
        highest = -1e30
        mass = 0.0
        for start in range(first, stop, R):
            r = (start + tl.arange(0, R)[:, None]).to(tl.int64)
            live = r < stop
            inside = live & (j < H)
            matrix = weight + tl.load(sensor + r, live, 0).to(tl.int64) * K * 4 * H + j
            before = tl.load(previous + r, live, -1).to(tl.int64) + 1
            gamma1 = _tanh(tl.load(decay + r * 3 * H + j, inside, 0.0))
            tl.store(u + r * K + j, gamma1 * tl.load(h + before * H + j, inside, 0.0), inside)
            tl.debug_barrier()

            f = tl.zeros((R, P), tl.float32)
            i = f
            o = f
            g = f
            for k in tl.range(K, loop_unroll_factor=UNROLL):
                a = tl.load(u + r * K + k, live, 0.0)
                wf, wi, wo, wg = _load_gates(matrix + k * 4 * H, inside, H)
                f = f + a * wf
                i = i + a * wi
                o = o + a * wo
                g = g + a * wg
            _store_gates(gates + r * 4 * H + j, f, i, o, g, inside, H)

            f, i, o, g, gamma2, gamma3 = _activations(f, i, o, g, decay + r * 3 * H + j, inside, H)
            kept = f * summary
            added = i * g
            proposal = kept + added * gamma2
            tl.store(h + (r + 1) * H + j, o * _tanh(kept + added * gamma3), inside)
            if AGGREGATION == "mean":
                merged += tl.sum(tl.where(live, proposal, 0.0), 0, keep_dims=True)
                mass = (stop - first).to(tl.float32)
            elif AGGREGATION == "max":
                tl.store(c_m + r * H + j, proposal, inside)
                merged = tl.maximum(
                    merged, tl.max(tl.where(live, proposal, -1e30), 0, keep_dims=True)
                )
            else:
                tl.store(c_m + r * H + j, proposal, inside)
                score = tl.where(
                    live, tl.sum(proposal * attention_vector, 1, keep_dims=True), -1e30
                )
                tl.store(share + r, score, live)
                top = tl.maximum(highest, tl.max(score))
                fade = tl.exp(highest - top)
                exp_score = tl.exp(score - top)
                merged = merged * fade + tl.sum(exp_score * proposal, 0, keep_dims=True)
                mass = mass * fade + tl.sum(exp_score)
                highest = top
        if first < stop:
            summary = merged if AGGREGATION == "max" else merged / mass
        tl.store(c + tl.cast(step + 1, tl.int64) * H + j, summary, j < H)
        tl.debug_barrier()


@triton.jit
def backward(
    stay_bounds: tensor,
    step_bounds: tensor,
    sensor: tensor,
    previous: tensor,
    transposed: tensor,
    attention: tensor,
    dh: tensor,
    dc: tensor,
    carried: tensor,
    d_decay: tensor,
    d_gates: tensor,
    d_attention: tensor,
    decay: tensor,
    u: tensor,
    gates: tensor,
    c_m: tensor,
    share: tensor,
    h: tensor,
    c: tensor,
    K: constexpr,
    H: constexpr,
    P: constexpr,
    R: constexpr,
    UNROLL: constexpr,
    AGGREGATION: constexpr,
) -> None:
    """Fill `d_decay`, `d_gates` and `d_attention`, which has a row per stay.

    `transposed` is each sensor's U as [4H, H].

    `carried`, which is zero and shaped like `dh`, takes each memory's gradient from the next one.
    """
    j = tl.arange(0, P)[None, :]
    stay = tl.program_id(0)
    first_step = tl.load(stay_bounds + stay)
    stop_step = tl.load(stay_bounds + stay + 1)
    attention_vector = tl.load(attention + j, j < H, 0.0)
    d_vector = tl.zeros((R, P), tl.float32)
    d_summary = tl.zeros((1, P), tl.float32)
    for back in range(stop_step - first_step):
        step = (stop_step - 1 - back).to(tl.int64)
        first = tl.load(step_bounds + step)
        stop = tl.load(step_bounds + step + 1)
        summary = tl.load(c + tl.where(step > first_step, step, 0) * H + j, j < H, 0.0)
        after = tl.load(c + (step + 1) * H + j, j < H, 0.0)
        d_after = d_summary + tl.load(dc + (step + 1) * H + j, j < H, 0.0)
        d_summary = tl.where(first < stop, 0.0, d_after)

        ties = tl.zeros((1, P), tl.float32)
        highest = -1e30
        mass = 0.0
        for start in range(first, stop, R):
            r = (start + tl.arange(0, R)[:, None]).to(tl.int64)
            if AGGREGATION == "max":
                won = tl.load(c_m + r * H + j, (r < stop) & (j < H), -1e30) >= after
                ties += tl.sum(won.to(tl.float32), 0, keep_dims=True)
            elif AGGREGATION == "attention":
                score = tl.load(share + r, r < stop, -1e30)
                top = tl.maximum(highest, tl.max(score))
                mass = mass * tl.exp(highest - top) + tl.sum(tl.exp(score - top))
                highest = top

        for start in range(first, stop, R):
            r = (start + tl.arange(0, R)[:, None]).to(tl.int64)
            live = r < stop
            inside = live & (j < H)
            matrix = transposed + tl.load(sensor + r, live, 0).to(tl.int64) * 4 * H * H + j
            before = (tl.load(previous + r, live, -1).to(tl.int64) + 1) * H + j
            gamma1 = _tanh(tl.load(decay + r * 3 * H + j, inside, 0.0))
            memory = tl.load(h + before, inside, 0.0)
            f, i, o, g = _load_gates(gates + r * 4 * H + j, inside, H)
            f, i, o, g, gamma2, gamma3 = _activations(f, i, o, g, decay + r * 3 * H + j, inside, H)
            d_h = tl.load(dh + (r + 1) * H + j, inside, 0.0)
            d_h += tl.load(carried + (r + 1) * H + j, inside, 0.0)
            if AGGREGATION == "mean":
                d_proposal = tl.where(live, d_after / (stop - first), 0.0)
            elif AGGREGATION == "max":
                is_max = tl.load(c_m + r * H + j, inside, -1e30) >= after
                d_proposal = tl.where(is_max, d_after / tl.maximum(ties, 1), 0.0)
            else:
                proposal = tl.load(c_m + r * H + j, inside, 0.0)
                row_share = tl.exp(tl.load(share + r, live, -1e30) - highest) / mass
                d_score = row_share * tl.sum(d_after * (proposal - after), 1, keep_dims=True)
                d_proposal = row_share * d_after + d_score * attention_vector
                d_vector = d_vector + d_score * proposal

            squashed = _tanh(f * summary + i * g * gamma3)
            d_inner = d_h * o * (1 - squashed * squashed)
            d_kept = d_proposal + d_inner
            d_added = d_proposal * gamma2 + d_inner * gamma3
            df = d_kept * summary * f * (1 - f)
            di = d_added * g * i * (1 - i)
            do = d_h * squashed * o * (1 - o)
            dg = d_added * i * (1 - g * g)
            _store_gates(d_gates + r * 4 * H + j, df, di, do, dg, inside, H)
            tl.store(
                d_decay + r * 3 * H + H + j, d_proposal * i * g * (1 - gamma2 * gamma2), inside
            )
            tl.store(
                d_decay + r * 3 * H + 2 * H + j, d_inner * i * g * (1 - gamma3 * gamma3), inside
            )
            d_summary += tl.sum(d_kept * f, 0, keep_dims=True)
            tl.debug_barrier()

            du = tl.zeros((R, P), tl.float32)
            for k in tl.range(H, loop_unroll_factor=UNROLL):
                af, ai, ao, ag = _load_gates(d_gates + r * 4 * H + k, live, H)
                wf, wi, wo, wg = _load_gates(matrix + k * H, inside, H * H)
                du += af * wf + ai * wi + ao * wo + ag * wg
            tl.store(d_decay + r * 3 * H + j, du * memory * (1 - gamma1 * gamma1), inside)
            tl.store(carried + before, du * gamma1, inside)
        tl.debug_barrier()
    tl.store(d_attention + stay * H + j, tl.sum(d_vector, 0, keep_dims=True), j < H)
