"""Inspects a model on a text: per-character loss, next-character probabilities and attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gpt_cli.data.categories import FIRST_CATEGORY_TOKEN
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.device import device_of
from gpt_cli.errors import GptError
from gpt_cli.inference.attention_maps import attention_maps
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.gpt import GPT


class Character(NamedTuple):
    character: str
    nats: float | None  # the negative log probability, or None if nothing precedes the character


class Candidate(NamedTuple):
    character: str
    probability: float


@dataclass(frozen=True)
class Inspection:
    characters: list[Character]
    next: list[Candidate]  # candidates for the next character, the likeliest first
    window: list[str]  # the last context window, whose characters index `attention`
    attention: list[NDArray[np.float32]]  # for each layer, [head, query, key]
    category: str | None


@dataclass(frozen=True)
class Inspector:
    """Runs the model on one text, with the same prefix that the sampler would give it.

    The prefix is the category token (`sign`) and then a list's end token (`mark`). Each is an empty
    string if the model does not use it.
    """

    model: GPT
    vocabulary: Vocabulary
    sign: str
    mark: str
    text: str

    def __post_init__(self) -> None:
        if not self.mark + self.text:
            raise GptError("There is nothing to inspect. Give some text with --prompt.")
        self.vocabulary.encode(self.text)  # This raises an error for unknown characters.

    @property
    def window(self) -> str:
        """Returns the last context window of the text, starting with any category token."""
        return self.sign + (self.mark + self.text)[-self._room :]

    def characters(self, on_step: Callable[[], object] = lambda: None) -> list[Character]:
        """Returns each character of the text with its loss in nats.

        Beyond the first window, each character is scored with at least half a window of context.
        """
        text, model = self.mark + self.text, fast_copy(self.model)
        nats: list[float | None] = [None]
        while len(nats) < len(text):
            end = min(max(len(nats) + max(self._room // 2, 1), self._room + 1), len(text))
            ids = self._ids(self.sign + text[max(end - 1 - self._room, 0) : end])
            losses = -_log_probabilities(model, ids[:, :-1]).gather(1, ids[0, 1:, None])[:, 0]
            nats += losses[len(nats) - end :].tolist()
            on_step()
        return list(map(Character, text, nats))[len(self.mark) :]

    def next(self) -> list[Candidate]:
        """Returns the possible next characters with their probabilities, the likeliest first."""
        chances = _log_probabilities(fast_copy(self.model), self._ids(self.window))[-1].exp()
        candidates = map(Candidate, self.vocabulary.characters, chances.tolist())
        drawable = (
            c for c in candidates if not (self.sign and ord(c.character) >= FIRST_CATEGORY_TOKEN)
        )
        return sorted(drawable, key=lambda candidate: -candidate.probability)

    def attention(self) -> list[NDArray[np.float32]]:
        layers = attention_maps(self.model, self._ids(self.window))
        return [heads.numpy(force=True) for heads in layers]

    @property
    def _room(self) -> int:
        """Returns the number of positions in a window that the category token leaves for text."""
        return self.model.config.block_size - len(self.sign)

    def _ids(self, text: str) -> Tensor:
        return torch.from_numpy(self.vocabulary.encode(text)[None]).long().to(device_of(self.model))


@torch.inference_mode()
def _log_probabilities(model: GPT, ids: Tensor) -> Tensor:
    """Returns the next-character log probabilities [T, V] for one window of ids [1, T]."""
    return model(ids)[0].log_softmax(-1)
