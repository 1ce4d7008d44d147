"""Generates texts from a prompt, and decides their starting context, category and end."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gpt_cli.config.sampling import Sampling
from gpt_cli.config.schema import Config
from gpt_cli.data.categories import Categories
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import END_TOKENS, has_one_line_items, is_item
from gpt_cli.data.reading.text import normalise
from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.device import CPU, device_of, one_thread
from gpt_cli.errors import GptError
from gpt_cli.inference.sampling.sampler import Decoder, DecodingModel, decode_streams, is_small
from gpt_cli.kernels.inference_copy import copy_on
from gpt_cli.model.gpt import GPT

TEXT_LENGTH = 500
LONGEST_ITEM = 10_000
MAX_STREAMS, BATCH_BYTES = 1024, 2**28
# With fewer multiplications than this in a forward pass, threads cost more time than they save.
THREADED_FROM = 10**7


class Drawn(NamedTuple):
    """One generated text, before any filtering."""

    text: str  # without the prompt, and without the stop string or end token
    ended: bool  # whether a stop string or an end token ended it, rather than the length limit
    category: str | None


class Generation:
    """Generates the texts for one sampling request."""

    def __init__(
        self,
        model: DecodingModel,
        vocabulary: Vocabulary,
        categories: Categories,
        text_format: str,
        opening: str,
        prompt: str,
        options: Sampling,
        on_step: Callable[[], object] = lambda: None,
    ) -> None:
        self.model, self.vocabulary, self.categories = model, vocabulary, categories
        self.format, self.prompt, self.options = text_format, prompt, options
        self.on_step = on_step
        self.random = np.random.default_rng(options.seed)
        self.mark = END_TOKENS[text_format]
        if self.mark and not is_item(prompt + "x", text_format):
            raise GptError("The prompt should be the start of one item, with no blank before it.")
        self.context = vocabulary.encode(self.mark + prompt or opening or vocabulary.line_break)
        default = LONGEST_ITEM if self.mark else TEXT_LENGTH
        self.length = (default if options.length is None else options.length) + len(self.mark)
        stops = map(normalise, options.stop)
        endings = [vocabulary.look_up(text) for text in (self.mark, *stops) if text]
        # An ending that contains an unknown character can never be generated.
        self.endings = [ids for ids in endings if ids.min() >= 0]
        self._category = None if options.category is None else categories.number(options.category)

    @property
    def has_one_start(self) -> bool:
        """Returns whether all samples start from the same context, with no random category."""
        return self._category is not None or not self.categories

    def draw(self, streams: int, is_late: Callable[[], bool] = lambda: False) -> list[Drawn]:
        """Generates a batch of `streams` texts.

        If `is_late` returns true, it stops early and returns only the texts that have ended.
        """
        drawn = np.empty((self.length, streams), np.int32)
        sizes, ended = np.zeros(streams, int), np.zeros(streams, bool)
        steps, categories = self._decode(streams)
        cut_short = False
        with one_thread() if streams * self.model.products < THREADED_FROM else nullcontext():
            for count, (rows, ids, ending) in enumerate(steps, 1):
                drawn[count - 1, rows], sizes[rows], ended[rows] = ids, count - ending, ending
                self.on_step()
                if count < self.length and is_late():
                    cut_short = True
                    break
        texts = (self.vocabulary.decode(drawn[:n, row]) for row, n in enumerate(sizes.tolist()))
        batch = map(Drawn, texts, ended.tolist(), categories)
        return [each for each in batch if each.ended or not cut_short]

    def live(self, first: str) -> tuple[Iterator[str], str | None]:
        """Returns an iterator that streams one sample, and the sample's category.

        The iterator yields `first`, and then one character at a time as it is generated.
        """
        steps, (category,) = self._decode(streams=1)
        # Hold back this many characters, because they could be the start of a stop string.
        delay = max(map(len, self.endings), default=1) - 1

        def pieces() -> Iterator[str]:
            yield from filter(None, [first])
            held = ""
            for _, ids, ending in steps:
                self.on_step()
                held += self.vocabulary.characters[ids.item()]
                held = held[: len(held) - ending.item()]
                if len(held) > delay:
                    yield held[0]
                    held = held[1:]
            yield from held

        return pieces(), category

    def most_streams(self, characters: int | None) -> int:
        """Returns the largest batch size that fits in memory.

        If `characters` is given, the batch also generates at most about that many characters.
        """
        config = self.model.module.config
        positions = min(config.block_size, len(self.context) + self.length)
        # The longest forward pass is the prefill of the prompt, or the refill of a full window.
        at_once = max(min(len(self.context), positions), positions // 4)
        # Count one sample's values: the KV cache, the longest pass's activations, logits and text.
        numbers = config.n_embd * (3 * config.n_layer * positions + 16 * at_once)
        numbers = numbers if self.model.cached else 16 * config.n_embd * positions
        numbers += 8 * len(self.vocabulary) + self.length
        # A list gets a larger budget, because its items seldom fill the window, and each extra
        # batch has to wait for its longest item.
        room = BATCH_BYTES * (4 if self.mark else 1)
        most = min(MAX_STREAMS, room // (numbers * self.model.number_bytes))
        if characters:  # An item is seldom longer than the window.
            most = min(most, characters // max(positions if self.mark else self.length, 1))
        return max(most, 1)

    def _decode(self, streams: int) -> tuple[Iterator[tuple[Ids, Ids, Ids]], list[str | None]]:
        """Returns an iterator over a batch's decoding steps, and the category of each sample."""
        all_signs, signs = self.categories.ids(self.vocabulary), None
        names: list[str | None] = [None] * streams
        if self.categories:
            numbers = np.full(streams, self._category or 0)
            if self._category is None:
                numbers = self.categories.draw(streams, self.random)
            signs, names = (
                all_signs[numbers],
                np.array([*self.categories.sizes], object)[numbers].tolist(),
            )
        decoder = Decoder(self.model, self.context, streams, self.length, signs, barred=all_signs)
        return decode_streams(decoder, self.length, self.endings, self.options, self.random), names


def preview(model: GPT, corpus: Corpus, config: Config) -> str:
    """Returns a short sample from any model, even one that has not yet learnt to end an item."""
    # MPS may compile attention again for each length of the cache, so its previews run on the CPU.
    device = device_of(model)
    if device.type == "mps" or (device != CPU and is_small(model)):
        model = copy_on(model, CPU)
    text_format, length = config.data.format, config.train.sample_length
    streams = 8 if has_one_line_items(text_format, corpus.vocabulary.characters) else 1
    options = Sampling(length=length // min(streams, 4), seed=0)
    text = corpus.vocabulary, corpus.categories, text_format, corpus.opening
    drawn = Generation(DecodingModel.of(model), *text, "", options).draw(streams)
    return "\n".join(f"[{d.category}] " * bool(d.category) + d.text for d in drawn)
