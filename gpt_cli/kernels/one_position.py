"""These numpy versions of the model's lookups decode one position of one sequence.

Each lookup is dozens of operations on a few numbers, and a call to numpy costs far less than a
call to torch. For any other input, the model's own code runs.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gpt_cli.kernels.install import is_hooked
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.modern import column, contexts, ngram_table, repeats
from gpt_cli.model.modern.contexts import HASH_BITS, MAX_ORDER
from gpt_cli.model.modern.ngram_table import COUNT_BITS, STEPS_PER_DOUBLING, Followers
from gpt_cli.source_code import current_fingerprint

# This is the fingerprint of the code that this file replaces. After any edit to that code, it runs
# as written.
EXPECTED_FINGERPRINT = "1ba3cdbf"
ONES = np.ones(ngram_table.BUCKET_SIZE, np.float32)  # A product with these is the quickest sum.


def install_numpy_version(layer: nn.Module) -> None:
    """Changes the layer's class to its version in this file, if it has one and is on the CPU.

    A layer with a hook anywhere inside is left alone, because these versions skip inner layers.
    """
    for version in (Contexts, NgramTable, Repeats, Column):
        if type(layer) is version.__base__ and not any(map(is_hooked, layer.modules())):
            is_on_cpu = all(tensor.is_cpu for tensor in (*layer.parameters(), *layer.buffers()))
            if is_on_cpu and current_fingerprint(*replaced_code()) == EXPECTED_FINGERPRINT:
                layer.__class__ = version


def replaced_code() -> list[Callable[..., Any]]:
    """Returns the model's functions that this file replaces."""
    hashing, table = contexts.Contexts, ngram_table.NgramTable
    return [
        *(hashing.forward, hashing._hash, hashing._hash_words),
        *(contexts._history, contexts._high_bits),
        *(table.forward, table.look_up),
        *(repeats.Repeats.forward, repeats.newest_follower_position),
        column.Column.forward,
    ]


class Contexts(contexts.Contexts):
    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: values.numpy() for name, values in self.named_buffers()}

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        if ids.shape != (1, 1) or self.brackets or self.category_orders:
            return super().forward(ids, cache)
        arrays = self.arrays
        history = with_history(ids.unsqueeze(-1) + 1, MAX_ORDER, self, cache)
        newest_first = history.numpy()[0, ::-1, 0]
        powers = arrays["powers"][: MAX_ORDER + 1]
        hashes = [(newest_first * powers).cumsum()[arrays["orders"] - 1]]
        if self.words:
            is_letter = arrays["in_word"][newest_first]
            first_letters = (is_letter[:-1] > is_letter[1:]).nonzero()[0][: self.words]
            lengths = np.full(self.words, MAX_ORDER)
            lengths[: len(first_letters)] = first_letters + 1
            words = (arrays["lower_case"][newest_first] * powers).cumsum()[lengths - 1]
            hashes.insert(0, words)
        if self.has_skip_gram:
            one, two, three = words[:3, None]
            third_last = (three - two) * arrays["inverse_powers"][lengths[1]]
            hashes.insert(0, one + third_last * powers[MAX_ORDER])
        salted = np.concatenate(hashes) + arrays["salts"]
        return _one_position((salted >> (64 - HASH_BITS)) & (2**HASH_BITS - 1))


class NgramTable(ngram_table.NgramTable):
    def forward(self, contexts: Tensor) -> tuple[Tensor, Followers]:
        if contexts.shape[:2] != (1, 1):
            return super().forward(contexts)
        buckets, fingerprints = self.address(contexts.numpy()[0, 0])
        entries = self.entries.numpy()[buckets].astype(np.int64)
        is_match = entries >> (self.id_bits + COUNT_BITS) == fingerprints[:, None]
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        stored_counts = (entries & (2**COUNT_BITS - 1)) * is_match
        log_counts = stored_counts.astype(np.float32) / STEPS_PER_DOUBLING

        counts = np.exp2(log_counts) - 1
        total, distinct = counts @ ONES, np.sign(counts) @ ONES
        statistics = np.array([total, distinct, np.maximum.reduce(counts, -1)])
        denominator = total + 1
        probabilities = counts / denominator[:, None]
        slots = ids.ravel() & (self.slots - 1)
        votes = np.bincount(slots, np.sqrt(probabilities).ravel(), self.slots)
        parts = np.log1p(statistics) / 4, statistics / denominator, votes
        features = np.concatenate(parts, axis=None, dtype=np.float32)
        followers = Followers(*map(_one_position, (ids, log_counts, probabilities)))
        return self.hint(_one_position(features)), followers


class Repeats(repeats.Repeats):
    @cached_property
    def shares(self) -> NDArray[np.float32]:
        """Returns equal weights for a hint's rows. A product with these is the quickest mean."""
        count = 2 * len(self.first_rows)
        return np.full(count, 1 / count, np.float32)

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
        follower_ids = window[::-1][distances[:-1]]
        is_found = has_occurred[:-1] & ~has_occurred[-1]
        follower = (follower_ids + 1) * is_found
        by_context = follower % repeats.SLOTS + self.first_rows.numpy()
        rows = np.concatenate([by_context, follower + repeats.SLOTS * len(follower)])
        hint = _one_position(self.shares @ self.hints.weight.numpy().take(rows, axis=0))
        count = is_found.astype(np.float32)[:, None]
        return hint, Followers(*map(_one_position, (follower_ids[:, None], count, count / 2)))


class Column(column.Column):
    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        if ids.shape != (1, 1) or cache is None or not cache.length:
            return super().forward(ids, cache)
        before = column.COLUMNS + int(cache.buffers[self])
        here = 0 if ids.item() == self.line_break else before + 1
        cache.buffers[self] = torch.from_numpy(np.array([[here - column.COLUMNS]]))
        return self.embedding.weight[min(here, column.COLUMNS - 1)]  # It broadcasts to [1, 1, C].


def _one_position(values: NDArray[Any]) -> Tensor:
    """Converts an array to a tensor, with leading batch and time dimensions of size 1."""
    return torch.from_numpy(values[None, None])
