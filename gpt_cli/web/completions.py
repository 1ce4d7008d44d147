"""The OpenAI-compatible endpoint POST /v1/completions, in which one token is one character."""

import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from gpt_cli.config.sampling import TEMPERATURE
from gpt_cli.config.values import Count, Real, Whole, listed
from gpt_cli.inference.sampling.sampler import TEXT_LENGTH
from gpt_cli.web.http_errors import describe_error, read_body
from gpt_cli.web.model_store import ModelStore
from gpt_cli.web.request_scheduler import OnStep, RequestScheduler

MAX_PROMPT = 20_000
MAX_TOKENS = 10_000
MAX_CHOICES = 128
MAX_TOTAL_TOKENS = 200_000

Prompt = Annotated[str, Field(max_length=MAX_PROMPT)]
ShortText = Annotated[str, Field(max_length=200)]


class StreamOptions(BaseModel):
    include_usage: bool = False


class CompletionRequest(BaseModel):
    """The body of a completion request."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    prompt: Annotated[list[Prompt], BeforeValidator(listed), Field(min_length=1)] = [""]
    max_tokens: Annotated[Whole, Field(le=MAX_TOKENS)] | None = None
    temperature: Real = TEMPERATURE
    top_p: Annotated[Real, Field(gt=0, le=1)] | None = None
    n: Count = 1
    stop: Annotated[list[ShortText], BeforeValidator(listed), Field(max_length=4)] = []
    seed: Whole | None = None
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These options are extensions to OpenAI's API.
    top_k: Count | None = None
    category: ShortText | None = None
    match: ShortText | None = None
    new_only: bool = False
    known_words: bool = False
    # Clients send these by default, so they are accepted, but only at values that have no effect.
    best_of: Literal[1] = 1
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    presence_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}
    user: str = ""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        choices = self.n * len(self.prompt)
        if choices > MAX_CHOICES or choices * (self.max_tokens or 0) > MAX_TOTAL_TOKENS:
            raise ValueError(
                f"Over all prompts, n may be {MAX_CHOICES} at most, and n times max_tokens may be "
                f"{MAX_TOTAL_TOKENS:,} at most"
            )
        return self

    @property
    def options(self) -> dict[str, Any]:
        """Returns the sampling options under the names that `gpt sample` uses."""
        same = {"temperature", "top_k", "top_p", "stop", "seed", "category", "match"}
        same |= {"new_only", "known_words"}
        return {"length": self.max_tokens, "num_samples": self.n} | self.model_dump(include=same)


class Chunk(NamedTuple):
    """A piece of generated text. `choice` is the index of the completion that it belongs to."""

    choice: int
    text: str
    finish_reason: str | None
    category: str | None


async def complete(store: ModelStore, scheduler: RequestScheduler, request: Request) -> Response:
    """Answers a completion request, with one JSON body or a stream of server-sent events."""
    body = await read_body(request, CompletionRequest)
    stream = scheduler.stream(request, partial(_generate, store, body))
    # Wait for the first output before responding, so that a bad request gets an error status.
    chunks = await anext(stream)
    metadata = {
        "id": f"cmpl-{uuid.uuid4().hex}",
        "object": "text_completion",
        "created": int(time.time()),
        "model": body.model or next(iter(store.paths)),
    }
    if body.stream:
        events = _events(body, metadata, chunks, stream)
        return StreamingResponse(events, media_type="text/event-stream")
    async for later_chunks in stream:
        chunks += later_chunks
    choices = _choices(chunks)
    return JSONResponse(metadata | {"choices": choices, "usage": _usage(body, choices)})


def _generate(store: ModelStore, body: CompletionRequest, on_step: OnStep) -> Iterator[Chunk]:
    """Yields the chunks of each completion in turn. Its last chunk has the finish reason."""
    model = store.model(body.model)
    if body.new_only or body.known_words:
        # Read the text here, where an error does not show its path to the client.
        store.texts(model)
    for prompt in body.prompt:  # Reject unknown characters before anything is sent.
        model.encode(prompt)
    max_length = TEXT_LENGTH if body.max_tokens is None else body.max_tokens
    choice = 0
    for prompt in body.prompt:
        for sample in model.samples(prompt, on_step=on_step, no_prompt=True, **body.options):
            if body.echo:
                yield Chunk(choice, prompt, None, sample.category)
            length = 0
            for text in sample:
                length += len(text)
                yield Chunk(choice, text, None, sample.category)
            # The length limit can only cut running text, because list items are always complete.
            was_cut = model.config.data.format == "text" and length == max_length
            yield Chunk(choice, "", "length" if was_cut else "stop", sample.category)
            choice += 1


async def _events(
    body: CompletionRequest,
    metadata: dict[str, Any],
    chunks: list[Chunk],
    stream: AsyncGenerator[list[Chunk], None],
) -> AsyncIterator[str]:
    """Yields the server-sent events for the first `chunks`, and then for the rest of `stream`."""
    sent = []
    async with aclosing(stream):
        try:
            while chunks:
                choices = _choices(chunks)
                sent += choices
                yield "".join(_event(metadata | {"choices": [choice]}) for choice in choices)
                chunks = await anext(stream, [])
        except ClientDisconnect:
            return
        except Exception as error:
            _, error_body = describe_error(error)
            yield _event(error_body)
            return
    if body.stream_options.include_usage:
        yield _event(metadata | {"choices": [], "usage": _usage(body, sent)})
    yield "data: [DONE]\n\n"


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _choices(chunks: list[Chunk]) -> list[dict[str, Any]]:
    """Joins the chunks into the entries of the response's `choices` list."""
    choices: dict[int, dict[str, Any]] = {}
    for index, text, finish_reason, category in chunks:
        choice = choices.setdefault(index, {"index": index, "text": "", "logprobs": None})
        choice["text"] += text
        choice["finish_reason"] = finish_reason
        if category is not None:
            choice["category"] = category
    return list(choices.values())


def _usage(body: CompletionRequest, choices: list[dict[str, Any]]) -> dict[str, int]:
    prompt = sum(map(len, body.prompt))
    generated = sum(len(choice["text"]) for choice in choices)
    if body.echo:
        generated -= body.n * prompt
    return {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
    }
