"""Self-distillation: a model also learns from an average of its own recent weights.

Over many passes a model comes to know its text by heart. The average knows no one batch so well,
and its predictions are gentler targets than the one character that happened to follow.
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from gpt_cli.config.schema import OptimConfig
from gpt_cli.data.batches import PADDING
from gpt_cli.kernels.inference_copy import fast_copy, plain_copy
from gpt_cli.model.gpt import GPT

TEMPERATURE = 1.04  # of the teacher, who is still a little too sure of a text that it has read


class Teacher:
    def __init__(self, student: GPT, optim: OptimConfig) -> None:
        self.student, self.optim = student, optim
        # The teacher shares the n-gram table, so that the same fold is left out for both.
        shared = {id(buffer): buffer for buffer in student.buffers()}
        average = copy.deepcopy(plain_copy(student), shared).requires_grad_(False)
        self.state: dict[str, Tensor] = {f"{n}/average": w for n, w in average.named_parameters()}
        self._average = fast_copy(average)

    def share(self, step: int) -> float:
        """Of the loss. At first the teacher has nothing to teach."""
        return self.optim.distillation * min(step / (2 * self.optim.teacher_steps), 1)

    def disagreement(self, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        """The summed cross-entropy from its predictions to the student's logits [B * T, V]."""
        with torch.no_grad():
            expected = (self._average(inputs).flatten(0, 1).float() / TEMPERATURE).softmax(-1)
        return (F.cross_entropy(logits, expected, reduction="none") * (targets != PADDING)).sum()

    @torch.no_grad()
    def follow(self, step: int) -> None:
        rate = max(1 / self.optim.teacher_steps, 4 / (step + 4))
        for average, weight in zip(self.state.values(), self.student.parameters(), strict=True):
            average.lerp_(weight, rate)
