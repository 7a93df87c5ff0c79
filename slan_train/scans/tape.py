"""What a fused scan keeps between its two passes, and what a device must provide to run one."""

from typing import NamedTuple, Protocol

from torch import Tensor

from ..model.cell import Aggregation
from .packing import Groups, Packed


class Tape(NamedTuple):
    """The intermediate values of a forward pass over N readings in T steps."""

    decay: Tensor
    """[N, 3H] γ1, γ2 and γ3. They come as logits, and a device may keep them so or squash them."""
    u: Tensor
    """[N, H + F] the gates' input: γ1 ⊙ h, then x."""
    gates: Tensor
    """[N, 4H] f, i, o and g, as logits or squashed."""
    c_m: Tensor
    """[N, H] each reading's proposal for the summary."""
    share: Tensor
    """[N] what the device needs to know each reading's weight in its step's summary."""
    h: Tensor
    """[1 + N, H] zeros, then the memory after each reading."""
    c: Tensor
    """[1 + T, H] zeros, then the summary after each step."""


class Gradients(NamedTuple):
    """The results of a backward pass."""

    decay: Tensor
    """[N, 3H] with respect to the logits of γ1, γ2 and γ3."""
    gates: Tensor
    """[N, 4H] with respect to the logits of f, i, o and g."""
    attention: Tensor
    """[H] meaningful only if attention is the aggregation."""


class Kernels(Protocol):
    """The four operations of a device. Everything is float32."""

    def product(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """Multiply each row of x [N, K] by its sensor's matrix in weight [S, K, O]."""

    def outer(self, x: Tensor, y: Tensor, groups: Groups) -> Tensor:
        """Compute xᵀ y [S, K, O] over each sensor's rows of x [N, K] and y [N, O]."""

    def forward(
        self,
        batch: Packed,
        weight: Tensor,
        attention: Tensor,
        aggregation: Aggregation,
        x: Tensor,
        tape: Tape,
    ) -> None:
        """Fill the tape from its `decay`. `attention` is zero unless that is the aggregation."""

    def backward(
        self,
        batch: Packed,
        weight: Tensor,
        attention: Tensor,
        aggregation: Aggregation,
        dh: Tensor,
        dc: Tensor,
        tape: Tape,
    ) -> Gradients:
        """Propagate the gradients of the memories and summaries back through the recurrence.


        `dh` and `dc` are shaped like the tape's `h` and `c`. They and the tape may be overwritten.
        """
