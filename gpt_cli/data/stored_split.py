"""Records which parts of a text are held out for validation, and divides the text accordingly."""

import base64
import itertools
import zlib
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask, Split
from gpt_cli.data.vocabulary import PIECE, Ids
from gpt_cli.errors import GptError


class StoredSplit(BaseModel):
    """Holds the positions of the held-out parts of a text, as a checkpoint stores them.

    Applying it to the wrong text raises no error. The caller finds out by comparing hashes.
    """

    held_out: str  # compressed with zlib, in base64
    repeated: int = 0  # training characters that are copies of earlier training text

    @classmethod
    def of(cls, held_out: Ranges | Mask, repeated: int = 0) -> "StoredSplit":
        """Packs the held-out parts of a text: a bit for each item of a list, or else the ranges.

        Ranges are stored as the steps between their edges: 10-13 and 20-25 become 10, 3, 7, 5.
        """
        if isinstance(held_out, Ranges):
            edges = np.column_stack([held_out.starts, held_out.ends]).ravel()
            raw = np.diff(edges, prepend=0).astype("<i8").tobytes()
        else:
            raw = np.packbits(held_out).tobytes()
        return cls(held_out=base64.b64encode(zlib.compress(raw)).decode(), repeated=repeated)

    def divide(self, whole: Split) -> tuple[Split, Split]:
        """Returns the training and validation splits. It overwrites `whole.ids`."""
        if whole.is_list:
            train, val = _divide_list(whole, self.mask(len(whole.starts)))
        else:
            train, val = _divide_text(whole, self.ranges(len(whole.ids)))
        return replace(train, repeated=self.repeated), val

    def ranges(self, text_size: int) -> Ranges:
        """Returns the held-out characters of running text."""
        edges = self._numbers("<i8").cumsum()
        return Ranges.merged(edges[:-1:2], edges[1::2], text_size)

    def mask(self, item_count: int) -> Mask:
        """Returns whether each item of a list is held out."""
        return np.unpackbits(self._numbers("u1"), count=item_count).view(bool)

    def _numbers(self, dtype: str) -> np.ndarray:
        try:
            return np.frombuffer(zlib.decompress(base64.b64decode(self.held_out)), dtype)
        except (ValueError, zlib.error) as error:
            raise GptError("The stored validation split is damaged.") from error


def _divide_text(whole: Split, held_out: Ranges) -> tuple[Split, Split]:
    """Returns the training and validation splits of running text.

    It moves the held-out text to the end of `whole.ids`, as a second array may not fit in memory.
    """
    ids, trained = whole.ids, ~held_out
    val = np.concatenate([ids[:0], *(ids[start:end] for start, end in held_out)])
    train_end = 0
    for start, end in trained:
        ids[train_end : train_end + end - start] = ids[start:end]
        train_end += end - start
    ids[train_end:] = val
    return _part_of(whole, trained, ids[:train_end]), _part_of(whole, held_out, ids[train_end:])


def _part_of(whole: Split, ranges: Ranges, ids: Ids) -> Split:
    """Returns `ids`, which came from these ranges of `whole`, with their cuts and categories."""
    # `lengths` lists the new segments of each category. A category with no text gets an empty one.
    edges = itertools.pairwise(whole.edges.tolist())
    lengths = [ranges.within(start, end).lengths.tolist() or [0] for start, end in edges]
    cuts = tuple(itertools.accumulate(itertools.chain.from_iterable(lengths)))[:-1]
    if whole.category_ids is None:
        return Split(ids, cuts=cuts)
    category_ids = np.repeat(whole.category_ids, [len(each) for each in lengths])
    return Split(ids, cuts=cuts, category_ids=category_ids)


def _divide_list(whole: Split, held_out: Mask) -> tuple[Split, Split]:
    """Returns the training and validation splits of a list. It overwrites `whole.ids`."""
    ids, lengths = whole.ids, whole.lengths
    val = np.empty(1 + lengths[held_out].sum(), ids.dtype)
    val[0] = ids[0]  # Both splits begin with an end token.
    train_end = val_end = 1
    # Items are too many to move one by one, so each round moves a large piece of the list.
    for items, piece in whole.pieces(PIECE):
        is_held = np.repeat(held_out[items], lengths[items])
        for_train, for_val = piece[~is_held], piece[is_held]
        ids[train_end : train_end + len(for_train)] = for_train
        val[val_end : val_end + len(for_val)] = for_val
        train_end, val_end = train_end + len(for_train), val_end + len(for_val)

    train_categories = val_categories = None
    if whole.category_ids is not None:
        train_categories = whole.category_ids[~held_out]
        val_categories = whole.category_ids[held_out]
    return (
        Split(ids[:train_end], whole.end_id, category_ids=train_categories),
        Split(val, whole.end_id, category_ids=val_categories),
    )
