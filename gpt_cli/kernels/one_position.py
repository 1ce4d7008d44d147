"""These numpy versions of the model's lookups decode one position of a few sequences.

Each lookup is dozens of operations on a few numbers, and a call to numpy costs far less than a
call to torch. For any other input, the model's own code runs.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.modern import column, contexts, ngram_table, repeats
from gpt_cli.model.modern.contexts import HASH_BITS, MAX_ORDER
from gpt_cli.model.modern.ngram_table import COUNT_BITS, LOG_COUNT_SCALE, Followers
from gpt_cli.source_code import current_source_hash
from gpt_cli.torch_internals import is_hooked

# This is the source hash of the code that this file replaces. After any edit to that code, it runs
# as written.
EXPECTED_HASH = "39c331af"
MAX_SEQUENCES = 64  # For a larger batch, torch's threads and vector instructions are faster.
ONES = np.ones(ngram_table.BUCKET_SIZE, np.float32)  # A product with these is the quickest sum.


def install_numpy_version(layer: nn.Module) -> None:
    """Changes the layer's class to its version in this file, if it has one and is on the CPU.

    A layer with a hook anywhere inside is left alone, because these versions skip inner layers.
    """
    for version in (Contexts, NgramTable, Repeats, Column):
        if type(layer) is version.__base__ and not any(map(is_hooked, layer.modules())):
            is_on_cpu = all(tensor.is_cpu for tensor in (*layer.parameters(), *layer.buffers()))
            if is_on_cpu and current_source_hash(*replaced_code()) == EXPECTED_HASH:
                layer.__class__ = version


def replaced_code() -> list[Callable[..., Any]]:
    """Returns the model's functions that this file replaces."""
    hashing, table = contexts.Contexts, ngram_table.NgramTable
    return [
        *(hashing.forward, hashing._hash, hashing._hash_words),
        *(contexts._history, contexts._high_bits, with_history),
        *(table.forward, table.look_up),
        *(repeats.Repeats.forward, repeats.newest_follower_position),
        column.Column.forward,
    ]


class Contexts(contexts.Contexts):
    @functools.cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: values.numpy() for name, values in self.named_buffers()}

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        is_plain = not (self.brackets or self.category_orders)
        if not (is_plain and _is_one_position(ids)) or cache is None or not cache.length:
            return super().forward(ids, cache)
        arrays = self.arrays
        history = np.concatenate([cache.buffers[self].numpy(), ids.numpy()[..., None] + 1], 1)
        cache.buffers[self] = torch.from_numpy(history[:, 1:])
        newest_first = history[:, ::-1, 0]  # [B, MAX_ORDER + 1]
        powers = arrays["powers"][: MAX_ORDER + 1]
        hashes = [(newest_first * powers).cumsum(1).take(arrays["orders"] - 1, 1)]
        if self.words:
            is_letter = arrays["in_word"][newest_first]
            # Going back from the newest character, this counts the words that have been passed.
            passed = (is_letter[:, :-2] > is_letter[:, 1:-1]).cumsum(1)
            oldest = np.add.reduce(passed[:, None] <= _numbers(self.words), -1)  # [B, words]
            by_length = (arrays["lower_case"][newest_first] * powers).cumsum(1)
            words = by_length[_numbers(len(oldest)), oldest]
            hashes.insert(0, words)
        if self.has_skip_gram:
            third_last = (words[:, 2] - words[:, 1]) * arrays["inverse_powers"][oldest[:, 1] + 1]
            hashes.insert(0, (words[:, 0] + third_last * powers[MAX_ORDER])[:, None])
        salted = np.concatenate(hashes, 1) + arrays["salts"]
        return _as_tensor((salted >> (64 - HASH_BITS)) & (2**HASH_BITS - 1))


class NgramTable(ngram_table.NgramTable):
    def forward(self, contexts: Tensor) -> tuple[Tensor, Followers]:
        if not _is_one_position(contexts):
            return super().forward(contexts)
        buckets, fingerprints = self.address(contexts.numpy()[:, 0])
        entries = self.entries.numpy().take(buckets, 0).astype(np.int64)  # [B, K, BUCKET_SIZE]
        is_match = entries >> (self.id_bits + COUNT_BITS) == fingerprints[..., None]
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        stored_counts = (entries & (2**COUNT_BITS - 1)) * is_match
        log_counts = stored_counts.astype(np.float32) / LOG_COUNT_SCALE

        B, counts = len(ids), np.exp2(log_counts) - 1
        total, distinct = counts @ ONES, np.sign(counts) @ ONES
        statistics = np.array([total, distinct, np.maximum.reduce(counts, -1)])
        statistics = statistics.swapaxes(0, 1)  # [B, 3, K]
        denominator = total + 1
        probabilities = counts / denominator[..., None]
        slots = (ids.reshape(B, -1) & (self.slots - 1)) + _numbers(B) * self.slots
        votes = np.bincount(slots.ravel(), np.sqrt(probabilities).ravel(), B * self.slots)
        logs, ratios = np.log1p(statistics) / 4, statistics / denominator[:, None]
        parts = logs.reshape(B, -1), ratios.reshape(B, -1), votes.reshape(B, -1)
        features = _as_tensor(np.concatenate(parts, 1, dtype=np.float32))
        followers = Followers(*map(_as_tensor, (ids, log_counts, probabilities)))
        return self.hint(features), followers


class Repeats(repeats.Repeats):
    @functools.cached_property
    def shares(self) -> NDArray[np.float32]:
        """Returns equal weights for a hint's rows. A product with these is the quickest mean."""
        count = 2 * len(self.first_rows)
        return np.full(count, 1 / count, np.float32)

    def forward(
        self, ids: Tensor, contexts: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, Followers]:
        if not _is_one_position(ids) or cache is None or not cache.length:
            return super().forward(ids, contexts, cache)
        B = ids.shape[0]
        window = cache.extend((self, "ids"), ids.view(B, 1, 1)).numpy()[..., 0]
        hashes = cache.extend((self, "contexts"), contexts.view(B, -1, 1, 1)).numpy()[..., 0]
        is_same = (hashes == hashes[..., -1:])[..., -2::-1]  # [B, K + 1, S - 1], the newest first
        distances = is_same.argmax(-1)
        has_occurred = np.logical_or(distances, is_same[..., 0])
        follower_ids = window[:, ::-1][_numbers(B), distances[:, :-1]]
        is_found = has_occurred[:, :-1] > has_occurred[:, -1:]
        follower = (follower_ids + 1) * is_found  # [B, K]
        by_context = follower % repeats.SLOTS + self.first_rows.numpy()
        rows = np.concatenate([by_context, follower + repeats.SLOTS * follower.shape[1]], 1)
        hint = _as_tensor(self.shares @ self.hints.weight.numpy().take(rows, axis=0))
        count = is_found.astype(np.float32)[..., None]
        return hint, Followers(*map(_as_tensor, (follower_ids[..., None], count, count / 2)))


class Column(column.Column):
    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        if not _is_one_position(ids) or cache is None or not cache.length:
            return super().forward(ids, cache)
        before = column.COLUMNS + cache.buffers[self].numpy()
        here = (before + 1) * (ids.numpy() != self.line_break)  # [B, 1]
        cache.buffers[self] = torch.from_numpy(here - column.COLUMNS)
        return torch.from_numpy(self.embedding.weight.numpy().take(here, 0, mode="clip"))


def _is_one_position(x: Tensor) -> bool:
    """Returns whether x [B, T, ...] holds one position of few enough sequences."""
    shape = x.shape
    return shape[1] == 1 and shape[0] <= MAX_SEQUENCES


@functools.cache
def _numbers(count: int) -> NDArray[np.int64]:
    """Returns 0, 1, 2, ... as a column [count, 1], which can index the rows of a batch."""
    return np.arange(count)[:, None]


def _as_tensor(values: NDArray[Any]) -> Tensor:
    """Converts an array [B, ...] to a tensor [B, 1, ...], which has a dimension for time."""
    return torch.from_numpy(values[:, None])
