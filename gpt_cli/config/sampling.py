"""Defines and validates the options for generating text, such as `temperature` and `top_k`."""

from functools import cached_property
from typing import Annotated, Any, Self

import regex
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gpt_cli.config.defaults import TEMPERATURE
from gpt_cli.config.pattern import compile_pattern
from gpt_cli.config.values import (
    Name,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    as_list,
    without_subject,
)
from gpt_cli.errors import GptError, option

# These replace pydantic's messages for some kinds of error. Each follows the name of an option.
MESSAGES = {
    "extra_forbidden": "is not an option",
    "greater_than_equal": "should be at least {ge:,}",
    "less_than_equal": "should be at most {le:,}",
    "string_too_long": "is too long. Shorten it to {max_length:,} characters",
    "string_too_short": "should not be empty",
    "string_pattern_mismatch": "should not be blank",
    "too_long": "should have at most {max_length:,} entries",
    "too_short": "should not be empty",
    "missing": "is missing",
    "json_invalid": "is not valid JSON: {error}",
}


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    length: NonNegativeInt | None = None
    num_samples: PositiveInt = 1
    temperature: NonNegativeFloat = TEMPERATURE
    top_k: PositiveInt | None = None
    top_p: Annotated[NonNegativeFloat, Field(gt=0, le=1)] | None = None
    seed: NonNegativeInt | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)] = []
    new_only: bool = False
    known_words: bool = False
    category: Name | None = None
    match: str | None = None
    no_prompt: bool = False

    @property
    def is_greedy(self) -> bool:
        """Returns whether the likeliest character is always the one that is sampled."""
        return self.temperature == 0 or self.top_k == 1

    @cached_property
    def pattern(self) -> regex.Pattern[str] | None:
        return None if self.match is None else compile_pattern(self.match)

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        """Returns the validated options, or raises a `GptError` that names each bad one."""
        try:
            parsed = cls(**options)
        except ValidationError as error:
            raise explain_invalid_options(error) from None
        parsed.pattern  # noqa: B018  (This compiles `match`, so that a bad one is refused now.)
        return parsed


def explain_invalid_options(error: ValidationError) -> GptError:
    """Returns an error that says in plain words what is wrong with up to five options."""
    sentences = []
    for problem in error.errors()[:5]:
        name = option(f"{problem['loc'][0]!s:.60}") if problem["loc"] else "The request"
        words = without_subject(problem["msg"])
        if problem["type"] in MESSAGES:
            words = MESSAGES[problem["type"]].format(**problem.get("ctx", {}))
        sentences.append(f"{name} {words}.")
    return GptError("\n".join(sentences))
