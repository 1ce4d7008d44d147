"""The n-gram table: which characters followed each context in the training text, and how often.

The counts are not learned. training/counting.py fills the table before the first step.
"""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.model.modern.followers import Followers

# The layout is part of the checkpoint format.
BUCKET_SIZE = 16  # So many entries fill one line of a CPU's cache.
ENTRY_BITS, COUNT_BITS = 31, 8
STEPS_PER_DOUBLING = 12  # A count c is stored as 12 * log2(1 + c), which is right to within 4%.
SLOTS = 128  # in which the blocks see the followers. Those of a larger vocabulary share them.

Hashes = TypeVar("Hashes", bound=Any)  # a tensor here, and a numpy array in counting


class NgramTable(nn.Module):
    """A hash table. The hash of a context chooses the bucket that holds its followers.

    Several contexts share a bucket, so each entry also holds a fingerprint: some more bits of the
    hash. An entry is one integer, whose bits are the fingerprint, the follower's id and its count.
    """

    entries: Tensor

    def __init__(self, size: int, vocab_size: int, contexts: int, width: int) -> None:
        super().__init__()
        self.buckets = max(size // BUCKET_SIZE, 1)
        self.id_bits = (vocab_size - 1).bit_length()
        self.fingerprint_bits = ENTRY_BITS - self.id_bits - COUNT_BITS
        self.slots = min(2**self.id_bits, SLOTS)
        self.register_buffer("entries", torch.zeros(self.buckets, BUCKET_SIZE, dtype=torch.int32))
        self.hint = nn.Linear(6 * contexts + self.slots, width, bias=False)

    def address(self, contexts: Hashes) -> tuple[Hashes, Hashes]:
        """Returns the bucket and the fingerprint of each context's hash."""
        return contexts % self.buckets, (contexts // self.buckets) & (2**self.fingerprint_bits - 1)

    def look_up(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """[B, T, K] hashes -> the ids and log counts of their followers, [B, T, K, BUCKET_SIZE]."""
        buckets, fingerprints = self.address(contexts)
        entries = F.embedding(buckets, self.entries)
        is_ours = entries >> (self.id_bits + COUNT_BITS) == fingerprints.int().unsqueeze(-1)
        ids = (entries >> COUNT_BITS) & (2**self.id_bits - 1)
        steps = (entries & (2**COUNT_BITS - 1)) * is_ours
        return ids.long(), steps.float() / STEPS_PER_DOUBLING

    def forward(self, contexts: Tensor) -> tuple[Tensor, Followers]:
        """Returns a hint [B, T, C] of what the counts expect and how surely, and the followers."""
        ids, log_counts = self.look_up(contexts)
        counts = log_counts.exp2() - 1
        total, different, largest = counts.sum(-1), counts.sign().sum(-1), counts.amax(-1)
        shares = counts / (total + 1).unsqueeze(-1)

        # The blocks see each figure twice: as an order of magnitude, and as a share of the total.
        figures = torch.stack([total, different, largest], dim=2)  # [B, T, 3, K]
        sizes, ratios = figures.log1p() / 4, figures / (total + 1).unsqueeze(2)
        expected = shares.new_zeros(*contexts.shape[:2], self.slots)
        expected.scatter_add_(-1, ids.flatten(2) & (self.slots - 1), shares.sqrt().flatten(2))
        features = torch.cat([sizes.flatten(2), ratios.flatten(2), expected], dim=-1)
        return self.hint(features.type_as(self.hint.weight)), Followers(ids, log_counts, shares)
