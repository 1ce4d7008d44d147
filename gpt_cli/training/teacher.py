"""In self-distillation, a model learns from its text and from an average of its own recent weights.

Over many epochs a model memorises its text. The averaged model, called the teacher, fits no single
batch so closely, and its predictions are softer targets than the one character that happened to
follow.
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from gpt_cli.config.schema import OptimConfig
from gpt_cli.data.batches import PADDING
from gpt_cli.kernels.install import fast_copy, plain_copy
from gpt_cli.model.gpt import GPT

# This softens the teacher's predictions, which are a little overconfident on the training text.
TEMPERATURE = 1.04


class Teacher:
    def __init__(self, student: GPT, optim: OptimConfig) -> None:
        self.student, self.optim = student, optim
        # `deepcopy` does not copy what is in its memo. So both models use the same n-gram table,
        # which hides the text being trained on (out_of_fold.py).
        shared = {id(buffer): buffer for buffer in student.buffers()}
        average = copy.deepcopy(plain_copy(student), memo=shared).requires_grad_(False)
        # A checkpoint stores the averaged weights under these names.
        self.state: dict[str, Tensor] = {f"{n}/average": w for n, w in average.named_parameters()}
        self._average = fast_copy(average)  # This shares those weights, so it sees every update.

    def loss_weight(self, step: int) -> float:
        """Returns the distillation loss's weight. It rises from 0, as the teacher learns."""
        return self.optim.distillation * min(step / (2 * self.optim.teacher_steps), 1)

    def distillation_loss(self, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        """Returns the distillation loss for the student's logits [B * T, V].

        This is their cross-entropy against the teacher's predictions, summed over all positions
        that are not padding.
        """
        with torch.no_grad():
            expected = (self._average(inputs).flatten(0, 1).float() / TEMPERATURE).softmax(-1)
        return (F.cross_entropy(logits, expected, reduction="none") * (targets != PADDING)).sum()

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Updates the teacher's weights, which are a moving average of the student's."""
        # The rate starts at 1, so that the random initial weights are soon forgotten.
        rate = max(1 / self.optim.teacher_steps, 4 / (step + 4))
        for average, weight in zip(self.state.values(), self.student.parameters(), strict=True):
            average.lerp_(weight, rate)
