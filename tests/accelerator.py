"""Imitates an accelerator on the CPU. A test can make it slow, wrong or failing."""

from dataclasses import dataclass

import torch

from gpt_cli.device import CPU
from gpt_cli.inference import placement
from gpt_cli.model.gpt import GPT
from gpt_cli.planning import device_trial
from gpt_cli.sweeping import worker

# It is unequal to CPU, so the program takes it for an accelerator, and yet it computes numbers.
ACCELERATOR = torch.device("cpu", 1)


def small_model(config, characters):
    """Stands in for the model by which a budget measures speed, to keep the tests quick."""
    return GPT(config.model_copy(update={"n_embd": 8, "n_layer": 0}), characters)


@dataclass
class Accelerator:
    """Changes how models behave once they are moved to ACCELERATOR, and keeps a pretended clock."""

    fault: str | None = None
    slowdown: float = 0.1  # its time over the CPU's
    seconds: float = 0.0
    most_on_cpu: int = 0  # characters in one forward pass

    def install(self, monkeypatch):
        def to(model, device):
            model.is_accelerated = device == ACCELERATOR
            return model

        def choose_device(name, local_rank=None):
            return CPU if name == "cpu" else ACCELERATOR

        plain_forward = GPT.forward

        def forward(model, ids, *arguments, **options):
            logits = plain_forward(model, ids, *arguments, **options)
            if model.is_accelerated:
                self.seconds += self.slowdown * ids.numel()
                return self.spoil(logits)
            self.seconds += ids.numel()
            self.most_on_cpu = max(self.most_on_cpu, ids.numel())
            return logits

        monkeypatch.setattr(GPT, "is_accelerated", False, raising=False)
        monkeypatch.setattr(GPT, "to", to)
        monkeypatch.setattr(GPT, "forward", forward)
        for module in (device_trial, placement, worker):
            monkeypatch.setattr(module, "choose_device", choose_device)
        monkeypatch.setattr(device_trial, "GPT", small_model)
        for module in (device_trial, placement):
            monkeypatch.setattr(module, "perf_counter", lambda: self.seconds)
        return self

    def spoil(self, logits):
        if self.fault == "raises":
            raise NotImplementedError("The operator is not implemented.\nMore about that.")
        if self.fault == "out of memory":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        if self.fault == "wrong gradients" and logits.requires_grad:
            logits.register_hook(lambda gradient: 2 * gradient)
        if self.fault == "not finite":
            return logits * torch.nan
        return logits.flip(-1) if self.fault == "wrong" else logits
