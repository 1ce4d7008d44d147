"""The learning rate over a run."""

from gpt_cli.config.schema import OptimConfig


def rate_factor(step: int, steps: int, optim: OptimConfig) -> float:
    """The share of the peak rate: a linear rise, a plateau, and a linear fall to zero."""
    rise = (step + 1) / max(optim.warmup_steps, 1)
    fall = (steps - step) / max(optim.cooldown * steps, 1)
    return min(rise, 1.0, fall)


def is_cooling(step: int, steps: int, optim: OptimConfig) -> bool:
    """Whether any of the first `step` steps had a rate that depends on the run's length."""
    return step > (1 - optim.cooldown) * steps
