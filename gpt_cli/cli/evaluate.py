"""`gpt eval` prints a model's loss on a text, and can measure how much the model copies."""

import itertools
import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpt_cli.cli import options
from gpt_cli.errors import GptError
from gpt_cli.terminal import (
    ignore_closed_pipe,
    join_first,
    notify,
    print_json,
    print_lines,
    show_path,
)

if TYPE_CHECKING:
    from gpt_cli.inference.evaluation import Score
    from gpt_cli.inference.language_model import LanguageModel
    from gpt_cli.inference.novelty import Novelty


def evaluate(
    checkpoint: options.Checkpoint = None,
    file: Annotated[
        Path | None, Argument(help="Score this text instead of the run's validation split.")
    ] = None,
    ckpt: options.CheckpointOption = None,
    per_line: Annotated[
        bool, Option("--per-line", help="Score each line or record of FILE.")
    ] = False,
    novelty: Annotated[
        bool, Option("--novelty", help="Sample, and measure how much is copied from the text.")
    ] = False,
    context: Annotated[
        int | None, Option(help="Score windows of this length instead of block_size.")
    ] = None,
    stride: Annotated[
        int | None, Option(help="Start a window every N characters. A lower N gives more context.")
    ] = None,
    as_json: options.Json = False,
    encoding: Annotated[
        str | None,
        Option(help="Read FILE in this encoding. Without FILE, it applies to the run's text."),
    ] = None,
    errors: options.Errors = None,
    column: options.Column = None,
    separator: options.Separator = None,
    by: options.By = None,
    category: Annotated[str | None, Option(help="Score all of FILE as this category.")] = None,
    text_format: Annotated[
        str | None,
        Option("--format", help="Pass 'text' to score a CSV or JSON file as plain text."),
    ] = None,
    device: options.Device = "auto",
    data: options.Data = None,
) -> None:
    """Score a model on a text, or measure how much it copies from its training text."""
    if ckpt and not file:  # In `gpt eval --ckpt RUN FILE`, the first argument is FILE.
        checkpoint, file = None, checkpoint
    if not file and (column or separator or by or text_format or errors):
        raise GptError("--column, --separator, --by, --format and --errors all need a FILE.")
    if per_line and (file is None or novelty or (context, stride) != (None, None)):
        raise GptError(
            "--per-line needs a FILE, and cannot be combined with --novelty, --context or --stride."
        )
    training_encoding = None if file else encoding
    model = options.load(options.one_checkpoint(checkpoint, ckpt), device, data, training_encoding)
    reading: dict[str, Any] = {
        "encoding": encoding, "errors": errors, "column": column or None,
        "separator": separator, "by": by, "category": category, "format": text_format,
    }  # fmt: skip
    if file and model.was_trained_on(file):
        notify(f"The model has trained on {show_path(file)}, so this loss flatters it.")
    with ignore_closed_pipe():
        if file and per_line:
            _print_line_scores(model, file, reading, as_json)
            return
        if file:
            score = model.evaluate_file(file, context=context, stride=stride, **reading)
        else:
            score = model.evaluate(context=context, stride=stride, category=category)
        _report_unknown(score.unknown, "They were skipped.")
        _print_score(model, score, model.novelty() if novelty else None, as_json, file is None)


def _print_score(
    model: "LanguageModel",
    score: "Score",
    novelty: "Novelty | None",
    as_json: bool,
    is_validation: bool,
) -> None:
    """Prints a text's loss beside a baseline."""
    from gpt_cli.reporting.summary import describe_baseline
    from gpt_cli.reporting.verdict import verdict
    from gpt_cli.runs.checkpoint import NAMES

    # A checkpoint in its run's folder gets a verdict, with advice, on how its training went.
    advice = verdict(model.path.parent) if model.path.name in NAMES else None
    baseline = score.baseline_bits_per_char
    if as_json:
        fields = _as_dict(score) | {"bzip2_bits_per_char": score.bzip2_bits_per_char}
        fields |= {"baseline_bits_per_char": baseline, "verdict": advice}
        if model.categories:
            fields["categories"] = {name: _as_dict(s) for name, s in score.categories.items()}
        print_json(fields | _novelty_fields(novelty))
        return

    result = (
        f"Loss {score.loss:.4f} nats per character over {score.characters:,} characters: "
        f"{score.bits_per_char:.3f} bits."
    )
    if skipped := sum(score.unknown.values()):
        result += f" That leaves out {skipped:,} characters that the model cannot write."
    print_lines(result)
    if baseline is None:
        print_lines("There is no baseline without the training text. Pass --data for one.")
    else:
        print_lines(describe_baseline(baseline))
    if score.categories:
        _print_categories(score)
    if is_validation and (left_out := model.categories.keys() - score.categories):
        names = join_first(sorted(left_out), 5)
        print_lines(f"These categories have no validation text, so are not scored: {names}.")
    if advice:
        print_lines(advice)
    if novelty:
        _print_novelty(novelty, is_list=model.tokenizer.is_list)


def _print_line_scores(
    model: "LanguageModel", path: Path, reading: dict[str, Any], as_json: bool
) -> None:
    numbered = enumerate(model.files_to_score(path, **reading).lines(), 1)
    rows = ((number, line, category) for number, (line, category) in numbered if line.strip())
    # `tee` lets three readers share the rows without holding the whole file in memory.
    to_print, for_lines, for_categories = itertools.tee(rows, 3)
    lines = (line for _, line, _ in for_lines)
    categories = (category for _, _, category in for_categories)
    scores = model.evaluate_lines(lines, categories)
    unknown = Counter[str]()
    for (number, line, _), score in zip(to_print, scores, strict=True):
        unknown.update(score.unknown)
        if as_json:
            print_json({"line": number, "text": line} | _as_dict(score))
        else:
            print_lines(f"{score.loss:.4f}\t" + line.replace("\n", "\\n"))
    _report_unknown(unknown, "Lines that have them get an infinite loss.")


def _print_categories(score: "Score") -> None:
    """Prints a table of each category's loss, largest category first.

    The name is the last column, so that the columns line up in any writing system.
    """
    largest = sorted(score.categories.items(), key=lambda pair: -pair[1].characters)
    rows = [f"{each.loss:8.4f}{each.characters:>12,}  {name}" for name, each in largest]
    print_lines("", f"{'loss':>8}{'characters':>12}  category", *rows, "")


def _as_dict(score: "Score") -> dict[str, Any]:
    scored = math.isfinite(score.loss)  # JSON has no infinity.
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
            f"The text has characters outside the vocabulary, {sum(unknown.values()):,} in all: "
            f"{name_characters(unknown)}. {effect}"
        )


def _novelty_fields(novelty: "Novelty | None") -> dict[str, Any]:
    if novelty is None:
        return {}
    validation = asdict(novelty.validation) if novelty.validation else {}
    return asdict(novelty.samples) | {f"val_{key}": value for key, value in validation.items()}


def _print_novelty(novelty: "Novelty", is_list: bool) -> None:
    passages = f"verbatim passages of {novelty.long_copy} or more"
    if is_list:
        what, reference = f"whole items, and items with {passages} characters", "real items"
    else:
        what, reference = f"characters in {passages}", "validation"
    print_lines("", f"Copied from the training text ({what}):")
    print_lines(f"{'':16}copied_share  longest_copy")
    for name, copying in (("samples", novelty.samples), (reference, novelty.validation)):
        if copying:
            print_lines(f"  {name:14}{copying.copied_share:>12.1%}{copying.longest_copy:>14,}")
    if is_list:
        print_lines("A real item counts as copied if it is also found elsewhere in the data.")
