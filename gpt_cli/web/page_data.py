"""Supplies the data that the web page requests. Each function answers one request."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from gpt_cli.config.sampling import Sampling
from gpt_cli.config.values import NonNegativeInt, PositiveInt
from gpt_cli.errors import as_flag
from gpt_cli.inference.novelty import CopyCheck
from gpt_cli.reporting.inspection_view import describe_distance, surprise_level
from gpt_cli.reporting.symbols import visible
from gpt_cli.terminal import quoted
from gpt_cli.web import run_descriptions
from gpt_cli.web.completions import MAX_CHOICES, MAX_TOKENS, MAX_TOTAL_TOKENS, Prompt, ShortText
from gpt_cli.web.model_store import ModelStore
from gpt_cli.web.request_scheduler import OnStep

ALTERNATIVES = 8  # how many of the likeliest next characters the page shows


class EmptyRequest(BaseModel):
    pass


class SweepRequest(BaseModel):
    models: list[str]


class RunRequest(BaseModel):
    model: str


class TextRequest(RunRequest):
    text: Prompt
    category: ShortText | None = None


class NextCharacterRequest(TextRequest):
    actual: Annotated[str, Field(max_length=1)] = ""  # the character that follows the text


class ItemsRequest(RunRequest):
    items: Annotated[list[str], Field(max_length=MAX_CHOICES)]


class WriteRequest(Sampling):
    """Holds the options of `gpt sample`, within the server's limits."""

    model: str
    prompt: Prompt = ""
    length: Annotated[NonNegativeInt, Field(le=MAX_TOKENS)] | None = None
    num_samples: Annotated[PositiveInt, Field(le=MAX_CHOICES)] = 1
    stop: Annotated[list[ShortText], Field(max_length=4)] = []  # noqa: RUF012
    match: ShortText | None = None

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.num_samples * (self.length or 0) > MAX_TOTAL_TOKENS:
            raise ValueError(f"should ask for at most {MAX_TOTAL_TOKENS:,} characters in all")
        return self


def runs(store: ModelStore, body: EmptyRequest, on_step: OnStep) -> dict[str, Any]:
    """Looks for the runs again, and returns a summary of each."""
    described = [run_descriptions.describe(*run) for run in store.runs.scan().items()]
    details = ("settings", "train_losses", "val_losses")
    return {"runs": [{key: run[key] for key in run if key not in details} for run in described]}


def run(store: ModelStore, body: RunRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns a run's state, settings and loss curves."""
    return run_descriptions.describe(body.model, store.runs.path(body.model))


def sweep(store: ModelStore, body: SweepRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns the runs of a sweep in the groups of `gpt compare`, the best first."""
    paths = {name: store.runs.path(name) for name in body.models}
    return {"groups": run_descriptions.describe_groups(paths)}


def write(store: ModelStore, body: WriteRequest, on_step: OnStep) -> Iterator[dict[str, Any]]:
    """Yields an event for each batch of tries, each new sample, and each piece of its text."""
    model = store.model(body.model, with_text=body.new_only or body.known_words)
    options = body.model_dump(exclude={"model", "prompt", "no_prompt"})
    batches = model.samples(body.prompt, on_step=on_step, no_prompt=True, **options).batches()
    yield {"tries": 0}
    for samples, tries in batches:
        yield {"tries": tries}
        for sample in samples:
            pieces = iter(sample)
            start = body.prompt + next(pieces, "")  # An item comes whole, as one piece.
            yield {"sample": {"text": start, "category": sample.category}}
            for text in pieces:
                yield {"text": text}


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
        {
            "layer": layer,
            "head": head,
            "weights": weights.astype(float).round(4).tolist(),
            "strongest": int(weights.argmax()),
            "distance": describe_distance(len(weights) - 1 - int(weights.argmax())),
        }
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
    check = CopyCheck(store.model(body.model, with_text=True).corpora)
    return {"seen": check.are_copied(body.items)}


def command(store: ModelStore, body: WriteRequest, on_step: OnStep) -> dict[str, Any]:
    """Returns the `gpt sample` command that generates the same text as this request."""
    path, from_here = store.runs.path_for_command(body.model)
    words = ["gpt", "sample", f"./{path}" if path.startswith("-") else path]
    for name, value in ({"prompt": body.prompt} | body.model_dump(exclude={"model"})).items():
        flag = as_flag(name)
        if value in ("", None) or value == getattr(Sampling(), name, None):
            continue
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return {"command": quoted(words), "from_here": from_here}
