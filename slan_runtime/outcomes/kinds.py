"""The kinds of outcome. Each class owns its link, loss, calibration and metrics.

Nothing else asks which kind an outcome is, so a new kind is one more class in `KINDS`.

The runtime never imports torch. `graph_link` therefore uses only a tensor's methods, and training
hands `loss` the module `torch.nn.functional`.
"""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ..ingest_report import listing
from .logistic import logistic_fit, logit, sigmoid, softmax, softmax_fit
from .measures import Figures, Measure, probability_measure

Kind = Literal["binary", "multi-class", "multi-label"]
Tensor = Any
"""A torch tensor."""


class Affine(NamedTuple):
    """A calibration, scale · logit + shift. Both are [outputs]."""

    scale: np.ndarray
    shift: np.ndarray


class OutcomeKind(ABC):
    """What differs between kinds of outcome. Logits, risks and outcomes are [n, outputs]."""

    name: ClassVar[Kind]
    part_name: ClassVar[str] = "outcome"
    """What one output is called in a report."""
    can_alert: ClassVar[bool] = False
    """Whether the first output is an event, which alerts can warn of."""
    can_be_adverse: ClassVar[bool] = False
    """Whether it can be said that a sicker patient should get higher outputs."""
    can_have_horizon: ClassVar[bool] = False
    """Whether it is a single event, to which a horizon and a gap can refer."""
    can_oversample: ClassVar[bool] = False
    """Whether `class_of` tells all that there is to balance."""

    @abstractmethod
    def link(self, logits: np.ndarray) -> np.ndarray:
        """Turn calibrated logits into risks."""

    @abstractmethod
    def graph_link(self, logits: Tensor) -> Tensor:
        """Compute `link` on a tensor, for training and for the exported graph."""

    @abstractmethod
    def loss(
        self, functional: ModuleType, logits: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        """The weighted sum of the examples' losses. `functional` is `torch.nn.functional`."""

    @abstractmethod
    def fit_calibration(
        self, logits: np.ndarray, outcome: np.ndarray, weight: float, prior: Affine, penalty: float
    ) -> Affine:
        """Fit a calibration in which each example counts `weight` times, drawn towards `prior`."""

    @abstractmethod
    def measure(self, outcome: np.ndarray, risk: np.ndarray) -> Measure:
        """The figures by which such risks are evaluated."""

    def loss_with_auxiliary(
        self, functional: ModuleType, outputs: int, logits: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        """The `loss` of the first `outputs` columns, plus that of yes-or-no targets after them."""
        main = [tensor[:, :outputs] for tensor in (logits, target, weight)]
        auxiliary = [tensor[:, outputs:] for tensor in (logits, target, weight)]
        return self.loss(functional, *main) + BINARY.loss(functional, *auxiliary)

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        """Scores that rank the examples on each output, from uncalibrated logits."""
        return logits

    def lead(self, risks: np.ndarray) -> np.ndarray:
        """[n] the output that is shown as each row's risk."""
        return np.zeros(len(risks), int)

    def class_of(self, outcome: np.ndarray) -> np.ndarray:
        """[n] each example's class as one whole number."""
        return outcome[:, 0].astype(int)

    def describe(self, outcome: str, parts: tuple[str, ...]) -> str:
        """Name the outcome with its parts, for a sentence."""
        return outcome

    def columns(self, outcome: str, parts: tuple[str, ...]) -> tuple[str, ...]:
        """The columns of a labels table that hold the outcome."""
        return (outcome,)

    def classes(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        """The words that such a column may hold, unless it holds yes or no."""
        return ()


class _YesOrNo(OutcomeKind):
    """Each output is true or false, whatever the others are."""

    can_alert = True
    can_be_adverse = True

    def link(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def graph_link(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def loss(
        self, functional: ModuleType, logits: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")

    def loss_with_auxiliary(
        self, functional: ModuleType, outputs: int, logits: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        """Every column is yes or no, so one call serves."""
        return self.loss(functional, logits, target, weight)

    def fit_calibration(
        self, logits: np.ndarray, outcome: np.ndarray, weight: float, prior: Affine, penalty: float
    ) -> Affine:
        """Platt scaling of each output. One that ranks worse than chance gets its base rate."""
        weights = np.full((1, len(logits)), weight)
        fits = []
        for x, y, scale, shift in zip(logits.T, outcome.T, *prior, strict=True):
            positives = weight * y.sum()
            negatives = weight * (1 - y).sum()
            # Targets stop short of 0 and 1, so that a small, separable sample yields no certainty.
            target = np.where(y == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
            [(slope, intercept)] = logistic_fit(x, target, weights, (scale, shift), penalty)
            fits.append((slope, intercept) if slope > 0 else (0, logit(target.mean())))
        return Affine(*np.array(fits).T)

    def measure(self, outcome: np.ndarray, risk: np.ndarray) -> Measure:
        return probability_measure(outcome, risk)


class Binary(_YesOrNo):
    """One event, which happens or does not."""

    name = "binary"
    can_have_horizon = True
    can_oversample = True


class MultiLabel(_YesOrNo):
    """Several events, of which any number may happen. Alerts are for the first."""

    name = "multi-label"

    def describe(self, outcome: str, parts: tuple[str, ...]) -> str:
        return f"{outcome} (each of {listing(parts)})"

    def columns(self, outcome: str, parts: tuple[str, ...]) -> tuple[str, ...]:
        return parts


class MultiClass(OutcomeKind):
    """Classes of which exactly one is true, so that the risks add up to 1."""

    name = "multi-class"
    part_name = "class"
    can_oversample = True

    def link(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def graph_link(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def loss(
        self, functional: ModuleType, logits: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        return -(weight * target * functional.log_softmax(logits, 1)).sum()

    def fit_calibration(
        self, logits: np.ndarray, outcome: np.ndarray, weight: float, prior: Affine, penalty: float
    ) -> Affine:
        """One temperature, and a shift for each class. Worse than chance gets the base rates."""
        classes = outcome.shape[1]
        # Labels are smoothed as in Platt scaling, and the more so the rarer their class is.
        smoothing = 1 / (weight * outcome @ outcome.sum(0) + 2)[:, None]
        target = outcome * (1 - smoothing) + (1 - outcome) * smoothing / (classes - 1)
        centre = np.append(prior.scale[0], prior.shift)
        slope, *shift = softmax_fit(logits, target, weight, centre, penalty)
        if slope <= 0:
            return Affine(np.zeros(classes), np.log(target.mean(0)))
        return Affine(np.full(classes, slope), np.array(shift))

    def measure(self, outcome: np.ndarray, risk: np.ndarray) -> Measure:
        """Each class against the rest, and the accuracy and log loss of all together."""
        against_rest = probability_measure(outcome, risk)
        true_class = self.class_of(outcome)
        is_right = self.lead(risk) == true_class
        log_loss = -np.log(risk[np.arange(len(risk)), true_class].clip(1e-7))

        def measure(weight: np.ndarray) -> Figures:
            total = weight.sum(1)
            return against_rest(weight) | {
                "accuracy": weight @ is_right / total,
                "log_loss": weight @ log_loss / total,
            }

        return measure

    def ranking_scores(self, logits: np.ndarray) -> np.ndarray:
        # A class's logit means something only beside the others'.
        return self.link(logits.astype(np.float64))

    def lead(self, risks: np.ndarray) -> np.ndarray:
        return risks.argmax(1)

    def class_of(self, outcome: np.ndarray) -> np.ndarray:
        return outcome.argmax(1)

    def describe(self, outcome: str, parts: tuple[str, ...]) -> str:
        return f"{outcome} (one of {listing(parts)})"

    def classes(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        return parts


BINARY = Binary()
KINDS: dict[Kind, OutcomeKind] = {kind.name: kind for kind in (BINARY, MultiLabel(), MultiClass())}
