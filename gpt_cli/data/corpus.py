"""A whole text as ids, divided into a training and a validation split."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.items import MARKS, split_items, trim_paragraph
from gpt_cli.data.split import PIECE, Split, hold_out_items, hold_out_spread, hold_out_tail
from gpt_cli.data.text import read_text
from gpt_cli.data.vocabulary import Ids, Vocabulary, encode_growing
from gpt_cli.errors import GptError

BREAKS = ("\n\n", "\n", ". ", "。", " ")


@dataclass(frozen=True)
class Rules:
    """How files become one text, and a list two splits."""

    between_files: str = "\n"  # where a file does not end in it
    trim_paragraph: Callable[[str], str] = trim_paragraph
    common_share: float = 0.001  # an item that is more of its list than this is never held out


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    train: Split
    val: Split
    files: dict[str, int] = field(default_factory=dict)  # a checksum of each one's text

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

    @cached_property
    def opening(self) -> str:
        """What comes before a fresh start in this text: the strongest break that is not rare."""
        sample = self.vocabulary.decode(self.train.ids[:PIECE])
        usual = (text for text in BREAKS if sample.count(text) > max(len(sample) / 20_000, 2))
        return next(usual, self.vocabulary.characters[self.frequencies.argmax()])

    @cached_property
    def frequencies(self) -> Ids:
        """How often each character occurs in a sample of the training split."""
        sample = self.train.ids[:: len(self.train.ids) // 2**20 + 1]
        return np.bincount(sample, minlength=len(self.vocabulary))


def load_corpus(
    files: Sequence[Path], val_files: Sequence[Path], data: DataConfig, known: str, rules: Rules
) -> Corpus:
    """Reads and splits a text. Characters in `known` keep their ids."""
    sizes = [0, 0]  # of the text and of the validation files
    checksums: dict[str, int] = {}
    item_hashes: list[Ids] = []
    mark = MARKS[data.format]

    def read(file: Path) -> Iterator[str]:
        checksum = 0
        for piece in read_text(file, data.encoding, data.errors):
            checksum = zlib.crc32(piece.encode(), checksum)
            yield piece
        checksums[str(file)] = checksum

    def pieces() -> Iterator[str]:
        for side, paths in enumerate([files, val_files] if val_files else [files]):
            for piece in as_seen(map(read, paths), data.format, rules):
                sizes[side] += len(piece)
                if mark and data.val_path is None and piece != mark:
                    items = piece.encode().split(mark.encode())[:-1]
                    item_hashes.append(np.fromiter(map(zlib.crc32, items), np.uint32, len(items)))
                yield piece

    vocabulary, ids = encode_growing(pieces(), known)
    mark_id = vocabulary.characters.index(mark) if mark else None
    if data.val_path is not None:
        splits = Split(ids[: sizes[0]], mark_id), Split(ids[sizes[0] :], mark_id)
    elif mark:
        hashes = np.concatenate([np.empty(0, np.uint32), *item_hashes])
        if not len(hashes) or hashes.min() == hashes.max():
            raise GptError(f"{data.path} is too short: the minimum is 2 different {data.format}.")
        splits = hold_out_items(Split(ids, mark_id), hashes, data.val_fraction, rules.common_share)
    elif data.split == "spread":
        splits = hold_out_spread(ids, vocabulary, data.val_fraction)
    else:
        splits = hold_out_tail(ids, data.val_fraction)
    return Corpus(vocabulary, *splits, checksums)


def as_seen(files: Iterable[Iterable[str]], text_format: str, rules: Rules) -> Iterator[str]:
    """The text of some files as the model sees it: for a list, items between marks."""
    mark = MARKS[text_format]
    yield mark
    owed = ""  # before the next file's first character
    for pieces in files:
        if mark:
            for items in filter(None, split_items(pieces, text_format, rules.trim_paragraph)):
                yield mark.join(items) + mark
            continue
        last = ""
        for piece in filter(None, pieces):
            yield piece if last else owed + piece
            last = piece
        if last:
            owed = "" if last.endswith(rules.between_files) else rules.between_files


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
            f"{max(minimum, size + 1):,}.{advice}"
        )
