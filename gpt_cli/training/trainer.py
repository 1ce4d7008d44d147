"""One optimiser step: forward, backward, clip, update."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.device import autocast, seed_generators
from gpt_cli.errors import GptError
from gpt_cli.model.gpt import GPT
from gpt_cli.terminal import notify
from gpt_cli.training.optimizer import Optimizer, dense_values, gradient
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.sizing import pass_size


class Trainer:
    def __init__(
        self, model: GPT, config: Config, precision: str, ranks: Ranks, compiled: bool = False
    ) -> None:
        self.model, self.config, self.precision, self.ranks = model, config, precision, ranks
        self.device = model.device
        self.parameters = list(model.parameters())
        self.pass_size = pass_size(config, model.vocab_size, self.device)
        muon_dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self.optimizer = Optimizer(model, config.optim, muon_dtype)
        self.loss_scale = LossScale(self.device) if precision == "fp16" else None
        if model.embedding.ngrams is not None:  # NCCL and the compiler want dense gradients
            model.embedding.ngrams.sparse = self.device.type == "cpu" and not compiled

        # Only `step` calls the wrapped model. Everything else sees the plain one.
        self._wrapped: nn.Module = model
        self._no_sync = nullcontext
        if ranks.size > 1:
            self._wrapped = DistributedDataParallel(model)
            self._no_sync = self._wrapped.no_sync  # type: ignore[assignment]
        self._forward = self._compile() if compiled else self._wrapped

    def step(self, batch: Windows, step: int, factor: float) -> Tensor:
        """Trains on a batch. Returns [loss, gradient norm], without waiting for the device."""
        seed_generators(self.device, derive_seed(self.config.train.seed, step, self.ranks.rank))
        ours = batch[self.ranks.rank :: self.ranks.size]
        share = self.ranks.size / batch.characters  # the ranks' gradients will be averaged

        *earlier, final = ours.groups(self.pass_size)
        with self._no_sync():
            losses = [self._backward(ours[group], share) for group in earlier]
        loss = sum(losses, self._backward(ours[final], share))

        norm = self._clip()
        self.optimizer.update(step, factor)
        for parameter in self.parameters:
            parameter.grad = None
        return torch.stack([loss, norm])

    def weights_are_finite(self) -> bool:
        return bool(torch.stack([p.detach().sum() for p in self.parameters]).isfinite().all())

    @property
    def state(self) -> dict[str, Tensor]:
        """All that resuming needs besides the weights."""
        return self.optimizer.state | (self.loss_scale.state if self.loss_scale else {})

    def load_state(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.optimizer.state.items():
            if name not in saved or saved[name].shape != tensor.shape:
                raise GptError("The last checkpoint has no optimiser state to resume from.")
        for name, tensor in self.state.items():
            tensor.copy_(saved.get(name, tensor))

    def _compile(self) -> Callable[[Tensor], Tensor]:
        compiled = torch.compile(self._wrapped)

        def first_call(inputs: Tensor) -> Tensor:
            """A missing compiler shows only now, and should cost speed, not the run."""
            try:
                logits, self._forward = compiled(inputs), compiled
            except torch._dynamo.exc.TorchDynamoException as error:
                notify(f"Could not compile, so going on without: {str(error).splitlines()[0]}")
                logits, self._forward = self._wrapped(inputs), self._wrapped
            return logits

        return first_call

    def _backward(self, windows: Windows, share: float) -> Tensor:
        inputs, targets = windows.tensors(self.device, self.config.window)
        with autocast(self.device, self.precision):
            logits = self._forward(inputs)
        total = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")
        loss = total * share
        (loss * self.loss_scale.scale if self.loss_scale else loss).backward()
        return loss.detach()

    def _clip(self) -> Tensor:
        gradients = [dense_values(gradient(parameter)) for parameter in self.parameters]
        if self.loss_scale:
            self.loss_scale.remove_from(gradients)
        norm = nn.utils.get_total_norm(gradients, foreach=self.device.type != "mps")
        limit = self.config.optim.grad_clip
        if limit and (not norm.is_cpu or norm > limit):  # asking a GPU would mean waiting for it
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
        return norm


class LossScale:
    """Keeps fp16 gradients from underflowing. Unlike GradScaler, it never waits for the device."""

    GROWTH = 2 ** (1 / 1000)  # in a step without overflow

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.tensor(2.0**16, device=device)
        self.state = {"loss_scale": self.scale}

    def remove_from(self, gradients: list[Tensor]) -> None:
        """After an overflow, the gradients become zero and the scale halves."""
        torch._foreach_mul_(gradients, 1 / self.scale)
        # Below a scale of 1, an overflow is the model's own, and is let through to stop the run.
        overflow = ~nn.utils.get_total_norm(gradients).isfinite() & (self.scale > 1)
        for grad in gradients:
            grad.masked_fill_(overflow, 0)
        self.scale *= torch.where(overflow, 0.5, self.GROWTH)


def derive_seed(*numbers: int) -> int:
    """A hash, because the CPU generator keeps only the low 32 bits of a seed."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=4).digest())
