"""The data that the web page requests besides completions. Each function answers one request."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from gpt_cli.config.sampling import Sampling
from gpt_cli.inference.novelty import CopyCheck
from gpt_cli.reporting.inspection_view import grade_of
from gpt_cli.reporting.symbols import visible
from gpt_cli.terminal import quoted
from gpt_cli.web.completions import MAX_CHOICES, Completion, Short, Text
from gpt_cli.web.shelf import Shelf

ALTERNATIVES = 8

Step = Callable[[], None]


class Run(BaseModel):
    model: str


class Passage(Run):
    text: Text
    category: Short | None = None


class Choice(Passage):
    chosen: Annotated[str, Field(max_length=1)] = ""  # the character that follows the text


class Items(Run):
    items: Annotated[list[str], Field(max_length=MAX_CHOICES)]


def run(shelf: Shelf, asked: Run, on_step: Step) -> dict[str, Any]:
    """Returns a run's state, settings and loss curves."""
    return shelf.describe(asked.model)


def load(shelf: Shelf, asked: Run, on_step: Step) -> dict[str, Any]:
    """Loads a run's model, and returns the training step of its checkpoint."""
    return {"step": shelf.model(asked.model).progress.step}


def surprise(shelf: Shelf, asked: Passage, on_step: Step) -> dict[str, Any]:
    """Returns each character of the text with its loss in nats and its grade for display."""
    seen = shelf.model(asked.model).inspector(asked.text, asked.category)
    characters = [
        {"character": c, "symbol": visible(c), "nats": nats, "grade": grade_of(nats)}
        for c, nats in seen.characters(on_step)
    ]
    return {"characters": characters}


def choice(shelf: Shelf, asked: Choice, on_step: Step) -> dict[str, Any]:
    """Returns the likeliest next characters after the text, and the last position's attention."""
    seen = shelf.model(asked.model).inspector(asked.text, asked.category)
    alternatives = [
        {"character": character, "symbol": visible(character), "probability": probability}
        for rank, (character, probability) in enumerate(seen.next())
        if rank < ALTERNATIVES or character == asked.chosen
    ]
    heads = [
        {"layer": layer, "head": head, "weights": weights.astype(float).round(4).tolist()}
        for layer, maps in enumerate(seen.attention(), 1)
        for head, weights in enumerate(maps[:, -1], 1)
    ]
    return {"alternatives": alternatives, "window": list(map(visible, seen.window)), "heads": heads}


def seen(shelf: Shelf, asked: Items, on_step: Step) -> dict[str, Any]:
    """Returns for each item whether `--new-only` would reject it as a copy."""
    check = CopyCheck(shelf.texts(shelf.model(asked.model)))
    return {"seen": check.are_copied(asked.items)}


def command(shelf: Shelf, asked: Completion, on_step: Step) -> dict[str, Any]:
    """Returns the `gpt sample` command that generates the same text as this request."""
    path, from_here = shelf.typed(asked.model)
    words = ["gpt", "sample", f"./{path}" if path.startswith("-") else path]
    for name, value in ({"prompt": asked.prompt[0]} | asked.options).items():
        flag = f"--{name.replace('_', '-')}"
        if value in ("", None) or value == getattr(Sampling(), name, None):
            continue
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return {"command": quoted(words), "from_here": from_here}
