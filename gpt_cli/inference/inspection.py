"""Inspecting a model on a text: each character's loss, the next character, and attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.data.batches import PADDING, Windows
from gpt_cli.data.tokenizer import Category, Tokenizer
from gpt_cli.data.vocabulary import Ids
from gpt_cli.device import device_of
from gpt_cli.errors import GptError
from gpt_cli.kernels.inference_copy import fast_copy, plain_copy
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
    window: list[str]  # the last context window, whose characters index `attention`
    attention: list[NDArray[np.float32]]  # for each layer, [head, query, key]
    category: str | None


class Inspector:
    """Runs the model on one text, which it sees just as it would in sampling."""

    def __init__(self, model: GPT, tokenizer: Tokenizer, text: str, category: Category) -> None:
        if not text and not tokenizer.is_list:
            raise GptError("There is nothing to inspect. Give some text with --prompt.")
        self.model, self.tokenizer, self.text, self.category = model, tokenizer, text, category
        self._window_ids = tokenizer.encode_window(text, [category], model.config.block_size)
        self.window = tokenizer.vocabulary.decode(self._window_ids[0])

    @torch.inference_mode()
    def characters(self, on_step: Callable[[], object] = lambda: None) -> list[Character]:
        """Returns each character of the text with its loss in nats.

        Beyond the first window, each character is scored with at least half a window of context.
        """
        model, block_size = fast_copy(self.model), self.model.config.block_size
        windows = Windows.sliding(self.tokenizer.encode_text(self.text, self.category), block_size)
        losses: list[float | None] = []
        for index in range(len(windows)):
            inputs, targets = windows[index : index + 1].tensors(device_of(model), block_size)
            nats = F.cross_entropy(model(inputs)[0], targets[0], reduction="none")
            losses += nats[targets[0] != PADDING].tolist()
            on_step()
        unscored = [None] * (len(self.text) - len(losses))
        return list(map(Character, self.text, [*unscored, *losses]))

    @torch.inference_mode()
    def next(self) -> list[Candidate]:
        """Returns the possible next characters with their probabilities, the likeliest first."""
        ids = torch.from_numpy(self._window_ids).to(device_of(self.model))
        probabilities = fast_copy(self.model)(ids)[0, -1].softmax(-1).tolist()
        candidates = map(Candidate, self.tokenizer.vocabulary.characters, probabilities)
        writable = set(self.tokenizer.characters)
        possible = [candidate for candidate in candidates if candidate.character in writable]
        return sorted(possible, key=lambda candidate: -candidate.probability)

    def attention(self) -> list[NDArray[np.float32]]:
        return [heads.numpy(force=True) for heads in attention_maps(self.model, self._window_ids)]


@torch.inference_mode()
def attention_maps(model: GPT, window: Ids) -> list[Tensor]:
    """Returns each layer's attention weights [H, T, T] for one window of ids [1, T]."""
    maps = []

    def record(softmax: nn.Module, scores: object, weights: Tensor) -> None:
        maps.append(weights[0])

    model = plain_copy(model)
    cores = [module for module in model.modules() if isinstance(module, AttentionCore)]
    hooks = [core.softmax.register_forward_hook(record) for core in cores]
    try:
        model(torch.as_tensor(window, device=device_of(model)))
    finally:
        for hook in hooks:
            hook.remove()
    return maps
