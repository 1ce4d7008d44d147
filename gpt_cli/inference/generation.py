"""From a prompt to finished samples: stop texts, whole items, and only new ones on request."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from gpt_cli.config.sampling import Sampling
from gpt_cli.config.schema import Config
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import MARKS, is_item
from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.device import one_thread
from gpt_cli.errors import GptError
from gpt_cli.inference.novelty import count_items, find_copies
from gpt_cli.inference.sampler import DecodingModel, decode_streams
from gpt_cli.model.gpt import GPT

TEXT_LENGTH = 500
LONGEST_ITEM = 10_000
MAX_STREAMS, BATCH_BYTES = 1024, 2**28
THREADED_FROM = 10**7  # products in a pass; with fewer, threads cost more than they share
ATTEMPTS_PER_SAMPLE, SPARE_ATTEMPTS = 20, 100


class Generation:
    """One request for samples. `avoided` are the texts not to copy, for `new_only`."""

    def __init__(
        self,
        model: DecodingModel,
        vocabulary: Vocabulary,
        text_format: str,
        opening: str,
        prompt: str,
        options: Sampling,
        avoided: Sequence[Corpus] = (),
    ) -> None:
        self.model, self.vocabulary, self.format = model, vocabulary, text_format
        self.prompt, self.options, self.avoided = prompt, options, avoided
        self.random = np.random.default_rng(options.seed)
        self.mark = MARKS[text_format]
        if self.mark and not is_item(prompt + "x", text_format):
            raise GptError("The prompt should be the start of one item, with no blank before it.")
        self.context = vocabulary.encode(self.mark + prompt or opening or vocabulary.line_break)
        default = LONGEST_ITEM if self.mark else TEXT_LENGTH
        self.length = (default if options.length is None else options.length) + len(self.mark)
        endings = [vocabulary.look_up(text) for text in (self.mark, options.stop) if text]
        self.endings = [ids for ids in endings if ids.min() >= 0]  # others cannot be drawn

    def __iter__(self) -> Iterator[Iterable[str]]:
        """Each sample, prompt included, in pieces. A lone one is drawn as it is read."""
        if self.options.num_samples == 1 and not self.mark and not self.avoided:
            yield self._live()
        else:
            yield from ([text] for text in self._accepted())

    def draw(self, streams: int) -> list[tuple[str, bool]]:
        """What each of a batch of streams draws before its ending, and whether it came to one."""
        drawn = np.empty((self.length, streams), np.int32)
        sizes, ended = np.zeros(streams, int), np.zeros(streams, bool)
        for count, (rows, ids, ending) in enumerate(self._decode(streams), 1):
            drawn[count - 1, rows], sizes[rows], ended[rows] = ids, count - ending, ending
        texts = (self.vocabulary.decode(drawn[:n, row]) for row, n in enumerate(sizes.tolist()))
        return list(zip(texts, ended.tolist(), strict=True))

    def _live(self) -> Iterator[str]:
        if self.prompt:
            yield self.prompt
        delay = max(map(len, self.endings), default=1) - 1  # what could begin the stop text waits
        held = ""
        for _, ids, ending in self._decode(streams=1):
            held += self.vocabulary.characters[ids[0]]
            held = held[: len(held) - ending.item()]
            if len(held) > delay:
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
            if self.avoided:
                texts = [text for text in dict.fromkeys(texts) if text not in seen]
                seen.update(texts)
            for corpus in self.avoided:
                texts = self._new(texts, corpus) if texts else []
            yield from texts[:missing]
            attempts, missing = attempts + streams, max(missing - len(texts), 0)

    def _batch(self, streams: int) -> list[str]:
        with one_thread() if streams * self.model.products < THREADED_FROM else nullcontext():
            drawn = self.draw(streams)
        if not self.mark:
            return [self.prompt + text for text, _ in drawn]
        items = [self.prompt + text for text, ended in drawn if ended]
        return [item for item in items if is_item(item, self.format)]

    def _new(self, texts: list[str], corpus: Corpus) -> list[str]:
        if corpus.train.mark is not None and self.mark:
            known = count_items(texts, [corpus.train, corpus.val], corpus.vocabulary)
            return [text for text in texts if text not in known]
        drawn = [text.removeprefix(self.prompt) for text in texts]  # the prompt may well be a quote
        copied, _ = find_copies(drawn, [corpus.train], corpus.vocabulary)
        return [text for text, count in zip(texts, copied, strict=True) if not count]

    def _decode(self, streams: int) -> Iterator[tuple[Ids, Ids, Ids]]:
        return decode_streams(
            self.model, self.context, streams, self.length, self.endings, self.options, self.random
        )

    def _batch_limit(self) -> int:
        config = self.model.module.config
        positions = min(config.block_size, len(self.context) + self.length)
        # Four bytes for each number of the cache, of a refill's pass, of the logits and the text.
        numbers = positions * config.n_embd * (4 * config.n_layer + 8)
        numbers += 8 * len(self.vocabulary) + self.length
        return max(1, min(MAX_STREAMS, BATCH_BYTES // (4 * numbers)))


def preview(model: GPT, corpus: Corpus, config: Config) -> str:
    """A short sample that any model can give, even one that cannot end an item yet."""
    text_format, length = config.data.format, config.train.sample_length
    streams = 8 if text_format == "lines" else 1
    options = Sampling(length=length // min(streams, 4), seed=0)
    generation = Generation(
        DecodingModel.of(model), corpus.vocabulary, text_format, corpus.opening, "", options
    )
    return "\n".join(text for text, _ in generation.draw(streams))
