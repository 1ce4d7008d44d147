"""Samples text from a model, one character at a time, for a batch of sequences (`streams`)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np
import torch
from numpy.typing import NDArray

from gpt_cli.config.sampling import Sampling
from gpt_cli.data.vocabulary import Ids
from gpt_cli.device import choose_precision, device_of
from gpt_cli.inference.probes import cache_works, runs_at_all
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.kernels.install import is_hooked
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from gpt_cli.terminal import notify

COLDEST, HOTTEST = 1e-30, 1e30  # These bounds keep logits / temperature finite.
# With at least this many parameters in the blocks, reading the weights limits the decoding speed.
LARGE = 2_000_000
GROUP = 64  # A large vocabulary is sampled in groups of this many characters.
BULK = 64  # From this batch size on, arithmetic and reading the KV cache limit the decoding speed.

# These models have had their warning that the KV cache fails, so that it is printed only once.
_told_of: WeakSet[GPT] = WeakSet()


@dataclass(frozen=True)
class DecodingModel:
    """A model prepared for decoding, where each forward pass is about a hundred tiny operations."""

    module: GPT
    cached: bool
    products: int  # the approximate number of multiplications for one character
    number_bytes: int = 4

    @classmethod
    def of(cls, model: GPT, exact: bool = False, streams: int = 1) -> "DecodingModel":
        """Prepares a copy of the model for decoding batches of `streams` sequences.

        A large model or a large batch gets bf16 where the device suits it, unless `exact` is set.
        """
        products = _block_parameters(model)
        module = fast_copy(model, single_sequence=streams == 1 and products < LARGE)
        cached = cache_works(module)
        if not cached and model not in _told_of:
            _told_of.add(model)
            notify(
                "A layer of this model looks at earlier positions without using the cache, so "
                "sampling goes without one: the text is right, but comes more slowly."
            )
        heavy = products >= LARGE or streams >= BULK
        halve = heavy and choose_precision("auto", device_of(model)) == "bf16"
        work = products + model.vocab_size * model.config.n_embd
        if halve and not exact and not any(map(is_hooked, model.modules())):
            halved = fast_copy(model, torch.bfloat16)
            if runs_at_all(halved):
                return cls(halved, cached, work, number_bytes=2)
        return cls(module, cached, work)


def is_small(model: GPT) -> bool:
    """Returns whether one position is so little work that a GPU would mostly wait for Python."""
    return _block_parameters(model) < LARGE


def _block_parameters(model: GPT) -> int:
    return sum(weight.numel() for weight in model.blocks.parameters())


class Decoder:
    """Holds a batch of texts that grow in step, and computes their next-character logits.

    The window holds `block_size` characters. When it is full, it restarts from its newest quarter.
    That costs one batched forward pass, whereas sliding by one position would recompute the whole
    window for each character.

    `signs` holds each sequence's category token, which stays in the window's first position. The
    `barred` ids are never sampled.
    """

    def __init__(
        self,
        model: DecodingModel,
        prompt: Ids,
        streams: int,
        length: int,
        signs: Ids | None = None,
        barred: Ids | Sequence[int] = (),
    ) -> None:
        self.model, self.cached, self.device = model.module, model.cached, device_of(model.module)
        block_size = self.model.config.block_size
        self.lead, self.barred = int(signs is not None), barred
        prompt = prompt[self.lead - block_size :]
        self.size = self.lead + len(prompt)
        self.cache = Cache(min(block_size, self.size + length))
        self.window = np.empty((streams, self.cache.capacity), np.int64)
        self.window[:, self.lead : self.size] = prompt
        if signs is not None:
            self.window[:, 0] = signs

    def logits(self) -> NDArray[np.float32]:
        """Returns the logits [streams, vocabulary] for the next character."""
        unseen = torch.from_numpy(self.window[:, self.cache.length : self.size])
        with torch.inference_mode():
            logits = self.model(unseen.to(self.device), self.cache if self.cached else None, last=1)
            scores = logits.to("cpu", torch.float32).numpy()[:, 0]
        if len(self.barred):
            scores[:, self.barred] = -np.inf
        return scores

    def append(self, ids: Ids) -> None:
        """Appends one id to each sequence, restarting the window first if it is full."""
        if self.size == self.cache.capacity:
            kept = self.size // 4
            self.window[:, self.lead : self.lead + kept] = self.window[:, self.size - kept :]
            self.size, self.cache.length = self.lead + kept, 0
        self.window[:, self.size] = ids
        self.size += 1

    def keep(self, rows: Ids) -> None:
        """Keeps only these rows of the batch, in both the window and the KV cache."""
        self.window = self.window[rows]
        with torch.inference_mode():
            self.cache.select(torch.from_numpy(rows).to(self.device))


def choose(logits: NDArray[np.float32], options: Sampling, random: np.random.Generator) -> Ids:
    """Samples one id from each row of logits, applying temperature, top-k and top-p.

    It uses numpy, whose calls have a fraction of the overhead of torch's.
    """
    if options.temperature == 0:
        return logits.argmax(-1)
    weights = logits - np.maximum.reduce(logits, -1, keepdims=True)
    weights /= min(max(options.temperature, COLDEST), HOTTEST)
    np.exp(weights, out=weights)
    top_p = options.top_p or 1
    if top_p < 1 or (options.top_k and options.top_k < logits.shape[-1]):
        order = np.argsort(-logits, kind="stable")[:, : options.top_k]
        weights = np.take_along_axis(weights, order, -1)
        if top_p < 1:  # Keep a character if the likelier ones together have less than top_p.
            totals = weights.cumsum(-1, np.float64)
            weights *= totals - weights < top_p * totals[:, -1:]
        return order[np.arange(len(order)), _draw(weights, random)]
    return _draw(weights, random)


def _draw(weights: NDArray[np.float32], random: np.random.Generator) -> Ids:
    """Samples one index from each row, with a probability proportional to its weight."""
    streams, size = weights.shape
    # Long cumulative sums are slow, so sample a group first and then a character within it.
    if size > 4 * GROUP and weights.size > 2**14:
        groups = np.pad(weights, ((0, 0), (0, -size % GROUP))).reshape(streams, -1, GROUP)
        group = _draw(groups.sum(-1), random)
        return GROUP * group + _draw(groups[np.arange(streams), group], random)
    totals = weights.cumsum(-1, np.float64)
    return (totals > random.random((len(totals), 1)) * totals[:, -1:]).argmax(-1)


def decode_streams(
    decoder: Decoder,
    length: int,
    endings: list[Ids],
    options: Sampling,
    random: np.random.Generator,
) -> Iterator[tuple[Ids, Ids, Ids]]:
    """Yields three arrays at each step: the active rows, their sampled ids, and ending lengths.

    A sequence ends after `length` ids, or once it has generated one of the `endings`. The third
    array holds the length of the ending that a row has just completed, or 0 if there is none.
    """
    streams = len(decoder.window)
    rows, alive, nothing = np.arange(streams), np.ones(streams, bool), np.zeros(streams, int)
    recent = np.full((streams, max(map(len, endings), default=0)), -1)
    for _ in range(length):
        ids = choose(decoder.logits(), options, random)
        decoder.append(ids)
        if not endings:
            yield rows, ids, nothing
            continue
        recent = np.column_stack([recent[:, 1:], ids])
        ended = np.zeros(len(rows), int)
        for ending in sorted(endings, key=len):
            ended[(recent[:, -len(ending) :] == ending).all(-1)] = len(ending)
        yield rows[alive], ids[alive], ended[alive]
        alive &= ended == 0
        if not alive.any():
            return
        # Dropping rows copies the KV cache, so wait until many of them have ended.
        if alive.sum() <= 0.75 * len(alive):
            decoder.keep(np.flatnonzero(alive))
            rows, recent, alive = rows[alive], recent[alive], alive[alive]
