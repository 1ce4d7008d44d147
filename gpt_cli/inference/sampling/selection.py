"""Rejection sampling: generates texts in batches, and keeps those that satisfy the request.

Filtering whole samples preserves the model's relative probabilities among those that are kept.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import is_item
from gpt_cli.errors import GptError
from gpt_cli.inference.novelty import CopyCheck
from gpt_cli.inference.sampling.generation import Drawn, Generation

ATTEMPTS_PER_SAMPLE, SPARE_ATTEMPTS = 20, 100
PATIENCE = 10  # `--match` gives up after this many seconds without a match.
# A search for matches uses small batches, so that many of them fit in that time.
ROUND = 2**16  # characters in a batch, at most
# This limit on multiplications keeps a large model's batches smaller, until one has no match.
FIRST_ROUND_PRODUCTS = 2 * 10**10
MATCH_SECONDS = 2  # This is the time limit for one text. A pattern can take exponential time.


@dataclass(frozen=True)
class Sample:
    """One sample and its category. Iterating over it yields its text in pieces."""

    pieces: Iterable[str]
    category: str | None

    def __iter__(self) -> Iterator[str]:
        return iter(self.pieces)


class Selection:
    """An iterable over the samples of one request.

    `avoided` holds the corpora that samples must not copy when `new_only` is set.
    """

    def __init__(self, generation: Generation, avoided: Sequence[Corpus]) -> None:
        self.generation, self.options, self.avoided = generation, generation.options, avoided
        self.prompt, self.pattern = generation.prompt, self.options.pattern
        self._copy_check = CopyCheck(avoided) if avoided else None
        self._seen = set[str]()
        self._deadline = math.inf

    def __iter__(self) -> Iterator[Sample]:
        """Yields the samples. A single unfiltered sample of running text is generated lazily."""
        shown = "" if self.options.no_prompt else self.prompt
        filtered = self.generation.mark or self.avoided or self.pattern
        if self.options.num_samples == 1 and not filtered:
            yield Sample(*self.generation.live(shown))
        else:
            yield from (Sample([shown + each.text], each.category) for each in self._accepted())

    def _accepted(self) -> Iterator[Drawn]:
        """Yields texts that pass the filters, generating batches until there are enough."""
        wanted, found, attempts = self.options.num_samples, 0, 0
        # The sizes of batches never depend on the clock, so that a seed gives the same samples.
        characters = min(ROUND, FIRST_ROUND_PRODUCTS // self.generation.model.products + 1)
        self._deadline = time.monotonic() + PATIENCE
        while found < wanted:
            if self._is_hopeless(found, attempts):
                raise GptError(self._shortfall(found, attempts))
            streams = math.ceil((wanted - found) * (attempts + 1) / (found + 1))
            # A few spare samples are cheaper than one more batch.
            streams += streams // 16 if self.avoided else 0
            most_streams = self.generation.most_streams(characters if self.pattern else None)
            streams = min(streams, most_streams)
            drawn = self.generation.draw(streams, self._is_late)
            kept = self._keep(drawn)[: wanted - found]
            yield from kept
            found, attempts = found + len(kept), attempts + len(drawn)
            if kept:
                self._deadline = time.monotonic() + PATIENCE
            else:
                characters = min(ROUND, 2 * characters)

    def _is_late(self) -> bool:
        """Returns whether a search for matches has passed its deadline.

        It is checked after each character, because one batch of long samples can take minutes.
        """
        return self.pattern is not None and time.monotonic() > self._deadline

    def _is_hopeless(self, found: int, attempts: int) -> bool:
        greedy = self.options.temperature == 0 or self.options.top_k == 1
        if greedy and attempts and not found and self.generation.has_one_start:
            return True  # Greedy decoding would only repeat the same rejected text.
        if self.pattern:
            return self._is_late()
        return attempts > ATTEMPTS_PER_SAMPLE * self.options.num_samples + SPARE_ATTEMPTS

    def _shortfall(self, found: int, attempts: int) -> str:
        """Returns the error message for a request that found too few samples."""
        if not attempts:
            return (
                f"--match gives up after {PATIENCE} seconds without a match, and the first samples "
                "took longer than that to draw. Lower --length."
            )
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
        """Returns the texts that pass all filters that apply: whole item, pattern and novelty."""
        prompt, text_format = self.prompt, self.generation.format
        if self.generation.mark:
            drawn = [d for d in drawn if d.ended and is_item(prompt + d.text, text_format)]
        if self.pattern:
            drawn = list(self._matching(drawn))
        if self._copy_check:
            drawn = self._new(drawn, self._copy_check)
        return drawn

    def _matching(self, drawn: list[Drawn]) -> Iterator[Drawn]:
        """Yields the samples that match, until the deadline: a slow pattern uses up time too."""
        assert self.pattern
        # Even after the deadline, allow a moment to check the samples that the batch finished.
        deadline = max(self._deadline, time.monotonic() + MATCH_SECONDS)
        for each in drawn:
            try:
                match = self.pattern.fullmatch(self.prompt + each.text, timeout=MATCH_SECONDS)
            except (TimeoutError, MemoryError):
                raise GptError(
                    "--match takes too long, or too much memory, on one sample. "
                    "Avoid a repeat inside a repeat, as in (a+)*."
                ) from None
            if match:
                yield each
            self.generation.on_step()
            if time.monotonic() > deadline:
                return

    def _new(self, drawn: list[Drawn], check: CopyCheck) -> list[Drawn]:
        """Returns the samples that copy neither the data nor an earlier sample."""
        distinct = {each.text: each for each in drawn if each.text not in self._seen}
        if not distinct:
            return []
        self._seen.update(distinct)
        copied = check.are_copied(list(distinct), self.prompt)
        return [each for each, copy in zip(distinct.values(), copied, strict=True) if not copy]
