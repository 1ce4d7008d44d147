"""Drawing in bulk and keeping what was asked for, which preserves the model's preferences."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import is_item
from gpt_cli.errors import GptError
from gpt_cli.inference.novelty import count_items, find_copies
from gpt_cli.inference.sampling.generation import Drawn, Generation

ATTEMPTS_PER_SAMPLE, SPARE_ATTEMPTS = 20, 100
PATIENCE = 10  # seconds without a match
ROUND = 2**16  # characters in a batch, at most, while the clock is being watched
MATCH_SECONDS = 2  # for one text. A pattern can take longer than the universe has lasted.


@dataclass(frozen=True)
class Sample:
    """Iterating it gives its text, in pieces."""

    pieces: Iterable[str]
    category: str | None

    def __iter__(self) -> Iterator[str]:
        return iter(self.pieces)


class Selection:
    """The samples of one request. `avoided` are the texts not to copy, for `new_only`."""

    def __init__(self, generation: Generation, avoided: Sequence[Corpus]) -> None:
        self.generation, self.options, self.avoided = generation, generation.options, avoided
        self.prompt, self.pattern = generation.prompt, self.options.pattern
        self._seen = set[str]()

    def __iter__(self) -> Iterator[Sample]:
        """A lone sample of running text is drawn as it is read."""
        shown = "" if self.options.no_prompt else self.prompt
        filtered = self.generation.mark or self.avoided or self.pattern
        if self.options.num_samples == 1 and not filtered:
            yield Sample(*self.generation.live(shown))
        else:
            yield from (Sample([shown + each.text], each.category) for each in self._accepted())

    def _accepted(self) -> Iterator[Drawn]:
        wanted, found, attempts = self.options.num_samples, 0, 0
        last_found = time.monotonic()
        while found < wanted:
            if self._is_hopeless(found, attempts, time.monotonic() - last_found):
                raise GptError(self._shortfall(found, attempts))
            streams = math.ceil((wanted - found) * (attempts + 1) / (found + 1))
            streams += streams // 16 if self.avoided else 0  # cheaper than one more batch
            streams = min(streams, self.generation.most_streams(ROUND if self.pattern else None))
            kept = self._keep(self.generation.draw(streams))[: wanted - found]
            yield from kept
            found, attempts = found + len(kept), attempts + streams
            last_found = time.monotonic() if kept else last_found

    def _is_hopeless(self, found: int, attempts: int, waited: float) -> bool:
        greedy = self.options.temperature == 0 or self.options.top_k == 1
        if greedy and attempts and not found and self.generation.has_one_start:
            return True  # it would only draw the same refused text again
        if self.pattern:
            return waited > PATIENCE
        return attempts > ATTEMPTS_PER_SAMPLE * self.options.num_samples + SPARE_ATTEMPTS

    def _shortfall(self, found: int, attempts: int) -> str:
        kind = "whole items" if self.generation.mark else "samples"
        kind = "new " * self.options.new_only + kind + " that match" * bool(self.pattern)
        advice = "Raise --temperature, or change --length or --prompt."
        if self.pattern:
            advice = (
                f"The pattern must fit all of a sample, so put .* where anything may come. {advice}"
            )
        count = f"{found:,} of {self.options.num_samples:,} in {attempts:,} tries"
        return f"Could not find enough {kind}: {count}. {advice}"

    def _keep(self, drawn: list[Drawn]) -> list[Drawn]:
        prompt, text_format = self.prompt, self.generation.format
        if self.generation.mark:
            drawn = [d for d in drawn if d.ended and is_item(prompt + d.text, text_format)]
        if self.pattern:
            drawn = [each for each in drawn if self._matches(prompt + each.text)]
        if self.avoided:
            drawn = [d for text, d in {d.text: d for d in drawn}.items() if text not in self._seen]
            self._seen.update(each.text for each in drawn)
        for corpus in self.avoided:
            drawn = self._new(drawn, corpus) if drawn else []
        return drawn

    def _matches(self, text: str) -> bool:
        assert self.pattern
        try:
            return self.pattern.fullmatch(text, timeout=MATCH_SECONDS) is not None
        except TimeoutError:
            raise GptError(
                "--match takes too long on one sample. Avoid a repeat inside a repeat, as in (a+)*."
            ) from None

    def _new(self, drawn: list[Drawn], corpus: Corpus) -> list[Drawn]:
        if corpus.train.mark is not None and self.generation.mark:
            items = [self.prompt + each.text for each in drawn]
            known = count_items(items, [corpus.train, corpus.val], corpus.vocabulary)
            return [each for each, item in zip(drawn, items, strict=True) if item not in known]
        # Without the prompt, which may well be a quote.
        copied, _ = find_copies([each.text for each in drawn], [corpus.train], corpus.vocabulary)
        return [each for each, count in zip(drawn, copied, strict=True) if not count]
