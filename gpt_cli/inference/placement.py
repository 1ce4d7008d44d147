"""Chooses the device for a loaded model, and checks its results against the CPU's."""

import statistics
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from gpt_cli.device import (
    ALLOWED_SLOWDOWN,
    CPU,
    UnfitDevice,
    choose_device,
    cpu_as_fallback,
    device_of,
    explain_failure_of,
)
from gpt_cli.inference.sampling.decoding_model import DecodingModel, is_small
from gpt_cli.inference.sampling.sampler import decode_one_token, prefill
from gpt_cli.kernels.install import copy_on, fast_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT

TOLERANCE = 0.02  # the allowed error, relative to the norm of the CPU's logits
CHECKED_LENGTH = 256
DISTINCT_IDS = 8  # With so few different ids, the random windows repeat themselves, like real text.
WARM_UP_CHARACTERS, TIMED_CHARACTERS = 3, 9


def move_to_device(model: GPT, name: str) -> GPT:
    """Takes a model on the CPU, and returns it on the device `name`, such as "cuda" or "auto"."""
    if name == "auto" and is_small(model):
        return model
    with cpu_as_fallback(name):
        device = choose_device(name)
        if device != CPU:
            return _checked_copy(model, device, must_be_faster=name == "auto")
    return model


def _checked_copy(model: GPT, device: torch.device, must_be_faster: bool) -> GPT:
    """Returns a copy of the model on `device`. Raises `UnfitDevice` if it is wrong or too slow."""
    expected = _logits(model)
    with explain_failure_of(device):
        moved = copy_on(model, device)
        found = _logits(moved)
    agrees = (found - expected).norm() <= TOLERANCE * expected.norm()
    if not agrees and expected.isfinite().all():
        raise UnfitDevice(
            f"The device {device} computes this model wrongly: its logits differ from the CPU's."
        )

    if must_be_faster:
        with explain_failure_of(device):
            seconds = _seconds_per_character(moved)
        cpu_seconds = _seconds_per_character(model)
        if seconds > ALLOWED_SLOWDOWN * cpu_seconds:
            raise UnfitDevice(
                f"Sampling a character takes {1000 * seconds:,.1f} ms on {device} and "
                f"{1000 * cpu_seconds:,.1f} ms on the CPU."
            )
    return moved


@torch.inference_mode()
def _logits(model: GPT) -> Tensor:
    """Returns the logits of two fixed windows, on the CPU."""
    shape = 2, min(CHECKED_LENGTH, model.config.block_size)
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(min(DISTINCT_IDS, model.vocab_size), shape, generator=generator)
    return fast_copy(model)(ids.to(device_of(model))).cpu().double()


def _seconds_per_character(model: GPT) -> float:
    """Returns the median time to decode one character at a batch size of 1.

    The KV cache grows during the measurement, so the time includes the cost to a backend that
    compiles attention again for each length.
    """
    decoding_model, cache = DecodingModel.of(model), Cache(model.config.block_size)
    forward = decode_one_token if decoding_model.uses_cache else prefill
    times = []
    for _ in range(WARM_UP_CHARACTERS + TIMED_CHARACTERS):
        if cache.length == cache.capacity:
            cache.length = 0
        started = perf_counter()
        # This waits for the device, because it returns the logits on the CPU.
        forward(decoding_model, np.zeros((1, 1), np.int64), cache)
        times.append(perf_counter() - started)
    return statistics.median(times[WARM_UP_CHARACTERS:])
