"""What a fused scan keeps between its two passes, and what a device must provide to run one."""

from typing import NamedTuple, Protocol

from torch import Tensor

from ..model.cell import Aggregation
from .packing import Groups, Packed


class Tape(NamedTuple):
    decay: Tensor
    """[N, 3H] γ1, γ2 and γ3. They come as logits, and a device may keep them so or squash them."""
    u: Tensor
    """[N, H + F] the gates' input: γ1 ⊙ h, then x."""
    gates: Tensor
    """[N, 4H] f, i, o and g, likewise."""
    c_m: Tensor
    """[N, H]"""
    share: Tensor
    """[N] what the device needs to know each reading's weight in its step's summary."""
    h: Tensor
    """[1 + N, H] zeros, then the memory after each reading."""
    c: Tensor
    """[1 + T, H] zeros, then the summary after each step."""


class Kernels(Protocol):
    """The four operations of a device. Everything is float32."""

    def product(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """[N, O]: each row of x [N, K] times its sensor's matrix in weight [S, K, O]."""

    def outer(self, x: Tensor, y: Tensor, groups: Groups) -> Tensor:
        """[S, K, O]: each sensor's rows of x [N, K], transposed, times its rows of y [N, O]."""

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
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the logits of `decay` and `gates`, and of `attention` if it is used.

        `dh` and `dc` are shaped like the tape's `h` and `c`. They and the tape may be overwritten.
        """
