"""Running statistics of each sensor's scores, which the head reads beside its memory.

A count, a mean, a maximum and a minimum are what classical models live on, and a cell that must
keep the order cannot learn the last two. Here all four come from sums that fade with time, so a
long stay's first days do not weigh for ever. Like a memory, a sensor's sums change only when it is
measured. Every statistic but the count rises with each score that went into it.
"""

import torch
from torch import Tensor, nn

from .cell import WINDOW

SIZE = 16
"""The statistics of one sensor, with zeros up to a width that the kernels take."""
_FADING = 2 * WINDOW, WINDOW / 6
"""The Δ over which a sum fades to 1/e: for the course of the stay, and for its last hours."""
_SHARPNESS = 3.0
"""The maximum of scores v is taken softly, as the log of the mean of exp(k·v), over k."""
_TINY = 1e-20


class RunningStatistics(nn.Module):
    """Sums are [..., terms, fadings]. The terms are 1, then v, exp(k·v) and exp(−k·v) per score."""

    fading: Tensor

    def __init__(self, scores: int) -> None:
        """A reading has this many scores: one, or one for each side of its healthiest value."""
        super().__init__()
        self.scores = scores
        self.shape = 1 + 3 * scores, len(_FADING)
        self.register_buffer("fading", torch.tensor(_FADING), persistent=False)

    @property
    def of_scores(self) -> slice:
        """The statistics that depend on the values. The ones before them are counts."""
        return slice(len(_FADING), self.shape[0] * len(_FADING))

    def terms(self, x: Tensor) -> Tensor:
        """What a reading adds to the sums, from its features [..., F], which begin with scores."""
        scores = x[..., : self.scores]
        extremes = torch.cat([scores, -scores], -1).mul(_SHARPNESS).exp()
        return torch.cat([x[..., -1:], scores, extremes], -1).unsqueeze(-1)

    def kept(self, delta: Tensor) -> Tensor:
        """The share of the sums that is left after Δ [...]."""
        return (-delta[..., None, None] / self.fading).exp()

    def forward(self, sums: Tensor) -> Tensor:
        """[..., SIZE]: all zero for a sensor that has not been measured."""
        count, total, high, low = sums.split([1, *[self.scores] * 3], -2)
        weight = count.clamp(min=_TINY)
        statistics = [
            (count + 1).log() / 2,
            total / weight,
            (high.clamp(min=_TINY) / weight).log() / _SHARPNESS,
            (low.clamp(min=_TINY) / weight).log() / -_SHARPNESS,
        ]
        was_measured = count[..., 0].clamp(max=1.0)
        found = torch.cat([torch.cat(statistics, -2).flatten(-2), was_measured], -1)
        return nn.functional.pad(found, (0, SIZE - found.shape[-1]))
