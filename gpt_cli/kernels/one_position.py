"""Versions of the model's look-up layers in numpy, for decoding one position of one sequence.

Each look-up is dozens of operations on a few numbers, and a call to numpy costs far less than a
call to torch. For any other input, the model's own code runs.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.modern import column, contexts, ngram_table, repeats
from gpt_cli.model.modern.contexts import HASH_BITS, REACH
from gpt_cli.model.modern.followers import Followers
from gpt_cli.model.modern.ngram_table import COUNT_BITS, STEPS_PER_DOUBLING
from gpt_cli.source_code import current_fingerprint

# This is the fingerprint of the code that this file replaces. After any edit to that code, it runs
# as written.
KNOWN = "1ce351ab"
ONES = np.ones(ngram_table.BUCKET_SIZE, np.float32)  # A product with these is the quickest sum.


def stand_in_for(layer: nn.Module) -> type[nn.Module] | None:
    """Returns the class of this file that computes what the layer does, if there is one."""
    for stand_in in (Contexts, NgramTable, Repeats, Column):
        if type(layer) is stand_in.__base__ and _is_on_cpu(layer):
            return stand_in if current_fingerprint(*replaced_code()) == KNOWN else None
    return None


def replaced_code() -> list[Callable[..., Any]]:
    """Returns the model's functions that this file replaces, whose fingerprint is `KNOWN`."""
    hashing, table = contexts.Contexts, ngram_table.NgramTable
    return [
        *(hashing.forward, hashing._hash, hashing._before_words),
        *(contexts._history, contexts._high_bits),
        *(table.forward, table.look_up),
        *(repeats.Repeats.forward, repeats.newest_sequel),
        column.Column.forward,
    ]


class Contexts(contexts.Contexts):
    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: values.numpy() for name, values in self.named_buffers()}

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        if ids.shape != (1, 1) or self.skip_brackets or self.category:
            return super().forward(ids, cache)
        arrays = self.arrays
        newest_first = with_history(ids.unsqueeze(-1) + 1, REACH, self, cache).numpy()[0, ::-1, 0]
        powers = arrays["powers"][: REACH + 1]
        kinds = [(newest_first * powers).cumsum()[arrays["orders"] - 1]]
        if self.words:
            letter = arrays["in_word"][newest_first]
            first_letters = (letter[:-1] > letter[1:]).nonzero()[0][: self.words]
            lengths = np.full(self.words, REACH)
            lengths[: len(first_letters)] = first_letters + 1
            kinds.insert(0, (arrays["folded"][newest_first] * powers).cumsum()[lengths - 1])
        if self.has_skip_gram:
            one, two, three = kinds[0][:3, None]
            third_word = (three - two) * arrays["inverse_powers"][lengths[1]]
            kinds.insert(0, one + third_word * powers[REACH])
        hashes = np.concatenate(kinds) + arrays["salts"]
        return _one_position((hashes >> (64 - HASH_BITS)) & (2**HASH_BITS - 1))


class NgramTable(ngram_table.NgramTable):
    def forward(self, contexts: Tensor) -> tuple[Tensor, Followers]:
        if contexts.shape[:2] != (1, 1):
            return super().forward(contexts)
        buckets, fingerprints = self.address(contexts.numpy()[0, 0])
        entries = self.entries.numpy()[buckets].astype(np.int64)
        is_ours = entries >> (self.id_bits + COUNT_BITS) == fingerprints[:, None]
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        steps = (entries & (2**COUNT_BITS - 1)) * is_ours
        log_counts = steps.astype(np.float32) / STEPS_PER_DOUBLING

        counts = np.exp2(log_counts) - 1
        figures = np.array([counts @ ONES, np.sign(counts) @ ONES, np.maximum.reduce(counts, -1)])
        one_more = figures[0] + 1
        shares = counts / one_more[:, None]
        expected = np.bincount(ids.ravel() & (self.slots - 1), np.sqrt(shares).ravel(), self.slots)
        parts = np.log1p(figures) / 4, figures / one_more, expected
        features = np.concatenate(parts, axis=None, dtype=np.float32)
        followers = Followers(*map(_one_position, (ids, log_counts, shares)))
        return self.hint(_one_position(features)), followers


class Repeats(repeats.Repeats):
    def forward(
        self, ids: Tensor, contexts: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, Followers]:
        if ids.shape != (1, 1) or cache is None or not cache.length:
            return super().forward(ids, contexts, cache)
        window = cache.extend((self, "ids"), ids.view(1, 1, 1)).numpy()[0, :, 0]
        hashes = cache.extend((self, "contexts"), contexts.view(1, -1, 1, 1)).numpy()[0, :, :, 0]
        is_same = (hashes == hashes[:, -1:])[:, -2::-1]  # [K + 1, S - 1], the newest first
        distances = is_same.argmax(-1)
        has_occurred = is_same[np.arange(len(distances)), distances]
        followed_by = window[::-1][distances[:-1]]
        is_found = has_occurred[:-1] & ~has_occurred[-1]
        hinted = (followed_by + 1) * is_found
        by_context = hinted % repeats.SLOTS + self.first_rows.numpy()
        rows = np.concatenate([by_context, hinted + repeats.SLOTS * len(hinted)])
        hint = self.hints(torch.from_numpy(rows[None])).view(1, 1, -1)
        count = is_found.astype(np.float32)[:, None]
        return hint, Followers(*map(_one_position, (followed_by[:, None], count, count / 2)))


class Column(column.Column):
    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        if ids.shape != (1, 1) or cache is None or not cache.length:
            return super().forward(ids, cache)
        here = 0 if ids.item() == self.line_break else int(cache.buffers[self]) + 1
        cache.buffers[self] = torch.from_numpy(np.array([[here]]))
        return self.embedding.weight[min(here, column.COLUMNS - 1)]  # It broadcasts to [1, 1, C].


def _is_on_cpu(layer: nn.Module) -> bool:
    return all(tensor.is_cpu for tensor in (*layer.parameters(), *layer.buffers()))


def _one_position(values: NDArray[Any]) -> Tensor:
    """Converts an array to a tensor, with leading batch and time dimensions of size 1."""
    return torch.from_numpy(values[None, None])
