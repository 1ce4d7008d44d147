"""What fits a device: how much text goes through the model at once, and whether a run can fit."""

import torch

from gpt_cli.config.schema import Config
from gpt_cli.device import UnfitDevice, total_memory
from gpt_cli.errors import GptError
from gpt_cli.runs.checkpoint import Size

MAX_PARAMETERS = 2_000_000_000
LOWER = "Lower train.micro_batch_size, model.block_size, model.n_embd or model.n_layer."
CPU_STREAM = 2**19  # numbers in the residual stream of a pass that stays in a CPU's cache
CPU_LOGITS = 2**22


def pass_size(config: Config, vocab_size: int, device: torch.device) -> int:
    """Characters in one forward and backward pass. A step accumulates as many as it needs."""
    if config.train.micro_batch_size:
        return config.train.micro_batch_size * config.window
    if device.type != "cpu":
        return int(min(2**20, total_memory(device) / 2 / _bytes_per_character(config, vocab_size)))
    return min(CPU_STREAM // config.model.n_embd, CPU_LOGITS // vocab_size)


def check_memory(config: Config, size: Size, vocab_size: int, device: torch.device) -> None:
    if size.parameters > MAX_PARAMETERS:
        raise GptError(
            f"The model would have {size.parameters:,} parameters and the limit is "
            f"{MAX_PARAMETERS:,}: lower model.n_embd, model.n_layer or model.ngram_entries."
        )
    train = config.train
    # Weights, gradients and two moments; and for saving, two more copies of what is kept.
    weights = 4 * size.parameters
    state = 3 * (weights - 4 * size.table_parameters)
    window = config.window
    characters = min(max(pass_size(config, vocab_size, device), window), train.batch_size * window)
    needed = (3 if device.type == "cpu" else 2) * (weights + state)
    needed += characters * _bytes_per_character(config, vocab_size) // 2  # if all is in 16 bits
    if needed > total_memory(device):
        raise UnfitDevice(
            f"This run needs at least {needed / 2**30:,.1f} GB of memory, and {device} has "
            f"{total_memory(device) / 2**30:,.1f} GB. {LOWER}"
        )


def _bytes_per_character(config: Config, vocab_size: int) -> int:
    """Of activations kept for the backward pass, in fp32."""
    model = config.model
    block = (12 + 2 * model.ff_ratio) * model.n_embd + 2 * model.n_head * config.window
    return 4 * (model.n_layer * block + 3 * vocab_size)
