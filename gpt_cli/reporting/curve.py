"""Plots a run's losses as text, for the terminal."""

import numpy as np

from gpt_cli.runs.record import Metrics

CURVE_WIDTH, CURVE_HEIGHT = 60, 8


def curve(rows: list[Metrics]) -> list[str]:
    """Plots the rows of metrics.jsonl: training loss as dots, validation loss as circles."""
    rows = [row for row in rows if row["train_loss"] is not None]
    if len(rows) < 3:
        return []
    steps, losses = [row["step"] for row in rows], [row["train_loss"] for row in rows]
    columns = np.linspace(steps[0], steps[-1], CURVE_WIDTH)
    train = np.interp(columns, steps, losses)
    val = [(row["step"], row["val_loss"]) for row in rows if "val_loss" in row]
    # The steep drop at the start would flatten the rest of the curve, so it is cut off.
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
    legend = ". training  o validation" if val else ". training"
    return [*lines, f"{'':>8}{legend:<{CURVE_WIDTH - len(end)}}{end}"]
