"""Plots the validation loss of compared runs against their training time."""

import io
import itertools
import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically
from gpt_cli.reporting.compare import Group
from gpt_cli.runs.record import read_metrics
from gpt_cli.terminal import harmless, notify

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours can be told apart by colour-blind readers. The markers tell the lines
# apart in greyscale print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX<>*"
# Labels must not be parsed as formulas, and publishers want TrueType fonts.
STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}


def write_plot(groups: list[Group], path: Path) -> None:
    from matplotlib import rc_context

    content = io.BytesIO()
    with rc_context(STYLE), warnings.catch_warnings(record=True) as caught:  # type: ignore[arg-type]
        figure(groups).savefig(
            content, format=path.suffix[1:].lower(), dpi=200, bbox_inches="tight"
        )
    if any("Glyph" in str(warning.message) for warning in caught):
        notify("The plot's font lacks some characters of its labels. Rename those runs.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def figure(groups: list[Group]) -> "Figure":
    from matplotlib.figure import Figure

    plot = Figure(figsize=(5.5, 3.6))
    axes, lines, labels = plot.subplots(), [], []
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    for group, (colour, marker) in zip(groups[::-1], styles, strict=False):
        curves = _loss_curves(group)
        if curves is None:
            continue
        seconds, losses = curves
        axes.fill_between(seconds, losses.min(0), losses.max(0), color=colour, alpha=0.2, lw=0)
        axes.vlines(seconds[-1], losses[:, -1].min(), losses[:, -1].max(), colour, linewidth=1)
        end_marker = {"marker": marker, "markersize": 4, "markevery": [len(seconds) - 1]}
        lines += axes.plot(seconds, losses.mean(0), color=colour, linewidth=1.3, **end_marker)  # type: ignore[arg-type]
        label = harmless(group.label) + ("" if group.comparable else " (another text)")
        label = textwrap.fill(label, 40)
        labels.append(f"{label} (n={len(losses)})" if len(losses) > 1 else label)
    if not lines:
        raise GptError("There are no losses to plot. Name run folders, not their checkpoints.")
    axes.set(xlabel="Training time (s)", ylabel="Validation loss (nats per character)")
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.legend(lines, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return plot


def _loss_curves(group: Group) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Returns the mean seconds [evaluations] and each run's losses [runs, evaluations].

    Returns None if no run of the group has logged a validation loss.
    """
    runs = []  # Each run has an array [3, evaluations] of steps, seconds and losses.
    for folder in filter(Path.is_dir, map(Path, group.runs)):
        rows = [row for row in read_metrics(folder) if "val_loss" in row]
        if rows:
            runs.append(np.array([[r["step"], r["seconds"], r["val_loss"]] for r in rows]).T)
    if not runs:
        return None
    # Use the steps of the run with the fewest evaluations, so that no run seems to have been
    # measured more often than it was.
    steps = min(runs, key=lambda run: run.shape[1])[0]
    seconds = np.array([np.interp(steps, run[0], run[1]) for run in runs])
    losses = np.array([np.interp(steps, run[0], run[2]) for run in runs])
    return seconds.mean(0), losses
