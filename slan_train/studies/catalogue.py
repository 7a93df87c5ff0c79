"""Each study, as a declaration of what varies."""

from dataclasses import dataclass
from typing import get_args

from slan_runtime.datasets.informative_gaps import CORRELATIONS

from ..baselines.classical import CLASSICAL
from ..model import gru
from ..model.encoders import ENCODERS
from .changes import NO_CHANGE, Change
from .trials import Variant

GRUS = get_args(gru.Variant)


@dataclass(frozen=True)
class Study:
    """A question, and the variants that answer it."""

    question: str
    variants: list[Variant]
    axis: str = ""
    """What a variant's `level` is, if the variants have one."""


def _model(name: str, level: float | None = None, change: Change = NO_CHANGE) -> Variant:
    if name in CLASSICAL:
        return Variant(name, level, change=change, classical=name)
    return Variant(name, level, {"model": {"arch": name}}, change)


def _slan(name: str, change: Change = NO_CHANGE, **model: str) -> Variant:
    return Variant(name, None, {"model": {"arch": "slan"} | model}, change)


STUDIES = {
    "compare": Study(
        "How does SLAN compare with other models?",
        [_model(name) for name in ("slan", *GRUS, *ENCODERS, *CLASSICAL)],
    ),
    "aggregation": Study(
        "How should the sensors' long-term memories be summarised?",
        [_slan(name, aggregation=name) for name in ("mean", "max", "attention")],
    ),
    "head": Study(
        "Should the head read the global summary, the local memories, or both?",
        [_slan(name, head=name) for name in ("both", "local", "global")],
    ),
    "imputation": Study(
        "Does SLAN gain from filled gaps? (Interpolation looks ahead.)",
        [
            _slan("none"),
            _slan("forward", Change(imputation="forward")),
            _slan("mean", Change(imputation="mean")),
            _slan("interpolation", Change(imputation="interpolation")),
        ],
    ),
    "drop": Study(
        "What do fewer measurements cost?",
        [
            _model(name, share, Change(dropped=share))
            for name in ("slan", "ip-nets")
            for share in (0.0, 0.25, 0.5, 0.75)
        ],
        "share dropped",
    ),
    "data-size": Study(
        "What do more training patients bring?",
        [_model("slan", share, Change(patients=share)) for share in (0.25, 0.5, 0.75, 1.0)],
        "share of training patients",
    ),
    "missingness": Study(
        "Which models use gaps that tell something about the label?",
        [
            _model(name, correlation, Change(gaps=correlation))
            for name in ("slan", *GRUS)
            for correlation in CORRELATIONS
        ],
        "correlation of gaps and label",
    ),
}
