"""The n-gram table: which characters followed each context in the training text, and how often.

Nothing here is learned. training/counting.py fills the table before the first step.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BUCKET_SIZE = 16  # So many entries fill one line of a CPU's cache.
ENTRY_BITS, COUNT_BITS = 31, 8
STEPS_PER_DOUBLING = 12  # A count c is stored as 12 * log2(1 + c), which is right to within 3%.


class Followers(NamedTuple):
    """The characters that followed each of K contexts. Both are [B, T, K, BUCKET_SIZE]."""

    ids: Tensor
    log_counts: Tensor  # log2(1 + count), so it is 0 in the places that hold no follower


class NgramTable(nn.Module):
    """A hash table. The hash of a context chooses the bucket that holds its followers.

    Several contexts share a bucket, so each entry also holds a fingerprint: some more bits of the
    hash. An entry is one integer, whose bits are the fingerprint, the follower's id and its count.
    """

    entries: Tensor

    def __init__(self, size: int, vocab_size: int) -> None:
        super().__init__()
        self.buckets = max(size // BUCKET_SIZE, 1)
        self.id_bits = (vocab_size - 1).bit_length()
        self.fingerprint_bits = ENTRY_BITS - self.id_bits - COUNT_BITS
        self.register_buffer("entries", torch.zeros(self.buckets, BUCKET_SIZE, dtype=torch.int32))

    def address(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the bucket and the fingerprint of each context's hash."""
        return contexts % self.buckets, (contexts // self.buckets) & (2**self.fingerprint_bits - 1)

    def forward(self, contexts: Tensor) -> Followers:
        """Looks up the hashes of contexts, [B, T, K]."""
        buckets, fingerprints = self.address(contexts)
        entries = F.embedding(buckets, self.entries)  # [B, T, K, BUCKET_SIZE]
        is_ours = entries >> (self.id_bits + COUNT_BITS) == fingerprints.int().unsqueeze(-1)
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        steps = (entries & (2**COUNT_BITS - 1)) * is_ours
        return Followers(ids.long(), steps.float() / STEPS_PER_DOUBLING)
