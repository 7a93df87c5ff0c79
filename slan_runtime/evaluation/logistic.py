"""The logistic function, as the simulator imports it."""

from ..outcomes.logistic import sigmoid

__all__ = ["sigmoid"]
