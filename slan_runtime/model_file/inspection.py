"""How a model runs on this machine: where its nodes are placed, and how long a step takes."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from .session import Session


def nodes_on_cpu(session: Session) -> list[str]:
    """The operators that ran on the CPU, from onnxruntime's own profile of one step."""
    with tempfile.TemporaryDirectory() as folder:
        profiled = session.reopened(profile=Path(folder) / "profile")
        inputs = next(session.manifest.check.steps())
        profiled.run(None, session.feed(*inputs, session.new_state(1)))
        events = json.loads(Path(profiled.end_profiling()).read_bytes())
    nodes = [event.get("args", {}) for event in events if event.get("cat") == "Node"]
    return sorted(
        {node["op_name"] for node in nodes if node.get("provider") == "CPUExecutionProvider"}
    )


def step_latency(session: Session, calls: int = 300) -> tuple[float, float]:
    """The median and the 99th percentile of one patient's step, in seconds, from host to host."""
    steps, state, seconds = list(session.manifest.check.steps()), session.new_state(1), []
    for call in range(calls):
        start = time.perf_counter()
        _, state = session.step(*steps[call % len(steps)], state)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), float(np.quantile(seconds, 0.99))
