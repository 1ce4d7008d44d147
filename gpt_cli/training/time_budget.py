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
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.step import Trainer


class TimeBudget:
    """Chooses the number of steps that ends a run on time, from the speed seen so far.

    Until the cool-down starts, the rate does not depend on that number. So it can be revised
    freely, and the run is the very one that the final number gives when it is set from the start.
    In the cool-down it changes only if the machine's speed does, so that the run would be far off.
    """

    HORIZON = 0.1  # the share of the budget over which speed is measured
    MARGIN, LATENESS = 0.02, 0.04  # shares of the budget: kept in hand, and put up with
    SETTLING = 0.25  # a run that goes on may be cooling at once: for this share it is still revised
    CLOSING_SECONDS = 0.6  # saving, the summary, and Python's exit

    def __init__(
        self, seconds: float, spent: float, now: Callable[[], float], repeatable: bool = False
    ) -> None:
        """`spent` is what earlier processes took, and `now` tells what this one has.

        A `repeatable` run would rather be late than change in its cool-down.
        """
        self.repeatable = repeatable
        self.seconds, self.now = max(seconds - spent, 1.0), now
        self.deadline = seconds - spent - self.CLOSING_SECONDS
        self.marks: deque[tuple[int, float]] = deque()  # recent (step, seconds of training)

    def work(self, speed: float) -> float:
        """The recipe's cost that there is time left for."""
        return speed * max(self.deadline - self.now(), 0.1)

    def plan(self, config: Config, affordable: int, eval_cost: float) -> Config:
        """The config's steps become a ceiling. `eval_cost` is in steps."""
        self.config, self.eval_cost = config, eval_cost
        return config.with_steps(min(config.train.steps, affordable))

    def revise(self, step: int, steps: int, trained: float) -> int:
        """The run's length, given that `step` steps have taken `trained` seconds."""
        self.marks.append((step, trained))
        while len(self.marks) > 2 and trained - self.marks[1][1] > self.HORIZON * self.seconds:
            self.marks.popleft()
        first_step, then = self.marks[0]
        if trained - then < self.HORIZON * self.seconds / 4:  # too soon to tell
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
            shortest = math.ceil(step / (1 - self.config.optim.cooldown))  # that is not cooling yet
            return min(max(affordable, shortest), self.config.train.steps)
        if self.repeatable:
            return steps
        if (steps - affordable) * pace > self.LATENESS * self.seconds:
            return min(max(affordable, step + 1), steps)
        if (affordable - steps) * pace > 2 * self.LATENESS * self.seconds:
            return min(affordable, self.config.train.steps)
        return steps


def measure_speed(device: torch.device, precision: str) -> float:
    """The recipe's cost that this device gets through in a second."""
    shape = {"model.block_size": 256, "model.n_head": 2}
    # Batches of about the recipe's size.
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
