"""A run's logged losses, and what they say about it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpt_cli.config.loading import METRICS
from gpt_cli.config.recipe import MOST_EPOCHS

NOISE = 0.01  # nats
WIDE_GAP = 0.2  # of the validation loss

Row = dict[str, Any]


def read_metrics(folder: Path) -> list[Row]:
    rows = []
    with suppress(FileNotFoundError):
        for line in (folder / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # a kill can cut the last line short
                rows.append(json.loads(line))
    return rows


def verdict(rows: list[Row]) -> str | None:
    """Whether the run was still improving or overfitting when it ended."""
    evaluated = [row for row in rows if "val_loss" in row and row["train_loss"] is not None]
    if not evaluated:
        return None
    best, final = min(evaluated, key=lambda row: row["val_loss"]), evaluated[-1]
    if final["val_loss"] > best["val_loss"] + NOISE:
        return (
            f"Overfitting: validation loss rose after step {best['step']:,}, whose weights are "
            "the ones kept. More text would help; more steps would not."
        )
    # The last steps have almost no learning rate, so they say nothing by themselves.
    earlier = [row["val_loss"] for row in evaluated if row["step"] <= 0.8 * final["step"]]
    if earlier and final["val_loss"] > earlier[-1] - NOISE / 10:
        return "No longer improving: validation loss had levelled off."
    wide_gap = final["train_loss"] < (1 - WIDE_GAP) * final["val_loss"]
    if final["epochs"] > (2 if wide_gap else MOST_EPOCHS - 1):
        return (
            f"Still improving, but close to overfitting after {final['epochs']:.0f} passes: "
            "more text would help more than more time."
        )
    return "Still improving when it ended: a longer run should do better."
