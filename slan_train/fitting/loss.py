"""What training minimises: the outcome's loss, the auxiliary targets' and the twins'."""

import functools

from torch import Tensor, nn
from torch.nn import functional

from ..model.predictor import Network, Predictor
from ..scans.packing import Packed
from ..scans.scan import learned_logits, scan_for, with_acuity


class Loss(nn.Module):
    """One batch's loss. Its only parameters are one member's, as DistributedDataParallel needs."""

    def __init__(self, model: Predictor, network: Network, dropout_masks: Tensor) -> None:
        super().__init__()
        self.network = network
        self.scan = scan_for(model.device)
        self._dropout_masks = dropout_masks
        # As an attribute, the model would bring every member's parameters with it.
        self._learned_logits = functools.partial(learned_logits, model, network)
        self._with_acuity = functools.partial(with_acuity, model)
        self._outputs = model.width
        self._outcome_kind = model.outcome_kind

    def forward(
        self,
        target: Tensor,
        weight: Tensor,
        noise: Tensor | None = None,
        masks: Tensor | None = None,
        twins: Tensor | None = None,
        margin: Tensor | None = None,
        twin_weight: Tensor | None = None,
        **fields: Tensor,
    ) -> Tensor:
        """Compute the loss of one of the batches that `Epochs.draw` yields."""
        batch = Packed(**fields)
        keep = None if masks is None else functools.partial(self._dropout, masks)
        learned = self._learned_logits(batch, self.scan, noise, keep)
        logits = self._with_acuity(learned, batch)
        loss = self._outcome_kind.loss_with_auxiliary(
            functional, self._outputs, logits, target, weight
        )
        if twins is None or margin is None or twin_weight is None:
            return loss
        # Without the acuity, or the network would learn that it may fall as far as that rises.
        better, worse = learned.index_select(0, twins)[:, : self._outputs].chunk(2)
        return loss + (twin_weight * (margin[:, None] + better - worse).relu()).sum()

    def _dropout(self, masks: Tensor, rows: Tensor) -> Tensor:
        return self._dropout_masks.index_select(0, masks.index_select(0, rows % len(masks)))
