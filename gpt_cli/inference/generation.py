"""From a prompt to finished samples: stop texts, whole items, and only new ones on request."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np

from gpt_cli.config.sampling import Sampling
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import MARKS, is_item
from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.device import one_thread
from gpt_cli.errors import GptError
from gpt_cli.inference.decoding_form import for_decoding
from gpt_cli.inference.novelty import find_copies, items_in
from gpt_cli.inference.sampler import decode_streams
from gpt_cli.model.gpt import GPT

TEXT_LENGTH = 500
LONGEST_ITEM = 10_000
MAX_STREAMS, BATCH_BYTES = 1024, 2**28
THREADED_FROM = 10**7  # products in a pass; with fewer, threads cost more than they share
ATTEMPTS_PER_SAMPLE, SPARE_ATTEMPTS = 20, 100


class Generation:
    """One request for samples. `corpus` is the text to avoid, for `new_only`."""

    def __init__(
        self,
        model: GPT,
        vocabulary: Vocabulary,
        text_format: str,
        prompt: str,
        options: Sampling,
        corpus: Corpus | None = None,
    ) -> None:
        self.model, self.vocabulary, self.format = model, vocabulary, text_format
        self.prompt, self.options, self.corpus = prompt, options, corpus
        self.random = np.random.default_rng(options.seed)
        self.mark = MARKS[text_format]
        if self.mark and not is_item(prompt + "x", text_format):
            raise GptError("The prompt should be the start of one item, with no space before it.")
        self.context = vocabulary.encode(self.mark + prompt or vocabulary.line_break)
        default = LONGEST_ITEM if self.mark else TEXT_LENGTH
        self.length = (default if options.length is None else options.length) + len(self.mark)
        endings = [vocabulary.look_up(text) for text in (self.mark, options.stop) if text]
        self.endings = [ids for ids in endings if ids.min() >= 0]  # others cannot be drawn

    def __iter__(self) -> Iterator[Iterable[str]]:
        """Each sample, prompt included, in pieces. A lone one is drawn as it is read."""
        if self.options.num_samples == 1 and not self.mark and self.corpus is None:
            yield self._live()
        else:
            yield from ([text] for text in self._accepted())

    def draw(self, streams: int) -> list[str]:
        """What a batch of streams draws after the prompt, endings included."""
        drawn = np.empty((self.length, streams), np.int32)
        sizes = np.zeros(streams, int)
        for position, (rows, ids) in enumerate(self._decode(streams)):
            drawn[position, rows], sizes[rows] = ids, position + 1
        return [
            self.vocabulary.decode(drawn[:size, row]) for row, size in enumerate(sizes.tolist())
        ]

    def _live(self) -> Iterator[str]:
        if self.prompt:
            yield self.prompt
        stop, held = self.options.stop or "", ""
        for _, ids in self._decode(streams=1):
            held += self.vocabulary.characters[ids[0]]
            if held == stop:
                return
            while held and not stop.startswith(held):  # what could begin the stop text waits
                yield held[0]
                held = held[1:]
        yield from held

    def _accepted(self) -> Iterator[str]:
        wanted = missing = self.options.num_samples
        greedy = self.options.temperature == 0 or self.options.top_k == 1
        attempts, allowed = 0, ATTEMPTS_PER_SAMPLE * wanted + SPARE_ATTEMPTS
        seen = set[str]()
        while missing:
            # Greedy decoding would only draw the same refused text again.
            if attempts > allowed or (greedy and attempts and missing == wanted):
                kind = "new " * self.options.new_only + ("whole items" if self.mark else "samples")
                raise GptError(
                    f"Could not find enough {kind}: {wanted - missing:,} of {wanted:,} in "
                    f"{attempts:,} tries. Raise --temperature, or change --length or --prompt."
                )
            yield_so_far = (wanted - missing + 1) / (attempts + 1)
            streams = min(int(np.ceil(missing / yield_so_far)), self._batch_limit())
            texts = self._batch(streams)
            if self.corpus is not None:
                texts = [text for text in dict.fromkeys(texts) if text not in seen]
                seen.update(texts)
                texts = self._new(texts, self.corpus) if texts else []
            yield from texts[:missing]
            attempts, missing = attempts + streams, max(missing - len(texts), 0)

    def _batch(self, streams: int) -> list[str]:
        config = self.model.config
        work = streams * (config.parameters(len(self.vocabulary)) - config.table_parameters)
        with one_thread() if work < THREADED_FROM else nullcontext():
            drawn = self.draw(streams)
        stop, texts = self.options.stop, []
        for text in drawn:
            if stop and text.endswith(stop):
                texts.append(self.prompt + text.removesuffix(stop))
            elif text.endswith(self.mark):  # any running text; an item only if it ended
                texts.append(self.prompt + text.removesuffix(self.mark))
        return [text for text in texts if not self.mark or is_item(text, self.format)]

    def _new(self, texts: list[str], corpus: Corpus) -> list[str]:
        if self.mark:
            known = [
                items_in(texts, split, self.vocabulary) for split in (corpus.train, corpus.val)
            ]
            return [text for text in texts if not any(text in items for items in known)]
        drawn = [text.removeprefix(self.prompt) for text in texts]  # the prompt may well be a quote
        copied, _ = find_copies(drawn, corpus.train, self.vocabulary)
        return [text for text, count in zip(texts, copied, strict=True) if not count]

    def _decode(self, streams: int) -> Iterator[tuple[Ids, Ids]]:
        return decode_streams(
            self.model, self.context, streams, self.length, self.endings, self.options, self.random
        )

    def _batch_limit(self) -> int:
        config = self.model.config
        positions = min(config.block_size, len(self.context) + self.length)
        # Four bytes for each number of the cache, of a refill's pass, of the logits and the text.
        numbers = positions * config.n_embd * (4 * config.n_layer + 8)
        numbers += 8 * len(self.vocabulary) + self.length
        return max(1, min(MAX_STREAMS, BATCH_BYTES // (4 * numbers)))


def preview(model: GPT, vocabulary: Vocabulary, text_format: str, length: int) -> str:
    """A short sample that any model can give, even one that cannot end an item yet."""
    streams = 8 if text_format == "lines" else 1
    options = Sampling(length=length // min(streams, 4), seed=0)
    texts = Generation(for_decoding(model), vocabulary, text_format, "", options).draw(streams)
    return "\n".join(text.removesuffix(MARKS[text_format]) for text in texts)
