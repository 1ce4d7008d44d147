"""The data that the web page requests besides completions. Each function answers one request."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from gpt_cli.config.sampling import Sampling
from gpt_cli.inference.novelty import CopyCheck
from gpt_cli.reporting.inspection_view import surprise_level
from gpt_cli.reporting.symbols import visible
from gpt_cli.terminal import quoted
from gpt_cli.web.completions import MAX_CHOICES, CompletionRequest, Prompt, ShortText
from gpt_cli.web.model_store import ModelStore
from gpt_cli.web.request_scheduler import OnStep

ALTERNATIVES = 8  # how many of the likeliest next characters the page shows


class RunRequest(BaseModel):
    model: str


class TextRequest(RunRequest):
    text: Prompt
    category: ShortText | None = None


class NextCharacterRequest(TextRequest):
    actual: Annotated[str, Field(max_length=1)] = ""  # the character that follows the text


class ItemsRequest(RunRequest):
    items: Annotated[list[str], Field(max_length=MAX_CHOICES)]


def run(store: ModelStore, body: RunRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns a run's state, settings and loss curves."""
    return store.describe(body.model)


def load(store: ModelStore, body: RunRequest, on_step: OnStep) -> dict[str, Any]:
    """Loads a run's model, and returns the training step of its checkpoint."""
    return {"step": store.model(body.model).progress.step}


def surprise(store: ModelStore, body: TextRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns each character of the text with its loss in nats and its level of surprise."""
    inspector = store.model(body.model).inspector(body.text, body.category)
    characters = [
        {"character": c, "symbol": visible(c), "nats": nats, "level": surprise_level(nats)}
        for c, nats in inspector.characters(on_step)
    ]
    return {"characters": characters}


def next_character(
    store: ModelStore, body: NextCharacterRequest, on_step: OnStep
) -> dict[str, Any]:
    """Returns the likeliest next characters after the text, and the last position's attention."""
    inspector = store.model(body.model).inspector(body.text, body.category)
    alternatives = [
        {"character": character, "symbol": visible(character), "probability": probability}
        for rank, (character, probability) in enumerate(inspector.next())
        if rank < ALTERNATIVES or character == body.actual
    ]
    heads = [
        {"layer": layer, "head": head, "weights": weights.astype(float).round(4).tolist()}
        for layer, maps in enumerate(inspector.attention(), 1)
        for head, weights in enumerate(maps[:, -1], 1)
    ]
    return {
        "alternatives": alternatives,
        "window": list(map(visible, inspector.window)),
        "heads": heads,
    }


def seen(store: ModelStore, body: ItemsRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns for each item whether `--new-only` would reject it as a copy."""
    check = CopyCheck(store.texts(store.model(body.model)))
    return {"seen": check.are_copied(body.items)}


def command(store: ModelStore, body: CompletionRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns the `gpt sample` command that generates the same text as this request."""
    path, from_here = store.path_for_command(body.model)
    words = ["gpt", "sample", f"./{path}" if path.startswith("-") else path]
    for name, value in ({"prompt": body.prompt[0]} | body.options).items():
        flag = f"--{name.replace('_', '-')}"
        if value in ("", None) or value == getattr(Sampling(), name, None):
            continue
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return {"command": quoted(words), "from_here": from_here}
