"""Revises a run's number of steps as it trains, so that it ends within its time budget."""

import math
from collections import deque
from dataclasses import dataclass

from gpt_cli.config.schema import Config

# These are shares of the budget.
HORIZON = 0.1  # The speed is measured over this much recent time.
MARGIN = 0.02  # This much is held in reserve.
LATENESS = 0.04  # This much overrun is tolerated.
# A schedule with a second warm-up, at the step `rewarm_at`, may be in its cool-down from there on.
# The run's length is still revised freely during this share of the steps that follow.
SETTLING = 0.25


@dataclass(frozen=True)
class TimeBudget:
    seconds: float  # the budget, without the time that was used before resuming
    deadline: float  # the time on the process's clock at which training must end
    most_steps: int
    eval_cost: float  # the time of one evaluation, measured in training steps
    # A repeatable run finishes late rather than change its length during the cool-down.
    repeatable: bool = False


class Pacer:
    """Chooses the number of steps that ends a run on time, from the speed seen so far.

    The learning rate depends on that number only in the cool-down, the run's last part, where it
    falls to zero. Until then the number is revised freely, and the run is identical to one that had
    the final number from the start. During the cool-down, it is revised only if the run would end
    far too early or too late.
    """

    def __init__(self, budget: TimeBudget, config: Config) -> None:
        self.budget, self.config = budget, config
        self.recent: deque[tuple[int, float]] = deque()  # (step, seconds of training)

    def revise(self, step: int, steps: int, now: float, trained: float) -> int:
        """Returns the revised total of steps, given that `step` steps took `trained` seconds."""
        budget, optim = self.budget, self.config.optim
        self.recent.append((step, trained))
        while len(self.recent) > 2 and trained - self.recent[1][1] > HORIZON * budget.seconds:
            self.recent.popleft()
        earlier_step, earlier_seconds = self.recent[0]
        elapsed = trained - earlier_seconds
        if elapsed < HORIZON * budget.seconds / 4:  # It is too soon to tell the speed.
            return steps
        step_seconds = elapsed / (step - earlier_step)

        seconds_left = budget.deadline - now - MARGIN * budget.seconds
        seconds_left -= budget.eval_cost * step_seconds  # for the last evaluation
        # The pace is the seconds for one step, with its share of the evaluations.
        pace = step_seconds * (1 + budget.eval_cost / self.config.train.eval_interval)
        affordable = step + int(seconds_left / pace)
        if optim.rewarm_at and 0 < step - optim.rewarm_at < SETTLING * (steps - optim.rewarm_at):
            return min(max(affordable, step + 1), budget.most_steps)
        if not optim.is_cooling(step, steps):
            # This is the shortest run whose cool-down would not have started yet.
            shortest = math.ceil(step / (1 - optim.cooldown))
            return min(max(affordable, shortest), budget.most_steps)
        if budget.repeatable:
            return steps
        if (steps - affordable) * pace > LATENESS * budget.seconds:
            return min(max(affordable, step + 1), steps)
        if (affordable - steps) * pace > 2 * LATENESS * budget.seconds:
            return min(affordable, budget.most_steps)
        return steps
