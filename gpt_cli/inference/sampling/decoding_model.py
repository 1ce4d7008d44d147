"""Prepares a model for decoding, where each forward pass is about a hundred tiny operations."""

from dataclasses import dataclass
from weakref import WeakSet

import torch

from gpt_cli.device import choose_precision, device_of
from gpt_cli.inference.probes import cache_works, forward_succeeds
from gpt_cli.kernels.install import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.terminal import notify
from gpt_cli.torch_internals import is_hooked

# With at least this many parameters in the blocks, reading the weights limits the decoding speed.
LARGE = 2_000_000
BULK = 64  # From this batch size on, arithmetic and reading the KV cache limit the decoding speed.

_warned_about: WeakSet[GPT] = WeakSet()  # The warning about a model's cache is printed only once.


@dataclass(frozen=True)
class DecodingModel:
    """Holds a fast copy of a model, with what the sampler needs to know about it."""

    module: GPT
    device: torch.device
    block_size: int
    uses_cache: bool  # This is false if an edit to the model has broken its KV cache.
    multiplications: int  # the approximate number for one character
    dtype: torch.dtype

    @classmethod
    def of(cls, model: GPT, batch_size: int = 1, exact: bool = False) -> "DecodingModel":
        """Copies a model. A large model or batch gets bf16 where that is faster, unless `exact`."""
        device, parameters = device_of(model), _block_parameters(model)
        module = fast_copy(model, for_decoding=parameters < LARGE)
        uses_cache = cache_works(module)
        if not uses_cache and model not in _warned_about:
            _warned_about.add(model)
            notify(
                "A layer of this model looks at earlier positions without using the cache, so "
                "sampling goes without one: the text is right, but comes more slowly."
            )
        dtype = torch.float32
        is_heavy = parameters >= LARGE or batch_size >= BULK
        wants_bf16 = is_heavy and not exact and choose_precision("auto", device) == "bf16"
        if wants_bf16 and not any(map(is_hooked, model.modules())):
            in_bf16 = fast_copy(model, torch.bfloat16)
            if forward_succeeds(in_bf16):
                module, dtype = in_bf16, torch.bfloat16
        multiplications = parameters + model.vocab_size * model.config.n_embd
        return cls(module, device, model.config.block_size, uses_cache, multiplications, dtype)

    def bytes_per_sample(self, prompt_length: int, length: int) -> int:
        """Estimates the memory that each sample of a batch takes while it is generated."""
        config = self.module.config
        positions = min(self.block_size, prompt_length + length)
        if self.uses_cache:
            # The longest prefill is that of the prompt, or the restart of a full window.
            longest_prefill = max(min(prompt_length, positions), positions // 4)
            numbers = config.n_embd * (3 * config.n_layer * positions + 16 * longest_prefill)
        else:
            numbers = 16 * config.n_embd * positions
        numbers += 8 * self.module.vocab_size + length  # for the logits and the text
        return numbers * self.dtype.itemsize


def is_small(model: GPT) -> bool:
    """Returns whether one position is so little work that a GPU would mostly wait for Python."""
    return _block_parameters(model) < LARGE


def _block_parameters(model: GPT) -> int:
    return sum(weight.numel() for weight in model.blocks.parameters())
