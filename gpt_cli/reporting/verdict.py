"""What a run's losses say about it, and what to do next."""

import statistics
from pathlib import Path

from gpt_cli.errors import GptError
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import LAST, Header
from gpt_cli.runs.metrics import Row, read_metrics
from gpt_cli.terminal import command, shown

NOISE = 0.01  # nats
WIDE_GAP = 0.2  # between training and validation loss, as a share of the latter
SPENT = 0.9  # of the most passes that the recipe allows
FAIR_TRIAL = 50  # steps, by which any pattern in a text has begun to show


def why_not_more(run: Path, seconds: float) -> str | None:
    """None if more passes over its text could still help a run."""
    last = checkpoint.read_header(run / LAST)
    progress = last.progress
    if progress.epochs > SPENT * progress.most_epochs:
        reason = f"it has made {progress.epochs:.0f} passes over its text"
    elif progress.step == last.config.train.steps and _overfits(_evaluated(run), last):
        reason = "its validation loss has begun to rise"
    elif progress.refill == 0 and seconds < (needed := progress.seconds / progress.epochs + 1):
        return (
            f"To beat {shown(run)}, training must fill its n-gram table again, and that takes a "
            f"whole pass over its text. Give --more at least {1.25 * needed + 3:.0f}s."
        )
    else:
        return None
    return (
        f"More training would only overfit {shown(run)}: {reason}. Nothing was changed.\n"
        f"More text would help: {command('gpt', 'train', 'OLD', 'NEW', '--init-from', run)}"
    )


def verdict(run: Path) -> str | None:
    """None if there is no run folder to judge by."""
    try:
        last = checkpoint.read_header(run / LAST)
    except (GptError, OSError):
        return None
    rows = [row for row in read_metrics(run) if row["train_loss"] is not None]
    if not (evaluated := _evaluated(run)):
        return None
    resume = command("gpt", "train", run, "--resume")
    steps = last.config.train.steps
    if last.progress.step < steps:
        return f"Unfinished, at step {last.progress.step:,} of {steps:,}. To go on: {resume}"

    best, final = min(evaluated, key=lambda row: row["val_loss"]), evaluated[-1]
    guessing = last.progress.frequency_loss
    learnt = guessing is None or best["val_loss"] < guessing - 2 * NOISE
    if not learnt and steps >= FAIR_TRIAL:
        return (
            "Learnt nothing: it predicts unseen text no better than character frequencies do. "
            "The text may be random, or optim.lr far off. To see its characters and settings: "
            + command("gpt", "info", run)
        )
    if _overfits(evaluated, last):
        return (
            f"Overfitting: validation loss rose after step {best['step']:,}, whose weights are "
            "the ones kept. More text would help; more steps would not. To check it for quoting: "
            + command("gpt", "eval", run, "--novelty")
        )
    use_it = command("gpt", "sample", run)
    if best["step"] <= last.config.optim.rewarm_at:
        return f"Going on brought no gain, so the earlier weights are the ones kept. Try: {use_it}"
    # In the first pass all text is new to the model, so a gap then is not memory.
    memorising = final["epochs"] > 2 and final["train_loss"] < (1 - WIDE_GAP) * final["val_loss"]
    if memorising or final["epochs"] > 0.75 * last.progress.most_epochs:
        return (
            f"About right for this text: after {final['epochs']:.0f} passes, more text would help "
            f"more than more time. To try it: {use_it}"
        )
    if _levelled_off(rows, last):
        return f"No longer improving: the loss had levelled off before the cool-down. Try: {use_it}"
    return (
        f"Still improving after {final['epochs']:.2g} passes over the text: a longer run should do "
        f"better. To go on: {command('gpt', 'train', run, '--more', _twice_as_long(last))}"
    )


def _evaluated(run: Path) -> list[Row]:
    return [row for row in read_metrics(run) if "val_loss" in row and row["train_loss"] is not None]


def _overfits(evaluated: list[Row], last: Header) -> bool:
    """Of a finished run. On the way, a high rate or an emptied table raises the loss too."""
    losses = [row["val_loss"] for row in evaluated if row["step"] > last.config.optim.rewarm_at]
    return bool(losses) and losses[-1] > min(losses) + 2 * NOISE


def _twice_as_long(last: Header) -> str:
    seconds = max(2 * last.progress.seconds, 30)
    return f"{round(seconds, -1):.0f}s" if seconds < 90 else f"{seconds / 60:.0f}m"


def _levelled_off(rows: list[Row], last: Header) -> bool:
    """The cool-down lowers any run's loss, so only the steps at the full rate are evidence.

    A loss that seems flat there may only be noisy. It is level if the cool-down gained little too.
    """
    optim = last.config.optim
    end = (1 - optim.cooldown) * last.config.train.steps
    thirds = [
        [row["train_loss"] for row in rows if start < row["step"] <= start + end / 3]
        for start in (end / 3, 2 * end / 3)
    ]
    if min(map(len, thirds)) < 2:
        return False
    earlier, later = map(statistics.mean, thirds)
    closing = statistics.mean(row["train_loss"] for row in rows[-len(thirds[1]) :])
    return earlier - later < NOISE and later - closing < 5 * NOISE
