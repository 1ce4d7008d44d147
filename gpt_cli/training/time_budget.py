"""Fitting a run to a deadline: first its size, from a few trial steps, then its length."""

import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from gpt_cli.config import recipe
from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.device import synchronize
from gpt_cli.model.gpt import GPT
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.step import Trainer


class TimeBudget:
    """Chooses the number of steps that ends a run on time, from the speed seen so far.

    Until the cool-down starts, the learning rate does not depend on that number. So it can be
    revised freely, and the run is identical to one that had the final number from the start. During
    the cool-down, it is revised only if a change in the machine's speed would make the run end far
    too early or too late.
    """

    HORIZON = 0.1  # the share of the budget over which speed is measured
    MARGIN, LATENESS = 0.02, 0.04  # shares of the budget: held in reserve, and tolerated as overrun
    # An extended run may be in its cool-down from the start. Its length is still revised freely
    # during this share of its new steps.
    SETTLING = 0.25
    CLOSING_SECONDS = 0.6  # reserved for saving, the summary and Python's exit

    def __init__(
        self, seconds: float, spent: float, now: Callable[[], float], repeatable: bool = False
    ) -> None:
        """Starts a budget of `seconds`, of which `spent` are already accounted for.

        `now` returns the seconds that this process has used. A `repeatable` run finishes late
        rather than change its length during the cool-down.
        """
        self.repeatable = repeatable
        self.seconds, self.now = max(seconds - spent, 1.0), now
        self.deadline = seconds - spent - self.CLOSING_SECONDS
        self.marks: deque[tuple[int, float]] = deque()  # recent (step, seconds of training)

    def work(self, speed: float) -> float:
        """Returns how much work fits in the remaining time, in the units of `recipe.cost`."""
        return speed * max(self.deadline - self.now(), 0.1)

    def plan(self, config: Config, affordable: int, eval_cost: float) -> Config:
        """Returns the config with at most `affordable` steps.

        The config's original number of steps becomes the upper limit for later revisions.
        `eval_cost` is the time of one evaluation, measured in training steps.
        """
        self.config, self.eval_cost = config, eval_cost
        return config.with_steps(min(config.train.steps, affordable))

    def revise(self, step: int, steps: int, trained: float) -> int:
        """Returns the revised total of steps, given that `step` steps took `trained` seconds."""
        self.marks.append((step, trained))
        while len(self.marks) > 2 and trained - self.marks[1][1] > self.HORIZON * self.seconds:
            self.marks.popleft()
        first_step, then = self.marks[0]
        if trained - then < self.HORIZON * self.seconds / 4:  # It is too soon to tell the speed.
            return steps
        step_seconds = (trained - then) / (step - first_step)

        left = self.deadline - self.now() - self.MARGIN * self.seconds
        left -= self.eval_cost * step_seconds  # for the last evaluation
        pace = step_seconds * (1 + self.eval_cost / self.config.train.eval_interval)
        affordable = step + int(left / pace)
        start = self.config.optim.rewarm_at
        if start and 0 < step - start < self.SETTLING * (steps - start):
            return min(max(affordable, step + 1), self.config.train.steps)
        if not self.config.optim.is_cooling(step, steps):
            # This is the shortest run whose cool-down would not have started yet.
            shortest = math.ceil(step / (1 - self.config.optim.cooldown))
            return min(max(affordable, shortest), self.config.train.steps)
        if self.repeatable:
            return steps
        if (steps - affordable) * pace > self.LATENESS * self.seconds:
            return min(max(affordable, step + 1), steps)
        if (affordable - steps) * pace > 2 * self.LATENESS * self.seconds:
            return min(affordable, self.config.train.steps)
        return steps


def measure_speed(device: torch.device, precision: str) -> float:
    """Times a few training steps, and returns the speed in `recipe.cost` units per second."""
    shape = {"model.block_size": 256, "model.n_head": 2}
    # The batches are about as large as those that the recipe chooses.
    config, count = validate({"data.path": ""} | shape), 8 if device.type == "cpu" else 24
    ids = np.random.default_rng(0).integers(64, size=count * 256 + 1)
    batch = Windows(ids, np.arange(count) * 256, np.full(count, 256))
    trainer = Trainer(GPT(config.model, "x" * 64).to(device), config, precision, Ranks())
    seconds = []
    for step in range(4):
        started = time.perf_counter()
        trainer.step(batch, step, 1.0)
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return batch.characters * recipe.cost(config.settings(), 64) / min(seconds)
