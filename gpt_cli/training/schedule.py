"""The learning rate rises, holds and then falls to zero."""

import math

from gpt_cli.config.schema import OptimConfig


def lr_factor(step: int, steps: int, optim: OptimConfig) -> float:
    """Returns the share of the peak learning rate to use at this step.

    It rises linearly in the warm-up, stays at 1, and falls to zero in the cool-down.
    """
    # A run that was extended by --more warms up again, from the step `rewarm_at`.
    warmup_start = optim.rewarm_at if step >= optim.rewarm_at else 0
    rise = (step + 1 - warmup_start) / max(optim.warmup_steps, 1)
    fall = (steps - step) / max(optim.cooldown * steps, 1)
    if optim.schedule == "cosine":
        fall = (1 - math.cos(math.pi * min(fall, 1))) / 2
    return min(rise, 1.0, fall)
