"""The scan through the torch cell itself: padded and masked. It runs on any device."""

import torch
from torch import Tensor

from ..model.cell import SlanCell
from .packing import Groups, Packed


class MaskedScan:
    def memories(
        self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed
    ) -> tuple[Tensor, Tensor]:
        (stay, position, step), sensor = batch.places(), batch.sensor.long()
        shape = (int(position.max()) + 1, len(batch.stay_bounds) - 1, len(cell.gates))

        def padded(rows: Tensor) -> Tensor:
            return rows.new_zeros(*shape, *rows.shape[1:]).index_put(
                (position[step], stay[step], sensor), rows
            )

        h, c = x.new_zeros(*shape[1:], cell.hidden), x.new_zeros(shape[1], cell.hidden)
        states = []
        for inputs in zip(padded(x), padded(delta), padded(sensor >= 0), strict=True):
            h, c = cell(*inputs, h, c)
            states.append((h, c))
        all_h, all_c = map(torch.stack, zip(*states, strict=True))
        at = step[batch.visible]
        return all_h[position[at], stay[at], sensor[batch.visible]], all_c[
            position[batch.read], stay[batch.read]
        ]

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        parts = x[groups.rows].split(groups.bounds.diff().tolist())
        products = torch.cat([part @ matrix for part, matrix in zip(parts, weight, strict=True)])
        return products[groups.rows.argsort()]
