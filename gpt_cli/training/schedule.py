"""The learning rate over a run, and fitting the length of a run to a deadline."""

import math
import time

from gpt_cli.config.schema import Config, OptimConfig


def rate_factor(step: int, steps: int, optim: OptimConfig) -> float:
    """The share of the peak rate: a linear rise, a plateau, and a linear fall to zero."""
    rise = (step + 1) / max(optim.warmup_steps, 1)
    fall = (steps - step) / max(optim.cooldown * steps, 1)
    return min(rise, 1.0, fall)


class Pacer:
    """Chooses the number of steps that ends a run on time, from the speed seen so far.

    Until the cool-down starts, the rate does not depend on that number. So it can be revised
    freely, and the run is the very one that the final number gives when it is set from the start.
    In the cool-down it is only cut, and only if the machine slows down enough to make the run late.
    """

    SETTLING_STEPS = 3  # the first are slow
    LATENESS = 0.04  # of the budget
    CLOSING_SECONDS = 0.6  # saving, the summary, and Python's exit

    def __init__(
        self, deadline: float, budget: float, most: int, config: Config, eval_cost: float
    ) -> None:
        self.deadline, self.budget, self.most = deadline, budget, most
        self.cooldown, self.eval_interval = config.optim.cooldown, config.train.eval_interval
        self.eval_cost = eval_cost  # in steps
        self.seen, self.step_seconds = 0, 0.0

    def revise(self, step: int, steps: int, seconds: float) -> int:
        """The run's length, given that the latest of `step` steps took `seconds`."""
        self.seen += 1
        if self.seen <= self.SETTLING_STEPS and seconds < self.budget / 20:
            return steps
        weight = max(1 / max(self.seen - self.SETTLING_STEPS, 1), 15 * seconds / self.budget)
        self.step_seconds += min(weight, 1) * (seconds - self.step_seconds)

        left = self.deadline - time.monotonic() - self.CLOSING_SECONDS
        left -= self.eval_cost * self.step_seconds  # for the last evaluation
        pace = self.step_seconds * (1 + self.eval_cost / self.eval_interval)
        affordable = step + int(left / pace)
        if step <= (1 - self.cooldown) * steps:
            shortest = math.ceil(step / (1 - self.cooldown))  # whose cool-down has not started
            return min(max(affordable, shortest), self.most)
        if (steps - affordable) * pace > self.LATENESS * self.budget:
            return min(max(affordable, step + 1), steps)
        return steps
