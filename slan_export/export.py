"""Export a finished run as a sealed, checked model file."""

from pathlib import Path

import numpy as np
import onnx

from slan_runtime import SlanError
from slan_runtime.atomic import write_atomically
from slan_runtime.model import Model
from slan_runtime.model_file.manifest import EmbeddedStay, Manifest, seal
from slan_runtime.model_file.session import TOLERANCE
from slan_runtime.schema.sensors import Schema
from slan_runtime.scoring.batches import run_steps
from slan_train.model.predictor import Predictor
from slan_train.runs import Run

from .graph import step_graph
from .parity import Reference, differences
from .stays import embedded_stay, ragged_stays


def export(run: Run, out: Path) -> float:
    """Write the file only if it matches the run, and return its largest difference in risk."""
    card = run.card
    predictor = run.predictor()
    if not run.settings.model.streams:
        raise SlanError(
            f"{run.folder} is a {card.provenance.architecture} baseline, which reads whole stays "
            "and has no step to export; train with --arch slan or one of the GRUs."
        )
    schema = card.schema()
    proto, states = step_graph(predictor, len(schema.static))
    manifest = Manifest(card, card.task.outputs, states, _embedded_check(predictor, schema))
    onnx.helper.set_model_props(proto, manifest.metadata())
    onnx.checker.check_model(proto)
    content = seal(proto.SerializeToString())

    session = Model(content, f"The export of {run.folder}", "cpu").session
    by_way = differences(session, predictor, ragged_stays(predictor, schema))
    worst = float(np.max(list(by_way.values())))  # Unlike `max`, this lets a NaN through.
    if not worst <= TOLERANCE:
        raise SlanError(
            f"The export of {run.folder} differs from the trained model by {worst:.1e} in risk, "
            f"past {TOLERANCE:.0e}, so {out} was not written. Train again with a lower rate."
        )
    write_atomically(out, content)
    return worst


def _embedded_check(predictor: Predictor, schema: Schema) -> EmbeddedStay:
    """Make the stay that the file carries, with the float64 cell's results for it."""
    stay = embedded_stay(predictor, schema)
    values, *_ = stay.dense(np.arange(len(stay.time)), predictor.sensors)
    results = run_steps(Reference(predictor), stay)
    return EmbeddedStay(
        values=values.tolist(),
        static=stay.static.tolist(),
        dt=stay.dt.tolist(),
        logit=results["logit"].tolist(),
        risk=results["risk"].tolist(),
    )
