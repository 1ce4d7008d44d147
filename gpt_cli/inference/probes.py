"""Questions that an edit to the model raises, answered by trying its trained weights."""

import torch
from torch import Tensor

from gpt_cli.device import device_of
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT

LENGTH = 32
CACHE_LENGTH = 12  # shorter, because every request for samples waits for it
TOLERANCE = 1e-4  # of the largest logit; rounding in fp32 stays well below it


@torch.inference_mode()
def sees_the_future(model: GPT) -> bool:
    """Whether changing the end of a window changes any logit before it."""
    ids = _window(model, LENGTH)
    length = ids.size(1)
    positions = torch.arange(length, device=ids.device)
    cuts = torch.tensor([length, 1, length // 2 | 1, length - 1], device=ids.device)
    kept = positions < cuts[:, None]  # the first row is the window itself
    logits = fast_copy(model)(torch.where(kept, ids, (ids + 1) % model.vocab_size))
    return not _agree(logits[kept], logits[:1].expand_as(logits)[kept])


@torch.inference_mode()
def cache_works(model: GPT) -> bool:
    """Whether a position decoded by itself gets the logits of the full pass. In eval mode."""
    ids = _window(model, CACHE_LENGTH)
    cache = Cache(ids.size(1))
    try:
        if ids.size(1) > 1:
            model(ids[:, :-1], cache, last=1)
        return _agree(model(ids[:, -1:], cache), model(ids, last=1))
    except (RuntimeError, ValueError, IndexError, TypeError):  # a layer that needs whole windows
        return False


@torch.inference_mode()
def runs_at_all(model: GPT) -> bool:
    """A layer may hold on to its own precision, and fail in another."""
    try:
        model(_window(model, 1))
    except RuntimeError:
        return False
    return True


def _window(model: GPT, length: int) -> Tensor:
    size = 1, min(length, model.config.block_size)
    ids = torch.randint(model.vocab_size, size, generator=torch.Generator().manual_seed(0))
    ids[:, size[1] // 2 :] = ids[:, : size[1] - size[1] // 2].clone()  # real text repeats itself
    return ids.to(device_of(model))


def _agree(found: Tensor, expected: Tensor) -> bool:
    return not (found - expected).abs().max() > TOLERANCE * expected.abs().max()
