"""A run ends with a summary: a plot, the best loss, advice, a sample and commands to try."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import SMALL_TEXT, Corpus
from gpt_cli.inference.baselines import ppmd_bits_per_char, ppmd_seconds
from gpt_cli.inference.words import has_many_unknown_words
from gpt_cli.reporting.preview import preview_text
from gpt_cli.reporting.verdict import verdict
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.metadata import CONFIG, Metrics, read_metrics
from gpt_cli.terminal import command, escape_controls, notify

CURVE_WIDTH, CURVE_HEIGHT = 60, 8


@dataclass(frozen=True)
class Outcome:
    """Holds what a run has in memory when it ends, so that its summary need not rebuild it."""

    folder: Path
    corpus: Corpus
    validation: Windows
    samples: dict[int, str]  # by step


def summary(outcome: Outcome) -> list[str]:
    run, rows = outcome.folder, read_metrics(outcome.folder)
    best = checkpoint.read_header(checkpoint.locate(run))
    lines = ["", *curve(rows), ""]
    if (loss := best.progress.val_loss) is not None:
        seconds = max(best.config.train.time or 0, rows[-1]["seconds"] if rows else 0)
        lines += [
            f"Best validation loss {loss:.4f} nats per character, at step {best.progress.step:,}: "
            f"{loss / math.log(2):.3f} bits.",
            _baseline(outcome, seconds),
        ]
    lines += filter(None, [verdict(run, outcome.corpus), _repeat_on_all_text(run, best)])
    if best.config.train.sample_length and (sample := _sample(outcome, best.progress.step)):
        lines += ["", textwrap.indent(escape_controls(sample).strip("\n"), "    ")]
        # A fine-tuned model also knows its base's words, and reading that text would take too long.
        if not best.provenance.base and has_many_unknown_words(sample, outcome.corpus):
            sampling = command("gpt", "sample", run, "--known-words")
            lines += ["", f"Many of these words are not in the text. To avoid them: {sampling}"]
    return [*lines, "", "Next:", *(f"  {command(*words)}" for words in _next_commands(run, best))]


def _next_commands(run: Path, best: Header) -> Iterator[list[str | Path]]:
    sample: list[str | Path] = ["gpt", "sample", run]
    if best.tokenizer.is_list:
        sample += ["-n", "20" if best.tokenizer.has_one_line_items else "3"]
    yield sample
    for name in list(best.tokenizer.categories)[:1]:
        yield [*sample, "--category", name]
    yield ["tensorboard", "--logdir", run]


def _repeat_on_all_text(run: Path, best: Header) -> str | None:
    """Returns the command that repeats a small run without giving up any text for validation."""
    data = best.config.data
    if best.progress.train_characters > SMALL_TEXT or data.val_path or not data.val_fraction:
        return None
    words: list[str | Path] = ["gpt", "train", run / CONFIG, "--set", "data.val_fraction=0"]
    if best.progress.step < checkpoint.read_header(run / checkpoint.LAST).config.train.steps:
        words += ["--steps", str(best.progress.step)]  # That run will keep its last weights.
    return f"To repeat it with the held-out text included: {command(*words, '--out', f'{run}-all')}"


def describe_baseline(bits: float) -> str:
    return f"PPMd, a compressor that has read the training text, needs {bits:.3f} bits."


def _baseline(outcome: Outcome, seconds: float) -> str:
    """Says how well the compressor PPMd does, or points to `gpt eval` if that takes too long."""
    if ppmd_seconds(outcome.corpus, within=seconds) is None:
        return "Run `gpt eval` to compare that with a compressor that has read the training text."
    return describe_baseline(ppmd_bits_per_char(outcome.validation, outcome.corpus))


def _sample(outcome: Outcome, step: int) -> str:
    """Returns a sample from the best weights, those of `step`. Training has usually made one."""
    if step in outcome.samples:
        return outcome.samples[step]
    try:
        saved = checkpoint.load(checkpoint.locate(outcome.folder))
        length = saved.header.config.train.sample_length
        return preview_text(weights.restore(saved), saved.header.tokenizer, length)
    except Exception as error:
        notify(f"The run is saved, but sampling failed: {type(error).__name__}: {error}")
        return ""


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
