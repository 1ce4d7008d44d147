"""Generates text, one character at a time, for a batch of samples at once.

`prefill` and `decode_one_token` compute logits, `sample` picks characters from those, and
`Sampler.steps` is the loop around them. They use numpy where they can, because a call to it has a
fraction of the overhead of a call to torch.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpt_cli.config.sampling import Sampling
from gpt_cli.data.tokenizer import Category, Tokenizer
from gpt_cli.data.vocabulary import Ids, normalise
from gpt_cli.device import one_thread
from gpt_cli.errors import GptError
from gpt_cli.inference.sampling.decoding_model import DecodingModel
from gpt_cli.inference.sampling.word_constraint import WordConstraint
from gpt_cli.model.cache import Cache

TEXT_LENGTH, LONGEST_ITEM = 500, 10_000  # the default limits on a sample's characters
COLDEST, HOTTEST = 1e-30, 1e30  # These bounds keep logits / temperature finite.
LARGEST_BATCH, BATCH_BYTES = 1024, 2**28
GROUP = 64  # A large vocabulary is sampled in groups of this many characters.
# With fewer multiplications than this in a forward pass, threads cost more time than they save.
THREADED_FROM = 10**7

Logits = NDArray[np.float32]


@torch.inference_mode()
def prefill(model: DecodingModel, window: Ids, cache: Cache) -> Logits:
    """Runs a whole window [B, T] into an empty cache, and returns the next logits [B, V]."""
    ids = torch.from_numpy(window).to(model.device)
    logits = model.module(ids, cache if model.uses_cache else None, last=1)
    return logits.to("cpu", torch.float32).numpy()[:, 0]


@torch.inference_mode()
def decode_one_token(model: DecodingModel, window: Ids, cache: Cache) -> Logits:
    """Runs only the window's newest position, because the cache holds all the others."""
    ids = torch.from_numpy(window[:, -1:]).to(model.device)
    return model.module(ids, cache).to("cpu", torch.float32).numpy()[:, 0]


def sample(logits: Logits, options: Sampling, random: np.random.Generator) -> Ids:
    """Samples one id from each row of logits [B, V], with the temperature, top-k and top-p."""
    if options.temperature == 0:
        return logits.argmax(-1)
    weights = logits - np.maximum.reduce(logits, -1, keepdims=True)
    weights /= min(max(options.temperature, COLDEST), HOTTEST)
    np.exp(weights, out=weights)  # This is the softmax, before it is divided by its sum.

    vocab_size = logits.shape[-1]
    top_k, top_p = options.top_k or vocab_size, options.top_p or 1
    if top_k >= vocab_size and top_p == 1:
        return multinomial(weights, random)
    likeliest = np.argsort(-logits, kind="stable")[:, :top_k]
    weights = np.take_along_axis(weights, likeliest, -1)
    if top_p < 1:  # Keep a character if the likelier ones together have less than top_p.
        totals = weights.cumsum(-1, np.float64)
        weights *= totals - weights < top_p * totals[:, -1:]
    return likeliest[np.arange(len(logits)), multinomial(weights, random)]


def multinomial(weights: NDArray[np.float32], random: np.random.Generator) -> Ids:
    """Samples one index from each row, with a probability proportional to its weight."""
    rows, size = weights.shape
    # Long cumulative sums are slow, so sample a group first and then a character within it.
    if size > 4 * GROUP and weights.size > 2**14:
        groups = np.pad(weights, ((0, 0), (0, -size % GROUP))).reshape(rows, -1, GROUP)
        group = multinomial(groups.sum(-1), random)
        return GROUP * group + multinomial(groups[np.arange(rows), group], random)
    totals = weights.cumsum(-1, np.float64)
    return (totals > random.random((rows, 1)) * totals[:, -1:]).argmax(-1)


class Generated(NamedTuple):
    """Holds one generated text, before any filtering."""

    text: str  # without the prompt, and without the stop sequence
    stopped: bool  # whether a stop sequence ended it, rather than the length limit
    category: Category


@dataclass(frozen=True)
class Sample:
    """Holds one sample and its category. Iterating over it yields its text in pieces."""

    pieces: Iterable[str]
    category: str | None

    def __iter__(self) -> Iterator[str]:
        return iter(self.pieces)


class Sampler:
    """Iterates over the samples for one prompt. `on_step` is called after each character."""

    def __init__(
        self,
        model: DecodingModel,
        tokenizer: Tokenizer,
        prompt: str,
        options: Sampling,
        on_step: Callable[[], object] = lambda: None,
        constraint: WordConstraint | None = None,
    ) -> None:
        self.model, self.tokenizer, self.options, self.on_step = model, tokenizer, options, on_step
        self.constraint = constraint
        self.random = np.random.default_rng(options.seed)
        if tokenizer.is_list and not tokenizer.is_item(prompt + "x"):  # The x stands for the rest.
            raise GptError("The prompt should be the start of one item, with no space before it.")
        self.prompt, self.start = prompt, tokenizer.start_of_sample(prompt)
        self.start_length = len(tokenizer.encode_prompt(self.start))  # Unknown characters raise.
        self.shown_prompt = "" if options.no_prompt else prompt
        self.category = options.category and tokenizer.find_category(options.category)

        default_length = LONGEST_ITEM if tokenizer.is_list else TEXT_LENGTH
        length = default_length if options.length is None else options.length
        self.length = tokenizer.max_new_tokens(length)
        stops = [tokenizer.end_token, *map(normalise, options.stop)]
        encoded = [tokenizer.vocabulary.look_up(text) for text in sorted(stops, key=len) if text]
        # A stop sequence with an unknown character can never be generated.
        self.stop_sequences = [ids for ids in encoded if ids.min() >= 0]
        self.longest_stop = max(map(len, self.stop_sequences), default=0)

    def __iter__(self) -> Iterator[Sample]:
        for samples, _ in self.batches():
            yield from samples

    def batches(self) -> Iterator[tuple[list[Sample], int]]:
        """Yields the samples a batch at a time, each time with the number generated so far."""
        prompt, wanted = self.shown_prompt, self.options.num_samples
        if wanted == 1:  # A single sample comes character by character, as it is generated.
            (category,) = self.choose_categories(1)
            pieces = itertools.chain([prompt] if prompt else [], self.stream(category))
            yield [Sample(pieces, category)], 1
            return
        generated = 0
        while generated < wanted:
            batch = self.generate(min(wanted - generated, self.largest_batch()))
            generated += len(batch)
            yield [Sample([prompt + each.text], each.category) for each in batch], generated

    def steps(self, categories: list[Category]) -> Iterator[tuple[Ids, Ids, Ids]]:
        """Generates one sample for each category, and yields three arrays after each step.

        They hold the batch index of each sample that was still active, its new id, and the length
        of the stop sequence that this id completed, or 0.
        """
        model, tokenizer, block_size = self.model, self.tokenizer, self.model.block_size
        constraint = self.constraint
        window = tokenizer.encode_window(self.start, categories, block_size)  # [B, T]
        # Samples that cannot stop early will fill the cache, so it is allocated at once. In bf16
        # it still grows, because attention there also reads the empty part.
        preallocate = not self.stop_sequences and model.dtype == torch.float32
        cache = Cache(min(block_size, window.shape[1] + self.length), preallocate)
        banned = tokenizer.banned_ids
        rows, active = np.arange(len(window)), np.ones(len(window), bool)
        recent = np.full((len(window), self.longest_stop), -1)
        prefixes = np.full(len(window), constraint.first_prefix if constraint else "", object)

        for _ in range(self.length):
            forward = decode_one_token if cache.length else prefill
            logits = forward(model, window, cache)
            if banned:
                logits[:, banned] = -np.inf
            if constraint:
                np.putmask(logits, constraint.banned(prefixes), -np.inf)
            ids = sample(logits, self.options, self.random)
            if constraint:
                prefixes = constraint.advance(prefixes, ids)

            # A full window restarts from its newest quarter. That costs one prefill, whereas
            # sliding it by one position would cost one for every character.
            if window.shape[1] == block_size:
                window, cache.length = tokenizer.keep_last(window, block_size // 4), 0
            window = np.concatenate([window, ids[:, None]], axis=1)

            if not self.stop_sequences:
                yield rows, ids, np.zeros(len(ids), int)
                continue
            recent = np.column_stack([recent[:, 1:], ids])
            stop_lengths = self._stop_lengths(recent)
            yield rows[active], ids[active], stop_lengths[active]

            active &= stop_lengths == 0
            if not active.any():
                return
            # Dropping finished samples copies the cache, so wait until there are many of them.
            if active.sum() <= 0.75 * len(active):
                with torch.inference_mode():
                    cache.select(torch.from_numpy(np.flatnonzero(active)).to(model.device))
                window, recent, rows = window[active], recent[active], rows[active]
                prefixes, active = prefixes[active], np.ones(len(window), bool)

    def generate(
        self, batch_size: int, is_late: Callable[[], bool] = lambda: False
    ) -> list[Generated]:
        """Returns a batch of texts. Once `is_late` is true, it returns only the finished ones."""
        categories = self.choose_categories(batch_size)
        ids = np.empty((self.length, batch_size), np.int32)
        lengths, stopped = np.zeros(batch_size, int), np.zeros(batch_size, bool)
        wanted = np.arange(batch_size)
        is_little_work = batch_size * self.model.multiplications < THREADED_FROM
        with one_thread() if is_little_work else nullcontext():
            for step, (rows, new_ids, stop_lengths) in enumerate(self.steps(categories)):
                ids[step, rows] = new_ids
                lengths[rows] = step + 1 - stop_lengths
                stopped[rows] = stop_lengths > 0
                self.on_step()
                if step + 1 < self.length and is_late():
                    wanted = np.flatnonzero(stopped)
                    break
        decode = self.tokenizer.vocabulary.decode
        return [
            Generated(decode(ids[: lengths[n], n]), bool(stopped[n]), categories[n])
            for n in wanted.tolist()
        ]

    def stream(self, category: Category) -> Iterator[str]:
        """Yields the characters of one sample as they are generated."""
        held = ""  # The newest characters wait here, because they could begin a stop sequence.
        for _, ids, stop_lengths in self.steps([category]):
            self.on_step()
            held += self.tokenizer.vocabulary.characters[ids.item()]
            held = held[: len(held) - stop_lengths.item()]
            if held and len(held) >= self.longest_stop:
                yield held[0]
                held = held[1:]
        yield from held

    def choose_categories(self, count: int) -> list[Category]:
        """Returns the category of each sample: the one that was asked for, or a random one."""
        if self.category:
            return [self.category] * count
        return self.tokenizer.random_categories(count, self.random)

    def largest_batch(self) -> int:
        """Returns the largest batch that fits in memory."""
        # A list gets more memory, because its items seldom fill the window, and each extra batch
        # has to wait for its longest item.
        memory = 4 * BATCH_BYTES if self.tokenizer.is_list else BATCH_BYTES
        fitting = memory // self.model.bytes_per_sample(self.start_length, self.length)
        return min(max(fitting, 1), LARGEST_BATCH)

    def _stop_lengths(self, recent: Ids) -> Ids:
        """Returns the length of the stop sequence that each row of ids ends in, or 0 for none."""
        lengths = np.zeros(len(recent), int)
        for stop in self.stop_sequences:
            lengths[(recent[:, -len(stop) :] == stop).all(-1)] = len(stop)
        return lengths
