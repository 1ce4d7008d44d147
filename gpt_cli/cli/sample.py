"""`gpt sample` prints text that a model generates, for one prompt or for each typed line."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpt_cli.cli import options
from gpt_cli.config.defaults import TEMPERATURE
from gpt_cli.errors import GptError, as_flag
from gpt_cli.terminal import ignore_closed_pipe, notify, print_json, write_result

if TYPE_CHECKING:
    from gpt_cli.inference.language_model import LanguageModel

DIVIDER = "-" * 40 + "\n"


def sample(
    checkpoint: options.Checkpoint = None,
    ckpt: options.CheckpointOption = None,
    prompt: Annotated[str, Option(help="Continue this text. In a list, it starts each item.")] = "",
    length: Annotated[
        int | None,
        Option(help="Generate this many characters (default 500). In a list, it limits each item."),
    ] = None,
    num_samples: Annotated[int, Option("--num-samples", "-n", help="Make this many samples.")] = 1,
    temperature: Annotated[
        float, Option(help="Lower is safer, higher is wilder, and 0 is greedy.")
    ] = TEMPERATURE,
    top_k: Annotated[int | None, Option(help="Sample from the K likeliest characters.")] = None,
    top_p: Annotated[
        float | None,
        Option(help="Sample from the likeliest characters that together have this probability."),
    ] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same text.")] = None,
    stop: Annotated[
        list[str] | None,
        Option(help="End each sample before this text. You can give several."),
    ] = None,
    new_only: Annotated[
        bool, Option("--new-only", help="Keep only samples that are new and quote no long passage.")
    ] = False,
    known_words: Annotated[
        bool, Option("--known-words", help="Write only words of the training text or the prompt.")
    ] = False,
    category: Annotated[
        str | None,
        Option(help="Sample this category. By default, each is as common as in the training data."),
    ] = None,
    match: Annotated[
        str | None,
        Option(help="Keep only samples that fully match this regular expression, such as '.*ia'."),
    ] = None,
    no_prompt: Annotated[bool, Option("--no-prompt", help="Do not print the prompt.")] = False,
    interactive: Annotated[
        bool, Option("--interactive", help="Load once, then continue each line that you type.")
    ] = False,
    as_json: options.Json = False,
    device: options.Device = "auto",
    data: options.Data = None,
) -> None:
    """Generate text from a trained model."""
    sampling = {
        "length": length, "num_samples": num_samples, "temperature": temperature, "top_k": top_k,
        "top_p": top_p, "seed": seed, "stop": stop, "new_only": new_only, "category": category,
        "known_words": known_words, "match": match, "no_prompt": no_prompt,
    }  # fmt: skip

    from gpt_cli.config.sampling import Sampling

    Sampling.parse(sampling)  # A mistake is reported before the model takes seconds to load.
    model = options.load(options.one_checkpoint(checkpoint, ckpt), device, data)
    with ignore_closed_pipe():
        if not interactive:
            _print_samples(model, prompt, sampling, as_json)
            return
        for typed in _typed_lines():
            try:
                _print_samples(model, prompt + typed, sampling, as_json)
            except GptError as error:
                notify(f"Error: {error.message(as_flag)}")
            except KeyboardInterrupt:
                notify("")


def _print_samples(
    model: "LanguageModel", prompt: str, sampling: dict[str, Any], as_json: bool
) -> None:
    if as_json:
        _print_as_json(model, prompt, sampling)
        return
    separator = "" if model.tokenizer.has_one_line_items else DIVIDER
    if model.config.data.format == "paragraphs":
        separator = "\n"
    for index, pieces in enumerate(model.samples(prompt, **sampling)):
        write_result(separator if index else "")
        for piece in pieces:
            write_result(piece)
        write_result("\n")


def _print_as_json(model: "LanguageModel", prompt: str, sampling: dict[str, Any]) -> None:
    from gpt_cli.data.vocabulary import normalise
    from gpt_cli.inference.evaluation import sample_losses
    from gpt_cli.kernels.install import fast_copy

    without_prompt: dict[str, Any] = sampling | {"no_prompt": True}
    samples = model.samples(prompt, **without_prompt)
    prompt, module = normalise(prompt), fast_copy(model.module)
    shown_prompt = "" if sampling["no_prompt"] else prompt
    for batch, _ in samples.batches():
        written = [("".join(each), each.category) for each in batch]
        losses = sample_losses(module, model.tokenizer, prompt, written) if written else []
        for (text, category), loss in zip(written, losses, strict=True):
            category_field = {"category": category} if model.categories else {}
            print_json({"text": shown_prompt + text, **category_field, "loss": loss})


def _typed_lines() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        notify("Type a prompt and press Enter. Ctrl-C cuts a sample short, and Ctrl-D exits.")
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() editing and history)
    with suppress(EOFError):
        while True:
            yield input("> " if is_terminal and sys.stdout.isatty() else "").removesuffix("\r")
