"""The options of sampling."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gpt_cli.config.pattern import compile_pattern
from gpt_cli.config.values import Count, Name, Real, Whole, listed
from gpt_cli.errors import GptError

if TYPE_CHECKING:
    import regex

TEMPERATURE = 0.8  # At a temperature of 1, the many unlikely characters add up to misspelt words.


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    length: Whole | None = None
    num_samples: Count = 1
    temperature: Real = TEMPERATURE
    top_k: Count | None = None
    top_p: Annotated[Real, Field(gt=0, le=1)] | None = None
    seed: Whole | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(listed)] = []
    new_only: bool = False
    known_words: bool = False
    category: Name | None = None
    match: str | None = None
    no_prompt: bool = False

    @cached_property
    def pattern(self) -> "regex.Pattern[str] | None":
        return None if self.match is None else compile_pattern(self.match)

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        """Returns the validated options, or raises a `GptError` that names each bad flag."""
        try:
            checked = cls(**options)
        except ValidationError as error:
            problems = (
                f"--{str(found['loc'][0]).replace('_', '-')}: {found['msg']}."
                for found in error.errors()
            )
            raise GptError("\n".join(problems)) from None
        checked.pattern  # noqa: B018  (compiles it)
        return checked
