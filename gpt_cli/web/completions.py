"""Answers POST /v1/completions as OpenAI's API does, with one character as one token."""

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gpt_cli.config.defaults import TEMPERATURE
from gpt_cli.config.sampling import Sampling
from gpt_cli.config.values import NonNegativeFloat, NonNegativeInt, PositiveInt, as_list
from gpt_cli.data.vocabulary import normalise
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.sampling.sampler import TEXT_LENGTH, Sample
from gpt_cli.web.logprobs import logprobs_of
from gpt_cli.web.model_store import ModelStore
from gpt_cli.web.protocol import EventStream, event_response, read_body
from gpt_cli.web.request_scheduler import OnStep, RequestScheduler

MAX_PROMPT = 20_000
MAX_TOKENS = 10_000
MAX_CHOICES = 128
MAX_TOTAL_TOKENS = 200_000
MAX_LOGPROBS = 20

Prompt = Annotated[str, Field(max_length=MAX_PROMPT), AfterValidator(normalise)]
ShortText = Annotated[str, Field(max_length=200)]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class CompletionRequest(BaseModel):
    """Holds the body of a completion request, and checks it against the server's limits."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    prompt: Annotated[list[Prompt], BeforeValidator(as_list), Field(min_length=1)] = [""]
    max_tokens: Annotated[NonNegativeInt, Field(le=MAX_TOKENS)] | None = None
    temperature: NonNegativeFloat = TEMPERATURE
    top_p: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    n: PositiveInt = 1
    stop: Annotated[list[ShortText], BeforeValidator(as_list), Field(max_length=4)] = []
    seed: int | None = None
    echo: bool = False
    logprobs: Annotated[NonNegativeInt, Field(le=MAX_LOGPROBS)] | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These options are extensions to OpenAI's API.
    top_k: PositiveInt | None = None
    category: ShortText | None = None
    match: ShortText | None = None
    new_only: bool = False
    known_words: bool = False
    # Clients send these by default, so they are accepted, but only at values that have no effect.
    best_of: PositiveInt = 1
    suffix: Literal[""] = ""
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
        tokens = choices * (self.max_tokens or 0)
        if self.logprobs is not None:
            tokens += self.n * sum(map(len, self.prompt))
        if choices > MAX_CHOICES or tokens > MAX_TOTAL_TOKENS:
            raise ValueError(
                f"is too large. Over all prompts, n may be {MAX_CHOICES} at most, and n times "
                f"max_tokens (plus the prompt, with logprobs) may be {MAX_TOTAL_TOKENS:,} at most"
            )
        if self.best_of not in (1, self.n):
            raise ValueError("should have best_of equal to n, because samples are not ranked")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """Returns the sampling options under the names that `gpt sample` uses."""
        same = {"temperature", "top_k", "top_p", "stop", "category", "match"}
        options = self.model_dump(include=same | {"new_only", "known_words"})
        options |= {"length": self.max_tokens, "num_samples": self.n}
        if self.seed is not None:
            options["seed"] = self.seed % 2**64 if self.seed < 0 else self.seed
        if self.top_p == 0:  # That leaves only the likeliest character.
            options |= {"top_p": None, "top_k": 1}
        return options

    @property
    def only_scores(self) -> bool:
        """Returns whether the request is of the kind with which evaluation tools score a text."""
        scores_prompt = self.echo and self.logprobs is not None
        return self.max_tokens == 0 or (self.max_tokens == 1 and scores_prompt)


class Chunk(NamedTuple):
    """Holds a piece of generated text. `choice` is the index of its completion."""

    choice: int
    text: str
    category: str | None
    finish_reason: str | None = None
    logprobs: dict[str, list[Any]] | None = None


async def complete(store: ModelStore, scheduler: RequestScheduler, request: Request) -> Response:
    """Answers a completion request, with one JSON body or a stream of server-sent events."""
    body = await read_body(request, CompletionRequest)
    stream = scheduler.stream(request, partial(_generate, store, body))
    metadata = {
        "id": f"cmpl-{uuid.uuid4().hex}",
        "object": "text_completion",
        "created": int(time.time()),
        "model": body.model or store.runs.default_name(),
    }
    if body.stream:
        return await event_response(_events(body, metadata, stream))
    choices = _choices([chunk async for chunks in stream for chunk in chunks])
    return JSONResponse(metadata | {"choices": choices, "usage": _usage(body, choices)})


def _generate(store: ModelStore, body: CompletionRequest, on_step: OnStep) -> Iterator[Chunk]:
    """Yields the chunks of each completion in turn. The last of each has the finish reason."""
    model = store.model(body.model, with_text=body.new_only or body.known_words)
    for prompt in body.prompt:  # Reject unknown characters before anything is sent.
        model.encode(prompt)
    max_length = TEXT_LENGTH if body.max_tokens is None else body.max_tokens
    can_be_cut = body.only_scores or not model.tokenizer.is_list  # Items are otherwise whole.
    choice = 0
    for prompt in body.prompt:
        echoed = prompt if body.echo else ""
        for sample in _samples(model, prompt, body, on_step):
            completion, unsent, logprobs = "", "", None
            if body.logprobs is None:
                yield Chunk(choice, echoed, sample.category)
                for text in sample:
                    completion += text
                    yield Chunk(choice, text, sample.category)
            else:  # The text is scored when it is whole, and is sent together with its scores.
                completion = "".join(sample)
                unsent = echoed + completion
                logprobs = logprobs_of(
                    model, prompt, completion, sample.category,
                    echo=body.echo, top=body.logprobs, on_step=on_step,
                )  # fmt: skip
            reason = "length" if can_be_cut and len(completion) == max_length else "stop"
            yield Chunk(choice, unsent, sample.category, reason, logprobs)
            choice += 1


def _samples(
    model: LanguageModel, prompt: str, body: CompletionRequest, on_step: OnStep
) -> Iterable[Sample]:
    if not body.only_scores:
        return model.samples(prompt, on_step=on_step, no_prompt=True, **body.options)
    sampler = model.sampler(prompt, Sampling.parse(body.options), on_step)
    # A score must not depend on a random category, or on whether an item happens to end here.
    category = model.category_or_largest(body.category)
    streams = [sampler.stream(category) for _ in range(body.n)]
    return [Sample(itertools.islice(stream, body.max_tokens), category) for stream in streams]


async def _events(
    body: CompletionRequest, metadata: dict[str, Any], stream: EventStream
) -> EventStream:
    """Turns a stream of chunks into the events of a streamed completion."""
    sent = []
    async with aclosing(stream):
        async for chunks in stream:
            choices = _choices(chunks)
            sent += choices
            yield [metadata | {"choices": [choice]} for choice in choices]
    if body.stream_options.include_usage:
        yield [metadata | {"choices": [], "usage": _usage(body, sent)}]


def _choices(chunks: list[Chunk]) -> list[dict[str, Any]]:
    """Joins the chunks into the entries of the response's `choices` list."""
    choices: dict[int, dict[str, Any]] = {}
    for index, text, category, finish_reason, logprobs in chunks:
        choice = choices.setdefault(index, {"index": index, "text": ""})
        choice["text"] += text
        choice |= {"finish_reason": finish_reason, "logprobs": logprobs}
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
