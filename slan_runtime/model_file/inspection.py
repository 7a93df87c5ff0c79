"""How a model runs on this machine: where its nodes are placed, and how long a step takes."""

import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .session import Session


class Latency(NamedTuple):
    """How long a call takes, in seconds."""

    median: float
    percentile_99: float


def nodes_on_cpu(session: Session) -> list[str]:
    """List the operators that run on the CPU, from onnxruntime's profile of one step."""
    with tempfile.TemporaryDirectory() as folder:
        profiled = session.reopened(profile=Path(folder) / "profile")
        inputs = next(session.manifest.check.steps())
        profiled.run(None, session.feed(inputs, session.new_state(1)))
        events = json.loads(Path(profiled.end_profiling()).read_bytes())
    nodes = [event.get("args", {}) for event in events if event.get("cat") == "Node"]
    return sorted(
        {node["op_name"] for node in nodes if node.get("provider") == "CPUExecutionProvider"}
    )


def step_latency(session: Session, calls: int = 300) -> Latency:
    """Time one patient's step, including any copies to and from the device."""
    steps = list(session.manifest.check.steps())
    state = session.new_state(1)
    seconds = []
    for call in range(calls):
        start = time.perf_counter()
        _, state = session.step(*steps[call % len(steps)], state)
        seconds.append(time.perf_counter() - start)
    return Latency(float(np.median(seconds)), float(np.quantile(seconds, 0.99)))
