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
OPSET = 18
IR_VERSION = 10


def step_graph(model: Predictor, static: int) -> tuple[onnx.ModelProto, dict[str, str]]:
    """Export the step, and map each of its state inputs to the output that succeeds it."""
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
    _optimise(program)
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    _remove_source_notes(proto)
    return proto, successors


def _optimise(program: torch.onnx.ONNXProgram) -> None:
    # The optimiser would fold away a calibration that happens to be 1 or 0, unless it is an input.
    graph = program.model.graph
    calibration = [graph.initializers[name] for name in ("calibration_scale", "calibration_shift")]
    graph.inputs.extend(calibration)
    with _quiet():
        program.optimize()
    for initializer in calibration:
        graph.inputs.remove(initializer)


def _remove_source_notes(proto: onnx.ModelProto) -> None:
    """Remove the exporter's notes of each node's source line, which hold this machine's paths."""
    body = proto.graph
    parts: list[Any] = [proto, body, *body.node, *body.input, *body.output, *body.value_info]
    for part in (*parts, *body.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, whose remarks are about its internals. The parity check counts."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
