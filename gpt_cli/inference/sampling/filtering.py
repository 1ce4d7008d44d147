"""Rejection sampling generates texts in batches, and keeps those that satisfy the request.

Filtering whole samples preserves the model's relative probabilities among those that are kept.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from gpt_cli.data.corpus import Corpus
from gpt_cli.errors import GptError, option
from gpt_cli.inference.novelty import CopyCheck
from gpt_cli.inference.sampling.sampler import Generated, Sample, Sampler

ATTEMPTS_PER_SAMPLE, SPARE_ATTEMPTS = 20, 100
PATIENCE = 10  # A search, by `match` or `accept`, gives up after so many seconds without a find.
# A search uses small batches, so that many of them fit in that time.
SEARCH_CHARACTERS = 2**16
# This limit keeps a large model's batches smaller still, until one of them has no match.
SEARCH_MULTIPLICATIONS = 2 * 10**10
MATCH_SECONDS = 2  # This is the time limit for one text. A pattern can take exponential time.

Accept = Callable[[str], object]


class FilteredSamples:
    """Iterates over the samples of one request that pass its filters.

    Each passes `match` and `accept`, copies no `avoided` corpus, and in a list is a whole item.
    """

    def __init__(
        self, sampler: Sampler, avoided: Sequence[Corpus], accept: Accept | None = None
    ) -> None:
        self.sampler, self.options, self.pattern = sampler, sampler.options, sampler.options.pattern
        self.is_list, self.accept = sampler.tokenizer.is_list, accept
        self.is_search = self.pattern is not None or accept is not None
        self._copy_check = CopyCheck(avoided) if avoided else None
        self._seen = set[str]()
        self._deadline = math.inf

    def __iter__(self) -> Iterator[Sample]:
        for samples, _ in self.batches():
            yield from samples

    def batches(self) -> Iterator[tuple[list[Sample], int]]:
        """Generates batches until enough samples have passed the filters.

        After each batch, it yields the samples that passed, and the number of attempts so far.
        """
        sampler, wanted = self.sampler, self.options.num_samples
        prompt = sampler.shown_prompt
        found = attempts = 0
        # The sizes of batches never depend on the clock, so that a seed gives the same samples.
        characters = SEARCH_MULTIPLICATIONS // sampler.model.multiplications + 1
        self._deadline = time.monotonic() + PATIENCE
        while found < wanted:
            if self._is_hopeless(found, attempts):
                raise GptError(self._describe_shortfall(found, attempts))
            batch_size = math.ceil((wanted - found) * (attempts + 1) / (found + 1))
            if self._copy_check:  # A few spare samples are cheaper than one more batch.
                batch_size += batch_size // 16
            if self.is_search:
                characters = min(characters, SEARCH_CHARACTERS)
                batch_size = min(batch_size, self._samples_within(characters))
            batch = sampler.generate(min(batch_size, sampler.largest_batch()), self._is_late)
            kept = self._filter(batch)[: wanted - found]
            found, attempts = found + len(kept), attempts + len(batch)
            yield [Sample([prompt + each.text], each.category) for each in kept], attempts
            if kept:
                self._deadline = time.monotonic() + PATIENCE
            else:
                characters *= 2

    def _filter(self, batch: list[Generated]) -> list[Generated]:
        """Returns the texts that are whole items, satisfy the search and are new, as required."""
        prompt, tokenizer = self.sampler.prompt, self.sampler.tokenizer
        if self.is_list:
            batch = [one for one in batch if one.stopped and tokenizer.is_item(prompt + one.text)]
        if self.is_search:
            batch = list(self._searched(batch))
        if self._copy_check:
            unseen = {one.text: one for one in batch if one.text not in self._seen}
            self._seen.update(unseen)
            copied = self._copy_check.are_copied(list(unseen), prompt) if unseen else []
            batch = [one for one, copy in zip(unseen.values(), copied, strict=True) if not copy]
        return batch

    def _searched(self, batch: list[Generated]) -> Iterator[Generated]:
        """Yields the texts that pass `match` and `accept`, and stops checking at the deadline."""
        # Even after the deadline, allow a moment to check the samples that the batch finished.
        deadline = max(self._deadline, time.monotonic() + MATCH_SECONDS)
        for one in batch:
            text = self.sampler.prompt + one.text
            if self._matches(text) and (self.accept is None or self.accept(text)):
                yield one
            self.sampler.on_step()
            if time.monotonic() > deadline:
                return

    def _matches(self, text: str) -> bool:
        try:
            return not self.pattern or bool(self.pattern.fullmatch(text, timeout=MATCH_SECONDS))
        except (TimeoutError, MemoryError):
            raise GptError(
                f"{option('match')} takes too long, or too much memory, on one sample. "
                "Avoid a repeat inside a repeat, as in (a+)*."
            ) from None

    def _samples_within(self, characters: int) -> int:
        """Returns about how many samples have this many characters in all, and at least 1."""
        length = self.sampler.length
        if self.is_list:  # An item is seldom longer than the window.
            length = min(self.sampler.model.block_size, self.sampler.start_length + length)
        return max(characters // max(length, 1), 1)

    def _is_late(self) -> bool:
        """Returns whether a search has passed its deadline.

        It is checked after each character, because one batch of long samples can take minutes.
        """
        return self.is_search and time.monotonic() > self._deadline

    def _is_hopeless(self, found: int, attempts: int) -> bool:
        category_varies = self.sampler.tokenizer.categories and not self.sampler.category
        if self.options.is_greedy and not category_varies and attempts and not found:
            return True  # Greedy decoding would only repeat the same rejected text.
        if self.is_search:
            return self._is_late()
        return attempts > ATTEMPTS_PER_SAMPLE * self.options.num_samples + SPARE_ATTEMPTS

    def _describe_shortfall(self, found: int, attempts: int) -> str:
        if not attempts:
            name = option("match" if self.pattern else "accept")
            return (
                f"{name} gives up after {PATIENCE} seconds without a match, and the "
                f"first samples took longer than that to generate. Lower {option('length')}."
            )
        kind = "whole items" if self.is_list else "samples"
        advice = f"Raise {option('temperature')}, or change {option('prompt')}."
        if self.options.length is not None or not self.is_list:
            advice = f"{advice} Another value of {option('length')} may help."
        if self.options.new_only:
            kind = f"new {kind}"
        if self.options.known_words:
            advice = f"{advice} It may also help to leave out {option('known_words')}."
        if self.accept is not None:
            kind = f"accepted {kind}"
        if self.pattern:
            kind = f"{kind} that match"
            advice = (
                f"The pattern in {option('match')} must fit all of a sample, so put .* where "
                f"anything may come. {advice}"
            )
        tries = "1 try" if attempts == 1 else f"{attempts:,} tries"
        count = f"{found:,} of {self.options.num_samples:,} in {tries}"
        return f"Could not find enough {kind}: {count}. {advice}"
