"""Plots loss against training cost or size, with a line for each group of runs of one config."""

import io
import itertools
import textwrap
import warnings
from pathlib import Path

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpt_cli.config.defaults import XAxis
from gpt_cli.files import write_atomically
from gpt_cli.reporting.compare import Group
from gpt_cli.reporting.training_cost import read_costs
from gpt_cli.runs import checkpoint
from gpt_cli.terminal import escape_controls, notify

X_LABELS: dict[XAxis, str] = {
    "seconds": "Training time (s)",
    "steps": "Training steps",
    "characters": "Characters trained on",
    "flops": "Training FLOPs (estimated)",
    "parameters": "Parameters (without the n-gram table)",
}
# Okabe and Ito's colours can be told apart by colour-blind readers. The markers tell the lines
# apart in greyscale print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX<>*"
# Labels must not be parsed as formulas, and publishers want TrueType fonts.
STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}


def write_plot(groups: list[Group], path: Path, x: XAxis) -> None:
    content = io.BytesIO()
    with rc_context(STYLE), warnings.catch_warnings(record=True) as caught:  # type: ignore[arg-type]
        figure(groups, x).savefig(
            content, format=path.suffix[1:].lower(), dpi=200, bbox_inches="tight"
        )
    if any("Glyph" in str(warning.message) for warning in caught):
        notify("The plot's font lacks some characters of its labels. Rename those runs.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def figure(groups: list[Group], x: XAxis = "seconds") -> Figure:
    plot = Figure(figsize=(5.5, 3.6))
    axes, lines, labels = plot.subplots(), [], []
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    for group, (colour, marker) in zip(groups[::-1], styles, strict=False):
        xs, losses = _best_losses(group) if x == "parameters" else _loss_curves(group, x)
        axes.fill_between(xs, losses.min(0), losses.max(0), color=colour, alpha=0.2, lw=0)
        axes.vlines(xs[-1], losses[:, -1].min(), losses[:, -1].max(), colour, linewidth=1)
        end_marker = {"marker": marker, "markersize": 4, "markevery": [len(xs) - 1]}
        lines += axes.plot(xs, losses.mean(0), color=colour, linewidth=1.3, **end_marker)  # type: ignore[arg-type]
        label = escape_controls(group.label) + ("" if group.comparable else " (another text)")
        label = textwrap.fill(label, 40)
        labels.append(f"{label} (n={len(losses)})" if len(losses) > 1 else label)
    axes.set(xlabel=X_LABELS[x], ylabel="Validation loss (nats per character)")
    _set_scales(axes, x)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.legend(lines, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return plot


def _set_scales(axes: Axes, x: XAxis) -> None:
    if x in ("flops", "parameters"):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3), numticks=20))
    else:
        axes.set_xlim(left=0)
    if x == "parameters":  # On log axes, a power law is a straight line.
        axes.set_yscale("log")
        # Losses span too little for ticks at powers of ten.
        axes.yaxis.set_major_locator(ticker.AutoLocator())
        axes.yaxis.set_major_formatter(ticker.ScalarFormatter())
    if x != "seconds":  # This writes 30,000 as 30k.
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.minorticks_off()


def _best_losses(group: Group) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the group's number of parameters [1], and each run's best loss [runs, 1]."""
    headers = [checkpoint.read_header(checkpoint.locate(Path(run))) for run in group.runs]
    losses = [[header.progress.val_loss] for header in headers]
    return np.array([headers[0].size.outside_table]), np.array(losses)


def _loss_curves(group: Group, x: XAxis) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the mean of `x` [evaluations], and each run's losses [runs, evaluations]."""
    paths = [Path(run) for run in group.runs]
    # A checkpoint has only one evaluation, so it would shrink the curves of run folders to a point.
    folders = [path for path in paths if path.is_dir()]
    runs = []  # Each run has an array [3, evaluations] of steps, values of `x` and losses.
    for path in folders or paths:
        # If a run's metrics have no validation loss, its best checkpoint still has one.
        costs = [cost for cost in read_costs(path) if cost.val_loss is not None]
        costs = costs or read_costs(checkpoint.locate(path))
        runs.append(np.array([[cost.steps, getattr(cost, x), cost.val_loss] for cost in costs]).T)
    # Use the steps of the run with the fewest evaluations, so that no run seems to have been
    # measured more often than it was.
    steps = min(runs, key=lambda run: run.shape[1])[0]
    xs = np.array([np.interp(steps, run[0], run[1]) for run in runs])
    losses = np.array([np.interp(steps, run[0], run[2]) for run in runs])
    return xs.mean(0), losses
