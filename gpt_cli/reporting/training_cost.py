"""Finds what a run's training has cost, in seconds, steps, characters and FLOPs."""

from dataclasses import dataclass
from pathlib import Path

from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.legacy.migrations import migrate_row
from gpt_cli.runs.metadata import read_metrics


@dataclass(frozen=True)
class Cost:
    """Holds the cost of a run up to one step, and its validation loss if it was evaluated there."""

    seconds: float
    steps: int
    characters: int
    flops: float
    val_loss: float | None


def read_costs(path: Path) -> list[Cost]:
    """Returns the cost at each logged step of a run. A checkpoint alone gives only its own step."""
    header = newest_header(path)
    progress = header.progress.model_dump()
    rows = [migrate_row(row, progress) for row in read_metrics(path)] if path.is_dir() else []
    costs = []
    for row in rows or [progress]:
        steps, characters = row["step"], row["characters"]
        flops = estimate_flops(header, steps, characters)
        costs.append(Cost(row["seconds"], steps, characters, flops, row.get("val_loss")))
    return costs


def newest_header(path: Path) -> Header:
    """Returns the settings and progress in a run's newest checkpoint, or in the file `path`."""
    # The best checkpoint is the newer one if the run was killed before it could save again.
    files = [file for file in (path / checkpoint.LAST, checkpoint.locate(path)) if file.exists()]
    return max(map(checkpoint.read_header, files), key=lambda header: header.progress.step)


def estimate_flops(header: Header, steps: int, characters: int) -> float:
    """Estimates the floating-point operations of the matrix products in `steps` of training."""
    if not steps:
        return 0.0
    config = header.config
    # With short items such as names, the windows are shorter than the model's context.
    mean_window = min(characters / (steps * config.train.batch_size), config.window)
    # These are the multiply-adds of attention for one character. In each block, its query meets
    # every key in the window, and its attention weights meet every value.
    attention = 2 * config.model.n_layer * config.model.n_embd * mean_window
    # Each weight of a matrix is one more multiply-add, and a multiply-add is two FLOPs.
    forward = 2 * (header.size.matrix_parameters + attention)
    backward = 2 * forward
    teacher = forward if config.optim.distillation else 0
    return (forward + backward + teacher) * characters
