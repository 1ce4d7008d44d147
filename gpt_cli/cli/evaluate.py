"""gpt eval"""

import itertools
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gpt_cli import api
from gpt_cli.cli.options import Checkpoint, Data, Device, Json, print_json, print_lines
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify

if TYPE_CHECKING:
    from gpt_cli.inference.evaluation import Score
    from gpt_cli.inference.language_model import LanguageModel, Novelty


def evaluate(
    ckpt: Checkpoint,
    file: Annotated[
        Path | None, Argument(help="A text to score. By default, the run's validation split.")
    ] = None,
    per_line: Annotated[bool, Option("--per-line", help="Score each line of FILE.")] = False,
    novelty: Annotated[
        bool, Option("--novelty", help="Sample, and measure how much is copied from the text.")
    ] = False,
    as_json: Json = False,
    encoding: Annotated[str | None, Option(help="Of FILE, or else of the run's text.")] = None,
    device: Device = "auto",
    data: Data = None,
) -> None:
    """Score a model on a text, or check it for quoting."""
    if per_line and (file is None or novelty):
        raise GptError("--per-line needs a FILE to score, and does not go with --novelty.")
    model = api.load(ckpt, device, data=data, encoding=None if file else encoding)
    from gpt_cli.training.history import read_metrics, verdict

    with suppress(BrokenPipeError):
        if file and per_line:
            _print_line_scores(model, file, encoding or "utf-8", as_json)
            return
        score = model.evaluate_file(file, encoding or "utf-8") if file else model.evaluate()
        _report_unknown(score.unknown)
        trend = verdict(read_metrics(model.path.parent))
        copying = model.novelty() if novelty else None
        if as_json:
            print_json(_fields(score) | {"verdict": trend} | _novelty_fields(copying))
            return
        print_lines(
            f"Loss {score.loss:.4f} nats per character over {score.characters:,} characters: "
            f"{score.bits_per_char:.3f} bits (bzip2 needs {score.bzip2_bits_per_char:.3f}).",
            *filter(None, [trend]),
            *(_novelty_lines(copying, model.config.data.format) if copying else []),
        )


def _print_line_scores(model: "LanguageModel", file: Path, encoding: str, as_json: bool) -> None:
    from gpt_cli.data.text import read_lines

    numbered = ((n, line) for n, line in enumerate(read_lines(file, encoding), 1) if line.strip())
    labels, lines = itertools.tee(numbered)
    unknown: dict[str, int] = {}
    for (number, line), score in zip(
        labels, model.evaluate_lines(x for _, x in lines), strict=True
    ):
        unknown |= {key: unknown.get(key, 0) + count for key, count in score.unknown.items()}
        if as_json:
            print_json({"line": number, "text": line} | _fields(score))
        else:
            print_lines(f"{score.loss:.4f}\t{line}")
    _report_unknown(unknown)


def _fields(score: "Score") -> dict[str, Any]:
    fields = {key: value for key, value in vars(score).items() if value is not None}
    return fields | {"bits_per_char": score.bits_per_char}


def _report_unknown(unknown: dict[str, int]) -> None:
    from gpt_cli.data.vocabulary import name_characters

    if unknown:
        notify(
            f"Characters outside the vocabulary, skipped: {sum(unknown.values()):,}. "
            f"They are {name_characters(unknown)}."
        )


def _novelty_fields(novelty: "Novelty | None") -> dict[str, Any]:
    if novelty is None:
        return {}
    validation = asdict(novelty.validation) if novelty.validation else {}
    return asdict(novelty.samples) | {f"val_{key}": value for key, value in validation.items()}


def _novelty_lines(novelty: "Novelty", text_format: str) -> list[str]:
    what = "characters in verbatim runs of 30 or more" if text_format == "text" else "whole items"
    lines = ["", f"Copied from the training text ({what}):", f"{'':16}copied_share  longest_copy"]
    for name, found in (("samples", novelty.samples), ("validation", novelty.validation)):
        if found:
            lines.append(f"  {name:14}{found.copied_share:>12.1%}{found.longest_copy:>14,}")
    return lines
