"""The options of sampling."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpt_cli.config.values import Count, Real, Whole
from gpt_cli.errors import GptError

TEMPERATURE = 0.8  # at 1, the model's many unlikely characters add up to misspelt words


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    length: Whole | None = None
    num_samples: Count = 1
    temperature: Real = TEMPERATURE
    top_k: Count | None = None
    top_p: Annotated[Real, Field(gt=0, le=1)] | None = None
    seed: Whole | None = None
    stop: Annotated[str, Field(min_length=1)] | None = None
    new_only: bool = False

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            problems = (
                f"--{str(found['loc'][0]).replace('_', '-')}: {found['msg']}."
                for found in error.errors()
            )
            raise GptError("\n".join(problems)) from None
