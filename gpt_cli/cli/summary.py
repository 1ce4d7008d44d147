"""The closing summary of a run."""

import math
import textwrap
from pathlib import Path

import numpy as np

from gpt_cli import api
from gpt_cli.inference.generation import preview
from gpt_cli.terminal import command, harmless
from gpt_cli.training.history import Row, read_metrics, verdict

CURVE_WIDTH, CURVE_HEIGHT = 60, 8


def summary(run: Path) -> list[str]:
    model, rows = api.load(run, "cpu"), read_metrics(run)
    config, best = model.config, model.progress
    lines = ["", *curve(rows), ""]
    if best.val_loss is not None:
        lines.append(
            f"Best validation loss {best.val_loss:.4f} nats per character, at step {best.step:,}: "
            f"{best.val_loss / math.log(2):.3f} bits (bzip2 needs {best.bzip2_bits_per_char:.3f})."
        )
    lines += filter(None, [verdict(rows)])
    if length := config.train.sample_length:
        sample = preview(model.module, model.vocabulary, config.data.format, length)
        lines += ["", textwrap.indent(harmless(sample).strip("\n"), "    ")]
    return [
        *lines,
        "",
        "Next:",
        f"  {command('gpt', 'sample', '--ckpt', run)}",
        f"  {command('tensorboard', '--logdir', run)}",
    ]


def curve(rows: list[Row]) -> list[str]:
    """Training loss as dots and validation loss as circles, against the step."""
    rows = [row for row in rows if row["train_loss"] is not None]
    if len(rows) < 3:
        return []
    steps, losses = [row["step"] for row in rows], [row["train_loss"] for row in rows]
    columns = np.linspace(steps[0], steps[-1], CURVE_WIDTH)
    train = np.interp(columns, steps, losses)
    val = [(row["step"], row["val_loss"]) for row in rows if "val_loss" in row]
    # The first plunge would flatten the rest, so it is cut off.
    visible = [*train[CURVE_WIDTH // 20 :], *(loss for _, loss in val)]
    low, high = min(visible), max(visible) + 1e-9

    grid = [[" "] * CURVE_WIDTH for _ in range(CURVE_HEIGHT)]
    for symbol, points in ((".", zip(columns, train, strict=True)), ("o", val)):
        for step, loss in points:
            line = round((high - loss) / (high - low) * (CURVE_HEIGHT - 1))
            if 0 <= line < CURVE_HEIGHT:
                grid[line][int(np.abs(columns - step).argmin())] = symbol
    labels = [f"{high:.2f}", *[""] * (CURVE_HEIGHT - 2), f"{low:.2f}"]
    lines = [
        f"{label:>6} |{''.join(cells)}".rstrip() for label, cells in zip(labels, grid, strict=True)
    ]
    end = f"step {steps[-1]:,}, {rows[-1]['seconds']:.0f} s of training"
    return [*lines, f"{'':>8}{'. training  o validation':<{CURVE_WIDTH - len(end)}}{end}"]
