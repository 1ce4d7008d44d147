"""Inspects a model on a text: each character's loss, the next character, and attention."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gpt_cli.data.tokenizer import Category, Tokenizer
from gpt_cli.data.vocabulary import Ids
from gpt_cli.device import device_of
from gpt_cli.errors import GptError
from gpt_cli.kernels.install import fast_copy, plain_copy
from gpt_cli.model.attention import AttentionCore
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
    window: list[str]  # the tokens of the last window: the queries and keys of `attention`
    attention: list[NDArray[np.float32]]  # for each layer, [head, query, key]
    category: str | None


class Inspector:
    """Runs the model on one text, to show what it predicts and what it attends to.

    A long text is read in windows that each start half a window after the last. So a character's
    context depends only on its position, and its probability is the same whether it is scored as
    part of the text or predicted as the next character.
    """

    def __init__(self, model: GPT, tokenizer: Tokenizer, text: str, category: Category) -> None:
        if not text and not tokenizer.is_list:
            raise GptError("There is nothing to inspect, because the text is empty.")
        self._ids = tokenizer.vocabulary.encode(text)  # It refuses any unknown character.
        self.model, self.tokenizer, self.text, self.category = model, tokenizer, text, category
        self._block_size = model.config.block_size
        # The last window predicts what comes after the text.
        windows = tokenizer.overlapping_windows(text, category, self._block_size)
        self._window_ids, _ = deque(windows, maxlen=1).pop()
        self.window = tokenizer.vocabulary.decode(self._window_ids[0])

    def log_probabilities(
        self, on_step: Callable[[], object] = lambda: None
    ) -> Iterator[NDArray[np.float32] | None]:
        """Yields the log probabilities [V] for each character, or None if nothing precedes it."""
        if not self.text:
            return
        if not self.tokenizer.is_list:
            yield None
        model, context = fast_copy(self.model), self.text[:-1]
        windows = self.tokenizer.overlapping_windows(context, self.category, self._block_size)
        for window, new_positions in windows:
            yield from _predict(model, window)[-new_positions:]
            on_step()

    def characters(self, on_step: Callable[[], object] = lambda: None) -> list[Character]:
        """Returns each character of the text with its loss in nats."""
        predictions = self.log_probabilities(on_step)
        return [
            Character(character, None if prediction is None else -float(prediction[id_]))
            for character, id_, prediction in zip(self.text, self._ids, predictions, strict=True)
        ]

    def next(self) -> list[Candidate]:
        """Returns the possible next characters with their probabilities, the likeliest first."""
        prediction = _predict(fast_copy(self.model), self._window_ids)[-1]
        probabilities = np.exp(prediction, dtype=np.float64).tolist()
        candidates = map(Candidate, self.tokenizer.vocabulary.characters, probabilities)
        writable = set(self.tokenizer.characters)
        possible = [candidate for candidate in candidates if candidate.character in writable]
        return sorted(possible, key=lambda candidate: -candidate.probability)

    def attention(self) -> list[NDArray[np.float32]]:
        return [heads.numpy(force=True) for heads in attention_maps(self.model, self._window_ids)]


@torch.inference_mode()
def _predict(model: GPT, window: Ids) -> NDArray[np.float32]:
    """Returns the log probabilities [T, V] after each position of one window of ids [1, T]."""
    logits = model(torch.as_tensor(window, device=device_of(model)))[0]
    return logits.log_softmax(-1).numpy(force=True)


@torch.inference_mode()
def attention_maps(model: GPT, window: Ids) -> list[Tensor]:
    """Returns each layer's attention weights [H, T, T] for one window of ids [1, T]."""
    maps = []

    def keep_weights(softmax: nn.Module, scores: object, weights: Tensor) -> None:
        maps.append(weights[0])

    model = plain_copy(model)
    cores = [module for module in model.modules() if isinstance(module, AttentionCore)]
    hooks = [core.softmax.register_forward_hook(keep_weights) for core in cores]
    try:
        model(torch.as_tensor(window, device=device_of(model)))
    finally:
        for hook in hooks:
            hook.remove()
    return maps
