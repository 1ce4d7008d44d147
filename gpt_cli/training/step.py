"""A training step goes forward and backward, clips the gradients and updates the weights.

A batch goes through the model in micro-batches that fit in memory, and their gradients add up.
Three extras can be skipped at first, and each has its own file: `ranks` for several processes
(distributed.py), `fold_counts` for the n-gram table (out_of_fold.py), and `teacher` (teacher.py).
"""

import hashlib
import math
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.device import autocast, device_of, seed_generators
from gpt_cli.kernels.install import install_kernels
from gpt_cli.model.gpt import GPT
from gpt_cli.terminal import notify
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.loss_scale import LossScale
from gpt_cli.training.memory import micro_batch_characters
from gpt_cli.training.optimizer import Optimizer
from gpt_cli.training.out_of_fold import OutOfFoldCounts
from gpt_cli.training.teacher import Teacher


class Trainer:
    """Holds a model and its optimiser, and takes the steps."""

    def __init__(
        self,
        model: GPT,
        config: Config,
        precision: str,
        ranks: Ranks,
        compiled: bool = False,
        fold_counts: OutOfFoldCounts | None = None,
        saved_state: dict[str, Tensor] | None = None,
    ) -> None:
        self.fold_counts = fold_counts
        self.model, self.config, self.precision, self.ranks = model, config, precision, ranks
        self.device = device_of(model)
        self.micro_batch_characters = micro_batch_characters(config, model.vocab_size, self.device)
        self.optimizer = Optimizer(model, config, precision)
        self.parameters = list(self.optimizer.names)
        self.loss_scale = LossScale(self.device) if precision == "fp16" else None
        self.unused_parameters: list[str] | None = None  # those with no gradient in the first step
        self.teacher = Teacher(model, config.optim) if config.optim.distillation else None
        self._optional_state = dict(self.teacher.state) if self.teacher else {}
        if self.loss_scale:
            self._optional_state["loss_scale"] = self.loss_scale.scale
        if saved_state is not None:
            self.optimizer.load_state(saved_state)
            # A checkpoint may lack these, because a resumed run can turn on fp16 or distillation.
            for name, tensor in self._optional_state.items():
                tensor.copy_(saved_state.get(name, tensor))
        install_kernels(model, compiled)

        # Only training calls the model through DDP or the compiler. All else uses `self.model`.
        self._wrapped: nn.Module = model
        if ranks.size > 1:
            # Each process leaves its own fold out of its n-gram table, which is a buffer.
            self._wrapped = DistributedDataParallel(model, broadcast_buffers=False)
        self._forward = self._compile() if compiled else self._wrapped

    def step(self, batch: Windows, step: int, lr_factor: float) -> Tensor:
        """Trains on a batch. Returns [loss, gradient norm], on the device.

        `lr_factor` is the schedule's share of the peak learning rates.
        """
        if not self.model.training:
            self.model.train()
        loss = self.compute_gradients(batch, step)
        if self.unused_parameters is None:
            self.unused_parameters = [
                name for p, name in self.optimizer.names.items() if p.grad is None
            ]

        if self.loss_scale:
            self.loss_scale.remove_from([p.grad for p in self.parameters if p.grad is not None])
        norm = nn.utils.clip_grad_norm_(self.parameters, self.config.optim.grad_clip or math.inf)
        self.optimizer.update(lr_factor)
        for parameter in self.parameters:
            parameter.grad = None
        if self.teacher:
            self.teacher.update(step)
        return torch.stack([loss, norm])

    def compute_gradients(self, batch: Windows, step: int) -> Tensor:
        """Adds the batch's gradients to each parameter's `grad`, and returns its mean loss."""
        seed_generators(self.device, derive_seed(self.config.train.seed, step, self.ranks.rank))
        scale = self.ranks.size / batch.characters  # DDP will average the ranks' gradients.
        our_share = self.ranks.share(batch)
        by_fold = self.fold_counts.by_fold(our_share) if self.fold_counts else [(None, our_share)]
        micro_batches = [
            (windows[indices], fold)
            for fold, windows in by_fold
            for indices in windows.micro_batches(self.micro_batch_characters)
        ]
        # The processes exchange their gradients only once, during the last micro-batch.
        with getattr(self._wrapped, "no_sync", nullcontext)():
            losses = [self._backward(part, fold, scale, step) for part, fold in micro_batches[:-1]]
        part, fold = micro_batches[-1]
        last_loss = self._backward(part, fold, scale, step)
        return sum(losses, start=last_loss)

    def model_for_evaluation(self) -> GPT:
        """Returns the model as a checkpoint holds it: without dropout, and with all its counts."""
        if self.fold_counts:
            self.fold_counts.leave_out(None)
        return self.model.eval()

    def close(self) -> None:
        """Drops the DDP wrapper, and with it the reference to the process group."""
        self._forward = self._wrapped = self.model

    @property
    def state(self) -> dict[str, Tensor]:
        """Returns all the tensors that resuming needs, apart from the model's weights."""
        return self.optimizer.state | self._optional_state

    def _backward(self, windows: Windows, fold: int | None, scale: float, step: int) -> Tensor:
        """Runs one micro-batch forward and backward, and returns its part of the batch's loss."""
        if self.fold_counts:
            self.fold_counts.leave_out(fold)
        inputs, targets = windows.tensors(self.device, self.config.window)
        with autocast(self.device, self.precision):
            with self.model.head.register_forward_hook(self._keep_head_logits):
                logits = self._forward(inputs).flatten(0, 1).float()
            targets = targets.flatten()
            total_loss = loss = F.cross_entropy(logits, targets, reduction="sum") * scale
            if self.teacher:
                distillation_loss = self.teacher.distillation_loss(inputs, logits, targets) * scale
                total_loss = loss.lerp(distillation_loss, self.teacher.loss_weight(step))
            # The output layer, or head, gets a loss of its own. Otherwise the blocks would rely on
            # the n-gram counts, and learn little of the language themselves.
            if self.model.lookups.tables and self.config.optim.head_loss:
                head_loss = F.cross_entropy(self._head_logits, targets, reduction="sum") * scale
                total_loss = total_loss + self.config.optim.head_loss * head_loss
        if self.loss_scale:
            total_loss = total_loss * self.loss_scale.scale
        total_loss.backward()
        return loss.detach()

    def _keep_head_logits(self, head: nn.Module, inputs: object, logits: Tensor) -> None:
        """Keeps the Transformer's own prediction, before the n-gram counts are mixed into it."""
        self._head_logits = logits.flatten(0, 1).float()

    def _compile(self) -> Callable[[Tensor], Tensor]:
        compiled = torch.compile(self._wrapped)

        def first_call(inputs: Tensor) -> Tensor:
            """Calls the compiled model, and falls back to the uncompiled one if that fails.

            A missing compiler shows only at the first call, and should slow the run, not end it.
            """
            try:
                logits, self._forward = compiled(inputs), compiled
            except RuntimeError as error:  # An error in the model itself is raised again below.
                reason = str(error).splitlines()[0]
                notify(f"The model could not be compiled, so it runs as it is: {reason}")
                logits, self._forward = self._wrapped(inputs), self._wrapped
            return logits

        return first_call


def derive_seed(*numbers: int) -> int:
    """Hashes the numbers into a 32-bit seed, because the CPU generator ignores any higher bits."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=4).digest())
