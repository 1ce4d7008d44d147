"""Followers: the characters that came after a context elsewhere, as evidence for the next one."""

from typing import NamedTuple

from torch import Tensor


class Followers(NamedTuple):
    """Up to F followers for each of the K contexts at each position. All are [B, T, K, F]."""

    ids: Tensor
    log_counts: Tensor  # log2(1 + count), so it is 0 in the places that hold no follower
    shares: Tensor  # count / (1 + the context's total), which leaves room for something new
