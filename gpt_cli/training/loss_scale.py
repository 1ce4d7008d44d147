"""Training needs loss scaling only in fp16, the 16-bit format of older GPUs."""

import torch
from torch import Tensor, nn


class LossScale:
    """Scales the loss up, or fp16 would round small gradients to 0. It never waits for a GPU."""

    GROWTH = 2 ** (1 / 1000)  # the scale's factor after each step without overflow

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.tensor(2.0**16, device=device)

    def remove_from(self, gradients: list[Tensor]) -> None:
        """Unscales the gradients in place. After an overflow, zeroes them and halves the scale."""
        for grad in gradients:
            grad /= self.scale
        # At a scale of 1 or less, the model itself has overflowed, so let that stop the run.
        overflow = ~nn.utils.get_total_norm(gradients).isfinite() & (self.scale > 1)
        for grad in gradients:
            grad.masked_fill_(overflow, 0)
        self.scale *= torch.where(overflow, 0.5, self.GROWTH)
