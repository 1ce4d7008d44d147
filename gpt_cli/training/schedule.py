"""The learning rate over a run, and fitting the length of a run to a deadline."""

import math
import time
from collections import deque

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

    HORIZON = 0.1  # the share of the budget over which speed is measured
    MARGIN, LATENESS = 0.02, 0.04  # shares of the budget: kept in hand, and put up with
    CLOSING_SECONDS = 0.6  # saving, the summary, and Python's exit

    def __init__(
        self, deadline: float, budget: float, most: int, config: Config, eval_cost: float
    ) -> None:
        self.deadline, self.budget, self.most = deadline, budget, most
        self.cooldown, self.eval_interval = config.optim.cooldown, config.train.eval_interval
        self.eval_cost = eval_cost  # in steps
        self.marks: deque[tuple[int, float]] = deque()  # recent (step, seconds of training)

    def revise(self, step: int, steps: int, trained: float) -> int:
        """The run's length, given that `step` steps have taken `trained` seconds."""
        self.marks.append((step, trained))
        while len(self.marks) > 2 and trained - self.marks[1][1] > self.HORIZON * self.budget:
            self.marks.popleft()
        first_step, then = self.marks[0]
        if trained - then < self.HORIZON * self.budget / 4:  # too soon to tell
            return steps
        step_seconds = (trained - then) / (step - first_step)

        left = self.deadline - time.monotonic() - self.CLOSING_SECONDS - self.MARGIN * self.budget
        left -= self.eval_cost * step_seconds  # for the last evaluation
        pace = step_seconds * (1 + self.eval_cost / self.eval_interval)
        affordable = step + int(left / pace)
        if step <= (1 - self.cooldown) * steps:
            shortest = math.ceil(step / (1 - self.cooldown))  # whose cool-down has not started
            return min(max(affordable, shortest), self.most)
        if (steps - affordable) * pace > self.LATENESS * self.budget:
            return min(max(affordable, step + 1), steps)
        return steps
