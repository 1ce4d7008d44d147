"""The learning rates over a run."""

from gpt_cli.config.schema import OptimConfig

SHORTEST_REFILL = 8  # steps


def rate_factor(step: int, steps: int, optim: OptimConfig) -> float:
    """The share of the peak rate: a linear rise, a plateau, and a linear fall to zero."""
    rise = (step + 1 - optim.rewarm_at * (step >= optim.rewarm_at)) / max(optim.warmup_steps, 1)
    fall = (steps - step) / max(optim.cooldown * steps, 1)
    return min(rise, 1.0, fall)


def refill_position(
    step: int, steps: int, per_pass: int, optim: OptimConfig
) -> tuple[int, int] | None:
    """In a pass that refills the n-gram table: how many passes follow, and how many steps precede.

    The table must not know the window being trained on, or the blocks learn to trust it too much.
    So at first it forgets quickly, and holds only a part of the text. But the whole passes that
    fit in the cool-down each start from an empty table. In those no window comes twice, so nothing
    need be forgotten, and the table ends knowing all of the text.
    """
    if not optim.ngram_refill or per_pass < SHORTEST_REFILL:
        return None
    following = (steps - 1 - step) // per_pass
    start = steps - (following + 1) * per_pass
    whole = optim.is_cooling(start, steps) and not start < optim.rewarm_at <= step
    return (following, step - start) if whole else None


def refill_factor(done: int, per_pass: int) -> float:
    """The table's share of its peak rate. It falls late, so that all of the pass counts."""
    return (1 - done / per_pass) ** 0.4
