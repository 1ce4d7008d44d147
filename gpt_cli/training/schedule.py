"""The learning rates over a run."""

from gpt_cli.config.schema import OptimConfig


def rate_factor(step: int, steps: int, optim: OptimConfig) -> float:
    """The share of the peak rate: a linear rise, a plateau, and a linear fall to zero."""
    rise = (step + 1 - optim.rewarm_at * (step >= optim.rewarm_at)) / max(optim.warmup_steps, 1)
    fall = (steps - step) / max(optim.cooldown * steps, 1)
    return min(rise, 1.0, fall)
