"""The head: from the summary, the memories and the static features to logits."""

from typing import Literal

import torch
from torch import Tensor, nn

Reads = Literal["both", "global", "local"]


class Head(nn.Module):
    """Equation 4, with an optional hidden layer.

    Its first layer is linear in the concatenation, and is kept in parts. The part for the local
    memories is a sum over sensors, which a scan can keep up to date as single sensors change.
    """

    def __init__(
        self, sensors: int, hidden: int, static: int, reads: Reads, width: int, outputs: int
    ) -> None:
        super().__init__()
        first = width or outputs
        summaries = 0 if reads == "local" else 1
        memories = 0 if reads == "global" else sensors
        embeddings = 1 if static else 0
        inputs = hidden * (summaries + memories + embeddings)

        def weight(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(*shape, first).uniform_(-(inputs**-0.5), inputs**-0.5))

        self.summary = weight(hidden) if reads != "local" else None
        self.local = weight(sensors, hidden) if reads != "global" else None
        self.embedding = nn.Sequential(nn.Linear(static, hidden), nn.ReLU()) if static else None
        self.static = weight(hidden) if static else None
        self.bias = weight()
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(width, outputs)) if width else nn.Identity()

    def read_memories(self, h: Tensor) -> Tensor | None:
        """Compute the first layer's part for the memories h [B, S, H], if the head reads them."""
        return None if self.local is None else h.flatten(1) @ self.local.flatten(0, 1)

    def forward(self, local: Tensor | None, c: Tensor, static: Tensor) -> Tensor:
        """Compute logits from the result of `read_memories`, the summary and static features."""
        total: Tensor = self.bias if local is None else self.bias + local
        if self.summary is not None:
            total = total + c @ self.summary
        if self.embedding is not None:
            total = total + self.embedding(static) @ self.static
        return self.rest(total)
