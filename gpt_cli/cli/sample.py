"""The `gpt sample` command."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpt_cli.cli.options import (
    Checkpoint,
    CheckpointOption,
    Data,
    Device,
    Json,
    load,
    one_checkpoint,
    print_json,
)
from gpt_cli.config.sampling import TEMPERATURE, Sampling
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, until_the_reader_leaves, write_result

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel

RULE = "-" * 40 + "\n"


def sample(
    checkpoint: Checkpoint = None,
    ckpt: CheckpointOption = None,
    prompt: Annotated[str, Option(help="The text to continue; for lists, each item's start.")] = "",
    length: Annotated[
        int | None, Option(help="New characters: 500 by default. For lists, the most in an item.")
    ] = None,
    num_samples: Annotated[int, Option("--num-samples", "-n", help="How many to draw.")] = 1,
    temperature: Annotated[
        float, Option(help="Lower is safer, higher is wilder, 0 is greedy.")
    ] = TEMPERATURE,
    top_k: Annotated[int | None, Option(help="Draw from the K likeliest characters.")] = None,
    top_p: Annotated[
        float | None, Option(help="Draw from the likeliest that together hold this probability.")
    ] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same text.")] = None,
    stop: Annotated[
        list[str] | None, Option(help="End each sample just before this text. Repeatable.")
    ] = None,
    new_only: Annotated[
        bool, Option("--new-only", help="Only samples that are new and quote no long passage.")
    ] = False,
    category: Annotated[
        str | None,
        Option(help="For a model trained with --by. Without it, they come as they occur."),
    ] = None,
    match: Annotated[
        str | None, Option(help="Only samples that fit this regular expression as a whole: '.*ia'.")
    ] = None,
    no_prompt: Annotated[bool, Option("--no-prompt", help="Leave the prompt out.")] = False,
    interactive: Annotated[
        bool, Option("--interactive", help="Load once, then continue each line that you type.")
    ] = False,
    as_json: Json = False,
    device: Device = "auto",
    data: Data = None,
) -> None:
    """Generate text from a trained model."""
    options = {
        "length": length, "num_samples": num_samples, "temperature": temperature, "top_k": top_k,
        "top_p": top_p, "seed": seed, "stop": stop, "new_only": new_only, "category": category,
        "match": match, "no_prompt": no_prompt,
    }  # fmt: skip
    Sampling.checked(options)
    model = load(one_checkpoint(checkpoint, ckpt), device, data)
    with until_the_reader_leaves():
        if not interactive:
            _print_samples(model, prompt, options, as_json)
            return
        for typed in _typed_lines():
            try:
                _print_samples(model, prompt + typed, options, as_json)
            except GptError as error:
                notify(f"Error: {error}")
            except KeyboardInterrupt:
                notify("")


def _print_samples(
    model: "LanguageModel", prompt: str, options: dict[str, Any], as_json: bool
) -> None:
    from gpt_cli.data.items import has_one_line_items

    text_format = model.config.data.format
    between = "\n" if text_format == "paragraphs" else RULE
    if has_one_line_items(text_format, model.vocabulary.characters) and text_format != "paragraphs":
        between = ""
    for index, pieces in enumerate(model.samples(prompt, **options)):
        if as_json:
            named = {"category": pieces.category} if model.categories else {}
            print_json({"text": "".join(pieces)} | named)
            continue
        write_result(between if index else "")
        for piece in pieces:
            write_result(piece)
        write_result("\n")


def _typed_lines() -> Iterator[str]:
    typing = sys.stdin.isatty()
    if typing:
        notify("Type a prompt and press Enter. Ctrl-C cuts a sample short; Ctrl-D leaves.")
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() editing and history)
    with suppress(EOFError):
        while True:
            yield input("> " if typing and sys.stdout.isatty() else "").removesuffix("\r")
