"""The OpenAI-compatible endpoint POST /v1/completions, in which one token is one character."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from gpt_cli.config.sampling import TEMPERATURE
from gpt_cli.config.values import Count, Real, Whole, listed
from gpt_cli.inference.sampling.generation import TEXT_LENGTH
from gpt_cli.web.refusal import explained, read_body
from gpt_cli.web.shelf import Shelf
from gpt_cli.web.work import Workshop

MAX_PROMPT, MAX_TOKENS, MAX_CHOICES, MAX_TOTAL = 20_000, 10_000, 128, 200_000

Text = Annotated[str, Field(max_length=MAX_PROMPT)]
Short = Annotated[str, Field(max_length=200)]


class StreamOptions(BaseModel):
    include_usage: bool = False


class Completion(BaseModel):
    """The body of a completion request."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    prompt: Annotated[list[Text], BeforeValidator(listed), Field(min_length=1)] = [""]
    max_tokens: Annotated[Whole, Field(le=MAX_TOKENS)] | None = None
    temperature: Real = TEMPERATURE
    top_p: Annotated[Real, Field(gt=0, le=1)] | None = None
    n: Count = 1
    stop: Annotated[list[Short], BeforeValidator(listed), Field(max_length=4)] = []
    seed: Whole | None = None
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These options are extensions to OpenAI's API.
    top_k: Count | None = None
    category: Short | None = None
    match: Short | None = None
    new_only: bool = False
    # Clients send these by default, so they are accepted, but only at values that have no effect.
    best_of: Literal[1] = 1
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    presence_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}
    user: str = ""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return (
            {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given
        )

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        choices = self.n * len(self.prompt)
        if choices > MAX_CHOICES or choices * (self.max_tokens or 0) > MAX_TOTAL:
            raise ValueError(
                f"n may be {MAX_CHOICES} at most, and n times max_tokens {MAX_TOTAL:,}, "
                "counted over all prompts"
            )
        return self

    @property
    def options(self) -> dict[str, Any]:
        """Returns the sampling options under the names that `gpt sample` uses."""
        same = {"temperature", "top_k", "top_p", "stop", "seed", "category", "match", "new_only"}
        return {"length": self.max_tokens, "num_samples": self.n} | self.model_dump(include=same)


class Piece(NamedTuple):
    """A piece of generated text. `choice` is the index of the completion that it belongs to."""

    choice: int
    text: str
    finish_reason: str | None
    category: str | None


async def complete(shelf: Shelf, workshop: Workshop, request: Request) -> Response:
    """Answers a completion request, with one JSON body or a stream of server-sent events."""
    asked = await read_body(request, Completion)
    lots = workshop.results(request, partial(_draw, shelf, asked))
    # Wait for the first output before responding, so that a bad request gets an error status.
    first = await anext(lots)
    head = {
        "id": f"cmpl-{uuid.uuid4().hex}",
        "object": "text_completion",
        "created": int(time.time()),
    }
    head["model"] = asked.model or next(iter(shelf.paths))
    if asked.stream:
        return StreamingResponse(_events(asked, head, first, lots), media_type="text/event-stream")
    choices = _choices(first + [piece async for lot in lots for piece in lot])
    return JSONResponse(head | {"choices": choices, "usage": _usage(asked, choices)})


def _draw(shelf: Shelf, asked: Completion, on_step: Callable[[], None]) -> Iterator[Piece]:
    """Yields the pieces of each completion in turn. Its last piece has the finish reason."""
    model = shelf.model(asked.model)
    if asked.new_only:
        shelf.texts(model)
    options: dict[str, Any] = {"on_step": on_step, "no_prompt": True, **asked.options}
    for prompt in asked.prompt:  # Reject unknown characters before anything is sent.
        model.encode(prompt)
    samples = ((p, sample) for p in asked.prompt for sample in model.samples(p, **options))
    length = TEXT_LENGTH if asked.max_tokens is None else asked.max_tokens
    for choice, (prompt, sample) in enumerate(samples):
        if asked.echo:
            yield Piece(choice, prompt, None, sample.category)
        size = 0
        for text in sample:
            size += len(text)
            yield Piece(choice, text, None, sample.category)
        # The length limit can only cut running text, because list items are always complete.
        cut = model.config.data.format == "text" and size == length
        yield Piece(choice, "", "length" if cut else "stop", sample.category)


async def _events(
    asked: Completion, head: dict[str, Any], lot: list[Piece], lots: Any
) -> AsyncIterator[str]:
    """Yields the server-sent events for the first list of pieces, `lot`, and then for `lots`."""
    sent = []
    async with aclosing(lots):
        try:
            while lot:
                choices = _choices(lot)
                sent += choices
                yield "".join(_event(head | {"choices": [choice]}) for choice in choices)
                lot = await anext(lots, [])
        except ClientDisconnect:
            return
        except Exception as error:
            yield _event(explained(error)[1])
            return
    if asked.stream_options.include_usage:
        yield _event(head | {"choices": [], "usage": _usage(asked, sent)})
    yield "data: [DONE]\n\n"


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _choices(pieces: list[Piece]) -> list[dict[str, Any]]:
    """Joins the pieces into the entries of the response's `choices` list."""
    choices: dict[int, dict[str, Any]] = {}
    for index, text, finish_reason, category in pieces:
        choice = choices.setdefault(index, {"index": index, "text": "", "logprobs": None})
        choice["text"] += text
        choice["finish_reason"] = finish_reason
        if category is not None:
            choice["category"] = category
    return list(choices.values())


def _usage(asked: Completion, choices: list[dict[str, Any]]) -> dict[str, int]:
    read = sum(map(len, asked.prompt))
    drawn = sum(len(choice["text"]) for choice in choices) - asked.echo * asked.n * read
    return {"prompt_tokens": read, "completion_tokens": drawn, "total_tokens": read + drawn}
