"""A whole text as ids, divided into a training and a validation split."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.items import MARKS, split_items
from gpt_cli.data.text import find_files, read_text
from gpt_cli.data.vocabulary import Ids, Vocabulary, encode_growing
from gpt_cli.errors import GptError

PIECE = 2**20


@dataclass(frozen=True)
class Split:
    """Running text, or items with a mark before, between and after them."""

    ids: Ids
    mark: int | None = None

    def __len__(self) -> int:
        """The number of characters to predict: all but the first."""
        return max(len(self.ids) - 1, 0)

    @cached_property
    def bounds(self) -> Ids:
        """Where each independent stretch starts, which is where the one before it ends."""
        if self.mark is None:
            return np.array([0, len(self)])
        return np.flatnonzero(self.ids == self.mark)

    def pieces(self) -> Iterator[Ids]:
        return (self.ids[at : at + PIECE] for at in range(0, len(self.ids), PIECE))


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    train: Split
    val: Split

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Identifies each split by its characters, whatever their ids, files and encoding."""
        hashes = {}
        for name, split in (("train", self.train), ("val", self.val)):
            digest = hashlib.sha256(b"text" if split.mark is None else b"items")
            for piece in split.pieces():
                digest.update(self.vocabulary.code_points.take(piece).data)
            hashes[name] = digest.hexdigest()
        return hashes


def load_corpus(data: DataConfig, known: str = "") -> Corpus:
    """Reads the text that `data` names. Characters in `known` keep their ids."""
    sizes = [0, 0]  # of data.path and data.val_path
    item_hashes: list[Ids] = []
    mark = MARKS[data.format]

    def pieces() -> Iterator[str]:
        for index, paths in enumerate(filter(None, (data.path, data.val_path))):
            for piece in read_pieces(paths, data.encoding, data.format):
                sizes[index] += len(piece)
                if mark and data.val_path is None and piece != mark:
                    items = piece.encode().split(mark.encode())[:-1]
                    item_hashes.append(np.fromiter(map(zlib.crc32, items), np.uint32, len(items)))
                yield piece

    vocabulary, ids = encode_growing(pieces(), known)
    mark_id = vocabulary.characters.index(mark) if mark else None
    if mark and data.val_path is None:
        train, val = _split_items(Split(ids, mark_id), item_hashes, data)
    else:
        cut = int(len(ids) * (1 - data.val_fraction)) if data.val_path is None else sizes[0]
        train, val = ids[:cut], ids[cut:]
    return Corpus(vocabulary, Split(train, mark_id), Split(val, mark_id))


def read_pieces(paths: str | Sequence[str], encoding: str, text_format: str) -> Iterator[str]:
    """The text of some files as the model sees it: for a list, items between marks."""
    return as_seen((read_text(file, encoding) for file in find_files(paths)), text_format)


def as_seen(files: Iterable[Iterable[str]], text_format: str) -> Iterator[str]:
    mark = MARKS[text_format]
    yield mark
    for pieces in files:
        if mark:
            yield from (
                mark.join(items) + mark for items in split_items(pieces, text_format) if items
            )
        else:
            yield from pieces


def check_size(corpus: Corpus, data: DataConfig, block_size: int) -> None:
    """Refuses a text that cannot fill one training window and one validation window."""
    if data.val_path and not len(corpus.val):
        raise GptError(f"{data.val_path} is too short: the minimum is 2 characters or 1 item.")
    needed = block_size if corpus.train.mark is None else 1
    if len(corpus.train) < needed or not len(corpus.val):
        size, minimum = len(corpus.train.ids), needed + 1
        if not data.val_path:
            size += len(corpus.val.ids)
            minimum = max(
                math.ceil(minimum / (1 - data.val_fraction)), int(1 / data.val_fraction) + 1
            )
        advice = " Add text, or lower train.window or model.block_size." if size > 20 else ""
        raise GptError(
            f"{data.path} is too short: it has {size:,} characters, and the minimum is "
            f"{minimum:,}.{advice}"
        )


def _split_items(whole: Split, parts: list[Ids], data: DataConfig) -> tuple[Ids, Ids]:
    """Holds out the items with the lowest hashes, so that equal items stay together."""
    hashes = np.concatenate([np.empty(0, np.uint32), *parts])
    if not len(hashes) or hashes.min() == hashes.max():
        raise GptError(f"{data.path} is too short: the minimum is 2 different {data.format}.")
    rank = max(round(len(hashes) * data.val_fraction) - 1, 0)
    held_out = (hashes <= np.partition(hashes, rank)[rank]) & (hashes < hashes.max())
    in_val = np.repeat(held_out, np.diff(whole.bounds))
    mark, rest = whole.ids[:1], whole.ids[1:]
    return np.concatenate([mark, rest[~in_val]]), np.concatenate([mark, rest[in_val]])
