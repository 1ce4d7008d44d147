"""Estimates how large a micro-batch can be, and whether a run fits in its device's memory."""

import torch

from gpt_cli.config.schema import Config
from gpt_cli.device import UnfitDevice, total_memory
from gpt_cli.errors import GptError
from gpt_cli.model.gpt import GPT
from gpt_cli.runs.weights import size_of

MAX_PARAMETERS = 2_000_000_000
MEMORY_ADVICE = "Lower train.micro_batch_size, model.block_size, model.n_embd or model.n_layer."
# A micro-batch stays in a CPU's cache if these tensors have at most this many numbers.
MAX_CPU_ACTIVATIONS = 2**19  # [B, T, n_embd]
MAX_CPU_LOGITS = 2**22  # [B, T, vocab_size]


def micro_batch_characters(config: Config, vocab_size: int, device: torch.device) -> int:
    """Returns the number of characters in a micro-batch, which is one forward and backward pass.

    A step accumulates gradients over as many micro-batches as its batch needs.
    """
    if config.train.micro_batch_size:
        return config.train.micro_batch_size * config.window
    if device.type != "cpu":
        return int(min(2**20, total_memory(device) / 2 / _bytes_per_character(config, vocab_size)))
    return min(MAX_CPU_ACTIVATIONS // config.model.n_embd, MAX_CPU_LOGITS // vocab_size)


def check_memory(config: Config, model: GPT, device: torch.device) -> None:
    """Refuses a model that is over the limit, or whose run plainly cannot fit the device."""
    size, vocab_size = size_of(model), model.vocab_size
    if size.parameters > MAX_PARAMETERS:
        raise GptError(
            f"The model would have {size.parameters:,} parameters and the limit is "
            f"{MAX_PARAMETERS:,}: lower model.n_embd, model.n_layer or model.ngram_entries."
        )
    # A weight takes 4 bytes. Each one outside the n-gram table also has a gradient and the
    # optimiser's two running averages.
    weight_bytes = 4 * size.parameters
    state_bytes = 3 * 4 * (size.parameters - size.table_parameters)
    characters = max(micro_batch_characters(config, vocab_size, device), config.window)
    characters = min(characters, config.train.batch_size * config.window)
    copies = 3 if device.type == "cpu" else 2  # Saving a checkpoint makes copies of what is saved.
    needed = copies * (weight_bytes + state_bytes)
    # Halving gives a lower bound, which assumes that all activations are in 16 bits.
    needed += characters * _bytes_per_character(config, vocab_size) // 2
    if needed > total_memory(device):
        raise UnfitDevice(
            f"This run needs at least {needed / 2**30:,.1f} GB of memory, and {device} has "
            f"{total_memory(device) / 2**30:,.1f} GB. {MEMORY_ADVICE}"
        )


def _bytes_per_character(config: Config, vocab_size: int) -> int:
    """Estimates the bytes of fp32 activations that one character keeps for the backward pass."""
    model = config.model
    block = (12 + 2 * model.ff_ratio) * model.n_embd + 2 * model.n_head * config.window
    return 4 * (model.n_layer * block + 3 * vocab_size)
