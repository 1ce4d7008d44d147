"""The `gpt eval` command."""

import itertools
import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpt_cli.cli.options import (
    By,
    Checkpoint,
    CheckpointOption,
    Column,
    Data,
    Device,
    Errors,
    Json,
    Separator,
    load,
    one_checkpoint,
    print_json,
    print_lines,
)
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, until_the_reader_leaves

if TYPE_CHECKING:
    from gpt_cli.inference.evaluation import Score
    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.inference.novelty import Novelty


def evaluate(
    checkpoint: Checkpoint = None,
    file: Annotated[
        Path | None, Argument(help="A text to score. By default, the run's validation split.")
    ] = None,
    ckpt: CheckpointOption = None,
    per_line: Annotated[
        bool, Option("--per-line", help="Score each line or record of FILE.")
    ] = False,
    novelty: Annotated[
        bool, Option("--novelty", help="Sample, and measure how much is copied from the text.")
    ] = False,
    context: Annotated[
        int | None, Option(help="Score with windows of this length, not the model's block_size.")
    ] = None,
    stride: Annotated[
        int | None, Option(help="Start a window every N characters: more context, and slower.")
    ] = None,
    as_json: Json = False,
    encoding: Annotated[str | None, Option(help="Of FILE, or else of the run's text.")] = None,
    errors: Errors = None,
    column: Column = None,
    separator: Separator = None,
    by: By = None,
    category: Annotated[str | None, Option(help="Score all of FILE as this category.")] = None,
    text_format: Annotated[
        str | None, Option("--format", help="text scores a table as the raw file.")
    ] = None,
    device: Device = "auto",
    data: Data = None,
) -> None:
    """Score a model on a text, or check it for quoting."""
    if ckpt and not file:
        checkpoint, file = None, checkpoint
    if not file and (column or separator or by or text_format or errors):
        raise GptError("--column, --separator, --by, --format and --errors all need a FILE.")
    if per_line and (file is None or novelty or context or stride):
        raise GptError(
            "--per-line needs a FILE, and goes with no --novelty, --context or --stride."
        )
    model = load(one_checkpoint(checkpoint, ckpt), device, data, None if file else encoding)
    from gpt_cli.reporting.summary import beside_baseline
    from gpt_cli.reporting.verdict import verdict
    from gpt_cli.runs.checkpoint import NAMES

    reading: dict[str, Any] = {
        "encoding": encoding, "errors": errors, "column": column or None,
        "separator": separator, "by": by, "category": category, "format": text_format,
    }  # fmt: skip
    with until_the_reader_leaves():
        if file and per_line:
            _print_line_scores(model, file, reading, as_json)
            return
        if file:
            score = model.evaluate_file(file, context=context, stride=stride, **reading)
        else:
            score = model.evaluate(context=context, stride=stride, category=category)
        _report_unknown(score.unknown, "skipped")
        trend = verdict(model.path.parent) if model.path.name in NAMES else None
        copying = model.novelty() if novelty else None
        baseline = score.baseline_bits_per_char
        if as_json:
            fields = _fields(score) | {"bzip2_bits_per_char": score.bzip2_bits_per_char}
            fields |= {"baseline_bits_per_char": baseline, "verdict": trend}
            if model.categories:
                fields["categories"] = {name: _fields(s) for name, s in score.categories.items()}
            print_json(fields | _novelty_fields(copying))
            return
        skipped = sum(score.unknown.values())
        print_lines(
            f"Loss {score.loss:.4f} nats per character over {score.characters:,} characters: "
            f"{score.bits_per_char:.3f} bits."
            + (f" That leaves out {skipped:,} that it cannot write at all." if skipped else ""),
            "No baseline without the training text: pass --data."
            if baseline is None
            else beside_baseline(baseline),
            *_category_lines(score),
            *filter(None, [trend]),
            *(_novelty_lines(copying, model.config.data.format) if copying else []),
        )


def _print_line_scores(
    model: "LanguageModel", path: Path, reading: dict[str, Any], as_json: bool
) -> None:
    every = enumerate(model.files_in(path, **reading).lines(), 1)
    labels, lines, categories = itertools.tee(
        ((n, *pair) for n, pair in every if pair[0].strip()), 3
    )
    scores = model.evaluate_lines((row[1] for row in lines), (row[2] for row in categories))
    unknown = Counter[str]()
    for (number, line, _), score in zip(labels, scores, strict=True):
        unknown.update(score.unknown)
        if as_json:
            print_json({"line": number, "text": line} | _fields(score))
        else:
            print_lines(f"{score.loss:.4f}\t" + line.replace("\n", "\\n"))
    _report_unknown(unknown, "whose lines score inf")


def _category_lines(score: "Score") -> list[str]:
    """Returns the lines of a table with each category's loss, largest category first.

    The name is the last column, so that the columns line up in any writing system.
    """
    largest = sorted(score.categories.items(), key=lambda pair: -pair[1].characters)
    rows = [f"{each.loss:8.4f}{each.characters:>12,}  {name}" for name, each in largest]
    return ["", f"{'loss':>8}{'characters':>12}  category", *rows, ""] if rows else []


def _fields(score: "Score") -> dict[str, Any]:
    scored = math.isfinite(score.loss)  # JSON has no infinity
    return {
        "loss": score.loss if scored else None,
        "bits_per_char": score.bits_per_char if scored else None,
        "characters": score.characters,
        "unknown": score.unknown,
    }


def _report_unknown(unknown: dict[str, int], effect: str) -> None:
    from gpt_cli.data.vocabulary import name_characters

    if unknown:
        notify(
            f"Characters outside the vocabulary, {effect}: {sum(unknown.values()):,}. "
            f"They are {name_characters(unknown)}."
        )


def _novelty_fields(novelty: "Novelty | None") -> dict[str, Any]:
    if novelty is None:
        return {}
    validation = asdict(novelty.validation) if novelty.validation else {}
    return asdict(novelty.samples) | {f"val_{key}": value for key, value in validation.items()}


def _novelty_lines(novelty: "Novelty", text_format: str) -> list[str]:
    long_runs = f"verbatim runs of {novelty.long_copy} or more"
    what = f"characters in {long_runs}"
    if text_format != "text":
        what = f"whole items, and items with {long_runs} characters"
    lines = ["", f"Copied from the training text ({what}):", f"{'':16}copied_share  longest_copy"]
    real = "validation" if text_format == "text" else "real items"
    for name, found in (("samples", novelty.samples), (real, novelty.validation)):
        if found:
            lines.append(f"  {name:14}{found.copied_share:>12.1%}{found.longest_copy:>14,}")
    if text_format != "text":
        lines.append("For real items, it is how often that occurs elsewhere in the data.")
    return lines
