"""Trial steps measure a device's speed, and check an accelerator before a run relies on it.

A GPU can lack an operation, compute one wrongly without any error, or be slower than the CPU on a
small model. Each of these raises `UnfitDevice` here. The trial works on copies of the model.
"""

import copy
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.data.folds import LONGEST_SEGMENT
from gpt_cli.data.split import Split
from gpt_cli.device import (
    ALLOWED_SLOWDOWN,
    CPU,
    UnfitDevice,
    choose_device,
    choose_precision,
    cpu_as_fallback,
    explain_failure_of,
)
from gpt_cli.model.gpt import GPT
from gpt_cli.planning import recipe
from gpt_cli.training.counting import entries_for
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.memory import MEMORY_ADVICE
from gpt_cli.training.step import Trainer

SMALL_BATCH = 512  # characters, few enough for the CPU to process even with a large model
NEARLY_ZERO, RANDOM_WEIGHT_STD = 1e-6, 0.05

# The tolerances are relative to the CPU's result. docs/devices.md explains their values.
LOSS_TOLERANCE = 0.02
GRADIENT_TOLERANCE = 0.2  # for each parameter by itself, so that a small layer's fault shows too
SMALLEST_LOSS = 1.0  # A smaller loss gets the tolerance of a loss of this size.
# A tiny gradient may be mostly rounding error. So each gets at least the tolerance of one whose
# size is this share of the median gradient's.
SMALLEST_GRADIENT = 0.03

TIMED_CALLS, TIMED_SECONDS = 5, 0.25  # A measurement ends when it reaches either.


@dataclass(frozen=True)
class Results:
    """Holds the loss and the gradients that one device computed for a batch."""

    loss: float
    gradients: dict[str, Tensor]  # by the parameter's name, on the CPU


def choose_common_device(name: str, ranks: Ranks, quiet: bool = False) -> torch.device:
    """Returns this process's device. Either all processes get an accelerator, or none does."""
    with cpu_as_fallback(name, quiet=quiet or not ranks.is_leader):
        device = ranks.on_each(lambda: choose_device(name, ranks.local_rank))
        (accelerators,) = ranks.sum(device != CPU)
        if 0 < accelerators < ranks.size:
            raise UnfitDevice(f"Only {accelerators:.0f} of {ranks.size} processes have a GPU.")
        return device
    return CPU


def measure_speed(device: torch.device, precision: str) -> float:
    """Times a few steps of a standard model. Returns the work per second, as in `recipe.cost`."""
    if device == CPU:
        return _speed(CPU, precision)
    try:
        with explain_failure_of(device, MEMORY_ADVICE):
            return _speed(device, precision)
    except UnfitDevice:
        _speed(CPU, "fp32")  # If this fails too, the fault is in the model's code.
        raise


def _speed(device: torch.device, precision: str) -> float:
    config = validate({"data.path": "", "model.block_size": 256, "model.n_head": 2})
    batch_size = 8 if device.type == "cpu" else 24  # Real runs get batches of about this size.
    text = Split(np.random.default_rng(0).integers(64, size=batch_size * 256 + 1))
    batch = Windows.covering(text, 256)
    trainer = Trainer(GPT(config.model, "x" * 64).to(device), config, precision, Ranks())
    # Every run with a time budget waits for this measurement, so it is kept short.
    seconds = _best_time(partial(trainer.step, batch, 0, 1.0), device, calls=3)
    return batch.characters * recipe.cost(config.settings(), 64) / seconds


def check_device(device: torch.device, model: GPT, config: Config, batch: Windows) -> None:
    """Checks that the device agrees with the CPU and, if `auto` chose it, that it is no slower."""
    if config.model.has_counts:  # An empty n-gram table would hide a fault in looking it up.
        table = model.lookups.table("text")
        table.entries.copy_(
            entries_for([batch.cut(LONGEST_SEGMENT)], model.lookups.contexts, table)
        )
    small_batch = batch.thinned(SMALL_BATCH)
    # The CPU goes first, so that a fault in the model's code is not blamed on the device.
    expected = compute_results(CPU, model, config, small_batch)
    with explain_failure_of(device, MEMORY_ADVICE):
        found = compute_results(device, model, config, small_batch)
    difference = describe_difference(found, expected)
    if difference:
        raise UnfitDevice(f"The device {device} computes this model wrongly: {difference}.")
    del expected, found  # Each is as large as the model.

    if config.train.device == "auto":
        precision = config.train.precision
        with explain_failure_of(device, MEMORY_ADVICE):
            seconds = _step_seconds(_trial_trainer(device, model, config, precision), batch)
        cpu_trainer = _trial_trainer(CPU, model, config, precision)
        cpu_seconds = _step_seconds_within(seconds, cpu_trainer, batch)
        if seconds > ALLOWED_SLOWDOWN * cpu_seconds:
            raise UnfitDevice(
                f"A step of this model takes {1000 * seconds:,.0f} ms on {device} and "
                f"{1000 * cpu_seconds:,.0f} ms on the CPU."
            )


def compute_results(device: torch.device, model: GPT, config: Config, batch: Windows) -> Results:
    """Computes the loss and gradients in fp32 and without dropout, so that devices can agree."""
    trainer = _trial_trainer(device, model, config, "fp32")
    trainer.model.eval()
    loss = trainer.compute_gradients(batch, step=0)
    gradients = {
        name: torch.zeros(weight.shape) if weight.grad is None else weight.grad.cpu()
        for name, weight in trainer.model.named_parameters()
    }
    return Results(loss.item(), gradients)


def describe_difference(found: Results, expected: Results) -> str | None:
    """Says where a device's results differ from the CPU's by far more than rounding, if they do."""
    sizes = {name: _l1_norm(gradient) for name, gradient in expected.gradients.items()}
    if not math.isfinite(expected.loss + sum(sizes.values())):
        return None  # The model diverges on the CPU too, and the run will say so.

    # A comparison with NaN is false, so these tests ask for agreement and not for a difference.
    if not abs(found.loss - expected.loss) <= LOSS_TOLERANCE * max(expected.loss, SMALLEST_LOSS):
        return f"its loss is {found.loss:.3f} and the CPU's is {expected.loss:.3f}"
    smallest = SMALLEST_GRADIENT * statistics.median(sizes.values())
    for name, gradient in expected.gradients.items():
        error = _l1_norm(found.gradients[name] - gradient)
        if not error <= GRADIENT_TOLERANCE * max(sizes[name], smallest):
            return f"its gradient for {name} differs from the CPU's"
    return None


def _l1_norm(gradient: Tensor) -> float:
    """Sums the absolute values. With squares, an embedding's largest row would hide the others."""
    return gradient.abs().sum().item()


def _trial_trainer(device: torch.device, model: GPT, config: Config, precision: str) -> Trainer:
    """Returns a trainer of a copy of the model, with the same weights on every device.

    A new model's output layers start at nearly zero. Its loss is then the same whatever the other
    layers compute, and their gradients vanish. So such weights get random values in the copy.
    """
    model = copy.deepcopy(model)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad and (weight.abs() < NEARLY_ZERO).all():
                weight.normal_(std=RANDOM_WEIGHT_STD, generator=generator)
    return Trainer(model.to(device), config, choose_precision(precision, device), Ranks())


def _step_seconds(trainer: Trainer, batch: Windows) -> float:
    """Times a whole step. Its learning rate is zero, so that the weights cannot diverge."""
    return _best_time(partial(trainer.step, batch, 0, 0.0), trainer.device)


def _step_seconds_within(limit: float, trainer: Trainer, batch: Windows) -> float:
    """Times a whole step, but returns infinity as soon as a part of one takes over `limit` seconds.

    One step of a large model could take the CPU minutes, so the parts start small and grow.
    """
    characters = SMALL_BATCH
    while characters < batch.characters:
        part = batch.thinned(characters)
        if _best_time(partial(trainer.compute_gradients, part, 0), trainer.device) > limit:
            return math.inf
        characters *= 4
    return _step_seconds(trainer, batch)


def _best_time(work: Callable[[], object], device: torch.device, calls: int = TIMED_CALLS) -> float:
    """Returns the shortest time of a few calls, after an untimed one that warms the device up."""
    wait_for_device = torch.get_device_module(device).synchronize
    work()
    wait_for_device()
    times: list[float] = []
    while len(times) < calls and sum(times) < TIMED_SECONDS:
        started = perf_counter()
        work()
        wait_for_device()
        times.append(perf_counter() - started)
    return min(times)
