"""A whole text as ids, divided into a training and a validation split."""

import hashlib
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.categories import Categories, Numbering
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.reader import Reader
from gpt_cli.data.split import Split, divide_list, divide_text, labelled, sorted_by_category
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.text_ids import PIECE, TextIds, cut_at, encode_growing
from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.errors import GptError

BREAKS = ("\n\n", "\n", ". ", "。", " ")


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    train: Split
    val: Split
    files: dict[str, int]  # a checksum of each file's text
    categories: Categories
    stored_split: StoredSplit | None = None  # None if the validation text has files of its own

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Returns hashes that identify each split by its characters, and by its categories.

        They do not depend on the ids, the files or the encoding.
        """
        hashes = {}
        for name, split in (("train", self.train), ("val", self.val)):
            digest = hashlib.sha256(b"text" if split.end_id is None else b"items")
            for piece in split.pieces():
                digest.update(self.vocabulary.code_points.take(piece).data)
            hashes[name] = digest.hexdigest()
            if split.category_ids is not None:
                signs = self.vocabulary.decode(split.category_ids)
                names = zip(self.categories.tokens, self.categories.sizes, strict=True)
                used = set(signs)
                labels = signs + ascii([category for sign, category in names if sign in used])
                hashes[f"{name} categories"] = hashlib.sha256(labels.encode()).hexdigest()
        return hashes

    @cached_property
    def opening(self) -> str:
        """Returns the text to put before a fresh start: the strongest break that is not rare.

        If all of `BREAKS` are rare in the training text, it returns the most frequent character.
        """
        sample = self.vocabulary.decode(self.train.ids[:PIECE])
        usual = (text for text in BREAKS if sample.count(text) > max(len(sample) / 20_000, 2))
        return next(usual, self.vocabulary.characters[self.frequencies.argmax()])

    @cached_property
    def frequencies(self) -> Ids:
        """Returns how often each character occurs in a sample of the training split."""
        sample = self.train.ids[:: len(self.train.ids) // 2**20 + 1]
        return np.bincount(sample, minlength=len(self.vocabulary))


@dataclass(frozen=True)
class WholeText:
    """A text that has been read, but not yet divided."""

    vocabulary: Vocabulary
    whole: Split  # Running text with categories has one segment for each category.
    given_val: Split | None  # the text of data.val_path
    item_hashes: Ids  # a checksum of each item of a list that is to be divided
    files: dict[str, int]
    categories: Categories

    def divide(self, stored: StoredSplit | None) -> Corpus:
        """Applies a split. This rearranges the text's memory, so it can be done only once."""
        whole, vocabulary = self.whole, self.vocabulary
        if self.given_val is not None:
            train, val, stored = whole, self.given_val, None
        else:
            assert stored is not None
            if whole.end_id is None:
                train, val = divide_text(whole, stored.ranges(len(whole.ids)))
            else:
                train, val = divide_list(whole, stored.mask(len(self.item_hashes)))
            train = replace(train, repeated=stored.repeated)

        sizes = train.sizes_by_sign(len(vocabulary)) + val.sizes_by_sign(len(vocabulary))
        sizes = sizes[self.categories.ids(vocabulary)]
        categories = Categories(dict(zip(self.categories.sizes, map(int, sizes), strict=True)))
        return Corpus(vocabulary, train, val, self.files, categories, stored)


class _Side:
    """Records the sizes, categories and item hashes of a text on its way to being encoded.

    The main text has one instance, and the validation files have another.
    """

    def __init__(self, reader: Reader, numbering: Numbering, hashed: bool) -> None:
        self.reader, self.numbering, self.hashed = reader, numbering, hashed
        self.sizes: list[int] = []  # the length of each piece
        self.numbers: list[Ids] = []  # the category indices of each piece
        self.hashes: list[Ids] = []  # the hashes of each piece's items

    def pieces(self, files: Sequence[File]) -> Iterator[str]:
        mark = self.reader.end_token
        for piece, categories in self.reader.with_end_tokens(map(self.reader.batches, files)):
            self.sizes += [len(piece)] if piece else []
            self.numbers += [self.numbering(categories)] if categories else []
            if self.hashed and piece != mark:
                items = piece.encode().split(mark.encode())[:-1]
                self.hashes.append(np.fromiter(map(zlib.crc32, items), np.uint32, len(items)))
            yield piece

    def split(self, ids: TextIds, mark: int | None, signs: Ids) -> Split:
        """Returns `ids` as a split with the recorded categories, whose token ids are `signs`."""
        ours = signs.take(np.concatenate(self.numbers)) if self.numbers else None
        return labelled(ids, mark, ours, self.sizes)


def read_whole_text(
    files: Sequence[File],
    val_files: Sequence[File],
    reader: Reader,
    known: str,
    known_categories: Iterable[str],
) -> WholeText:
    """Reads and encodes a text. Characters and categories that are already known keep their ids."""
    data, numbering = reader.data, Numbering(known_categories)
    text = _Side(reader, numbering, hashed=bool(reader.end_token) and data.val_path is None)
    given = _Side(reader, numbering, hashed=False)
    signed = len(numbering.numbers)
    pieces = itertools.chain(text.pieces(files), given.pieces(val_files) if val_files else ())
    vocabulary, ids = encode_growing(pieces, known)
    reader.check()

    names = Categories(dict.fromkeys(numbering.numbers, 0))
    if set(names.tokens[signed:]) & set(vocabulary.characters):
        raise GptError("The text has characters from U+100000 on, which stand for categories.")
    vocabulary = Vocabulary(vocabulary.characters + names.tokens[signed:])
    signs = names.ids(vocabulary).astype(vocabulary.dtype)
    mark = vocabulary.characters.index(reader.end_token) if reader.end_token else None
    ids, given_ids = cut_at(ids, sum(text.sizes))
    whole = text.split(ids, mark, signs)
    given_val = None if data.val_path is None else given.split(given_ids, mark, signs)
    hashes = np.concatenate([np.empty(0, np.uint32), *text.hashes])
    if given_val is None and mark is not None:
        if not len(hashes) or hashes.min() == hashes.max():
            raise GptError(f"The list is too short: the minimum is 2 different {data.format}.")
    elif given_val is None and whole.prefix_length:
        whole = sorted_by_category(whole)
    return WholeText(vocabulary, whole, given_val, hashes, reader.checksums, names)


def check_size(corpus: Corpus, data: DataConfig, block_size: int) -> None:
    """Refuses a text that cannot fill one training window and one validation window."""
    if data.val_path and not len(corpus.val):
        raise GptError("data.val_path is too short: the minimum is 2 characters or 1 item.")
    needed = block_size if corpus.train.end_id is None else 1
    if len(corpus.train) < needed or not len(corpus.val):
        size, minimum = len(corpus.train.ids), needed + 1
        if not data.val_path:
            size += len(corpus.val.ids)
            minimum = max(
                math.ceil(minimum / (1 - data.val_fraction)), int(1 / data.val_fraction) + 1
            )
        advice = " Add text, or lower train.window or model.block_size." if size > 20 else ""
        raise GptError(
            f"The text is too short: it has {size:,} characters, and the minimum is "
            f"{max(minimum, size + 1):,}.{advice}"
        )
