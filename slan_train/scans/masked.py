"""The scan through the torch cell itself: padded and masked. It runs on any device."""

import torch
from torch import Tensor

from ..model.cell import SlanCell
from .packing import Groups, Packed


class MaskedScan:
    """The `Scan` that pads the stays and steps the torch cell over all sensors."""

    def memories(
        self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed
    ) -> tuple[Tensor, Tensor]:
        """Compute h [V, H] of the visible rows and c [Q, H] of the read steps."""
        stay, position, step = batch.places()
        sensor = batch.sensor.long()
        longest = int(position.max()) + 1
        stays = len(batch.stay_bounds) - 1
        sensors = len(cell.gates)

        def padded(rows: Tensor) -> Tensor:
            grid = rows.new_zeros(longest, stays, sensors, *rows.shape[1:])
            return grid.index_put((position[step], stay[step], sensor), rows)

        h = x.new_zeros(stays, sensors, cell.hidden)
        c = x.new_zeros(stays, cell.hidden)
        all_h = []
        all_c = []
        for inputs in zip(padded(x), padded(delta), padded(sensor >= 0), strict=True):
            h, c = cell(*inputs, h, c)
            all_h.append(h)
            all_c.append(c)
        at = step[batch.visible]
        visible_h = torch.stack(all_h)[position[at], stay[at], sensor[batch.visible]]
        read_c = torch.stack(all_c)[position[batch.read], stay[batch.read]]
        return visible_h, read_c

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """Multiply each row of x [N, K] by its sensor's matrix in weight [S, K, O]."""
        parts = x[groups.rows].split(groups.bounds.diff().tolist())
        products = torch.cat([part @ matrix for part, matrix in zip(parts, weight, strict=True)])
        return products[groups.rows.argsort()]
