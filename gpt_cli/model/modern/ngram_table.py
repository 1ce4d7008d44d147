"""The n-gram table stores which characters followed each context in training, and how often.

The counts are not learned: they are counted in the training text before the first step.
Each position has K contexts, such as its last 1, 2 and 3 characters. The model gets their counts,
and also a vector that sums them up, which is called a hint.
"""

from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# These numbers are part of the checkpoint format.
BUCKET_SIZE = 16  # This many entries fill one line of a CPU's cache.
ENTRY_BITS, COUNT_BITS = 31, 8  # An entry is an int32 that does not use its sign.
LOG_COUNT_SCALE = 12  # A count c is stored as 12 * log2(1 + c), which is right to within 4%.
SLOTS = 128  # A hint tells this many characters apart. In a larger vocabulary, they share slots.

Hashes = TypeVar("Hashes", bound=Any)  # Hashes are tensors here, and numpy arrays in counting.


class Followers(NamedTuple):
    """Lists up to F characters that followed each of K contexts. Each tensor is [B, T, K, F]."""

    ids: Tensor
    log_counts: Tensor  # This is log2(1 + count), so it is 0 where there is no follower.
    probabilities: Tensor  # This is count / (1 + total). The 1 stands for an unseen character.


class NgramTable(nn.Module):
    """The n-gram table is a hash table: a context's hash chooses the bucket with its followers.

    Several contexts share a bucket, so each entry also holds a fingerprint: some more bits of the
    hash. An entry is one integer, whose bits are the fingerprint, the follower's id and its count.
    """

    entries: Tensor

    def __init__(self, size: int, vocab_size: int, n_contexts: int, width: int) -> None:
        super().__init__()
        self.buckets = max(size // BUCKET_SIZE, 1)
        self.id_bits = (vocab_size - 1).bit_length()
        self.fingerprint_bits = ENTRY_BITS - self.id_bits - COUNT_BITS
        self.slots = min(2**self.id_bits, SLOTS)
        self.register_buffer("entries", torch.zeros(self.buckets, BUCKET_SIZE, dtype=torch.int32))
        # Each context gives the hint three statistics, each as a logarithm and as a ratio.
        self.hint = nn.Linear(6 * n_contexts + self.slots, width, bias=False)

    def address(self, contexts: Hashes) -> tuple[Hashes, Hashes]:
        """Returns the bucket and the fingerprint of each context's hash."""
        return contexts % self.buckets, (contexts // self.buckets) & (2**self.fingerprint_bits - 1)

    def look_up(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the followers' ids and log counts [B, T, K, BUCKET_SIZE] for hashes [B, T, K]."""
        buckets, fingerprints = self.address(contexts)
        entries = F.embedding(buckets, self.entries)
        is_match = entries >> (self.id_bits + COUNT_BITS) == fingerprints.int().unsqueeze(-1)
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        stored_counts = (entries & (2**COUNT_BITS - 1)) * is_match
        return ids.long(), stored_counts.float() / LOG_COUNT_SCALE

    def forward(self, contexts: Tensor) -> tuple[Tensor, Followers]:
        """Returns a hint [B, T, C] of what the counts predict and how surely, and the followers."""
        ids, log_counts = self.look_up(contexts)
        counts = log_counts.exp2() - 1
        total, distinct, largest = counts.sum(-1), counts.sign().sum(-1), counts.amax(-1)
        probabilities = counts / (total + 1).unsqueeze(-1)

        # The hint is made from each statistic's logarithm and its ratio to the total, and from
        # the votes that all the contexts give to each character. A vote is the square root of a
        # probability, so that rare followers show too. The 4 brings the logarithms close to 1.
        statistics = torch.stack([total, distinct, largest], dim=2)  # [B, T, 3, K]
        logs, ratios = statistics.log1p() / 4, statistics / (total + 1).unsqueeze(2)
        votes = probabilities.new_zeros(*contexts.shape[:2], self.slots)
        votes.scatter_add_(-1, ids.flatten(2) & (self.slots - 1), probabilities.sqrt().flatten(2))
        features = torch.cat([logs.flatten(2), ratios.flatten(2), votes], dim=-1)
        hint = self.hint(features.type_as(self.hint.weight))
        return hint, Followers(ids, log_counts, probabilities)
