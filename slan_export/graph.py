"""The predictor's step as an ONNX graph."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch

from slan_train.model.predictor import Predictor

# The CUDA provider has a kernel for every operator of the step at this opset.
OPSET, IR_VERSION = 18, 10


def step_graph(model: Predictor, static: int) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The graph, and the output that succeeds each of its state inputs."""
    batch = 3  # an example of 1 would be frozen into the graph
    state = model.new_state(batch)
    inputs = {
        "values": torch.zeros(batch, model.sensors),
        "mask": torch.ones(batch, model.sensors, dtype=torch.bool),
        "dt": torch.zeros(batch),
        "static": torch.zeros(batch, static),
    } | state
    successors = {name: f"next_{name}" for name in state}
    rows = {0: torch.export.Dim("batch")}
    with _quiet():
        program = torch.onnx.export(
            model,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[*model.outputs, *successors.values()],
            dynamic_shapes=(*[rows] * (len(inputs) - len(state)), (rows,) * len(state)),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # The optimiser would fold away a calibration that happens to be 1 or 0, unless it is an input.
    graph = program.model.graph
    calibration = [graph.initializers[name] for name in ("calibration_scale", "calibration_shift")]
    graph.inputs.extend(calibration)
    with _quiet():
        program.optimize()
    for initializer in calibration:
        graph.inputs.remove(initializer)

    proto = program.model_proto
    proto.ir_version = IR_VERSION
    # The exporter notes each node's source line, with the paths of this machine.
    body = proto.graph
    parts: list[Any] = [proto, body, *body.node, *body.input, *body.output, *body.value_info]
    for part in (*parts, *body.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return proto, successors


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about its own internals. The parity check is what counts."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
