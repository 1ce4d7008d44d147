"""Checks for faults that an edit to the model's code can cause, by running the trained model."""

import torch
from torch import Tensor

from gpt_cli.device import device_of
from gpt_cli.kernels.install import fast_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT

FUTURE_CHECK_LENGTH = 32
CACHE_CHECK_LENGTH = 12  # This is shorter, because every sampling request waits for the check.
TOLERANCE = 1e-4  # This is relative to the largest logit. Rounding in fp32 stays well below it.


@torch.inference_mode()
def sees_the_future(model: GPT) -> bool:
    """Returns whether changing the end of a window changes the logits at any earlier position."""
    ids = _random_window(model, FUTURE_CHECK_LENGTH)
    length = ids.size(1)
    positions = torch.arange(length, device=ids.device)
    # Each row keeps this many ids of the window, and changes the rest. The first row keeps all.
    kept_counts = torch.tensor([length, 1, length // 2 | 1, length - 1], device=ids.device)
    kept = positions < kept_counts[:, None]  # [4, T]
    logits = fast_copy(model)(torch.where(kept, ids, (ids + 1) % model.vocab_size))
    return not _agree(logits[kept], logits[:1].expand_as(logits)[kept])


@torch.inference_mode()
def cache_works(model: GPT) -> bool:
    """Returns whether decoding with the KV cache gives the same logits as a full forward pass.

    The model must be in eval mode.
    """
    ids = _random_window(model, CACHE_CHECK_LENGTH)
    cache = Cache(ids.size(1))
    try:
        if ids.size(1) > 1:
            model(ids[:, :-1], cache, last=1)
        return _agree(model(ids[:, -1:], cache), model(ids, last=1))
    # A layer that needs the whole window may fail on a single position.
    except (RuntimeError, ValueError, IndexError, TypeError):
        return False


@torch.inference_mode()
def forward_succeeds(model: GPT) -> bool:
    """Returns whether a forward pass runs without an error.

    A layer may insist on its own precision, and so fail when the model is cast to another.
    """
    try:
        model(_random_window(model, 1))
    except RuntimeError:
        return False
    return True


def _random_window(model: GPT, length: int) -> Tensor:
    """Returns a fixed window of random ids [1, T] whose second half repeats its first."""
    T = min(length, model.config.block_size)
    ids = torch.randint(model.vocab_size, (1, T), generator=torch.Generator().manual_seed(0))
    ids[:, T // 2 :] = ids[:, : T - T // 2].clone()  # Real text repeats itself.
    return ids.to(device_of(model))


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Returns whether two tensors of logits are equal within `TOLERANCE`."""
    return not (found - expected).abs().max() > TOLERANCE * expected.abs().max()
