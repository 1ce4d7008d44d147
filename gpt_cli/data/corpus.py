"""Turns files into a `Corpus`: a text as character ids, in a training and a validation split.

`read_whole_text` encodes the files, and `WholeText.divide` splits the result. A text is running
text (a novel) or a list of items (names), and its parts may have categories, such as their authors.
"""

import hashlib
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.reader import Reader
from gpt_cli.data.reading.suggestions import suggestion_for_categories, suggestion_for_text
from gpt_cli.data.reading.text_files import TextFiles
from gpt_cli.data.split import Split, sorted_by_category
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.tokenizer import LONGEST_NAME, MOST_CATEGORIES, Tokenizer, category_tokens
from gpt_cli.data.vocabulary import PIECE, Ids, Vocabulary, encode_new_text
from gpt_cli.errors import GptError, option

BREAKS = ("\n\n", "\n", ". ", "。", " ")  # the ends of a paragraph, a line, a sentence and a word
SMALL_TEXT = 100_000  # characters. A model easily learns a smaller training text by heart.


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: Split
    val: Split
    files: dict[str, int]  # a checksum of each file's text
    stored_split: StoredSplit | None  # what was held out, or None if data.val_path gave that text
    frequencies: Ids  # how often each character occurs in a sample of the training split

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenizer.vocabulary

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Returns hashes that identify each split by its characters, and by its categories.

        They do not depend on the ids, the files or the encoding.
        """
        hashes = {}
        for name, split in (("train", self.train), ("val", self.val)):
            digest = hashlib.sha256(b"items" if split.is_list else b"text")
            for at in range(0, len(split.ids), PIECE):
                digest.update(self.vocabulary.code_points.take(split.ids[at : at + PIECE]).data)
            hashes[name] = digest.hexdigest()
            if split.category_ids is not None:
                used = set(split.category_ids.tolist())
                names = [each for each, id_ in self.tokenizer.category_ids.items() if id_ in used]
                labels = self.vocabulary.decode(split.category_ids) + ascii(names)
                hashes[f"{name} categories"] = hashlib.sha256(labels.encode()).hexdigest()
        return hashes


@dataclass(frozen=True)
class WholeText:
    """Holds a text that has been read, but not yet divided into training and validation splits."""

    tokenizer: Tokenizer  # It does not know the categories' sizes or the opening yet.
    whole: Split  # Running text that is yet to be divided is sorted by category.
    given_val: Split | None  # the text of data.val_path
    all_ids: Ids  # the ids of `whole`, followed by those of `given_val`
    item_hashes: Ids  # a checksum of each item of a list that is to be divided
    data: DataConfig
    files: TextFiles
    reader: Reader  # It has read the files, and knows their checksums and what it skipped.

    def notices(self) -> list[str]:
        """Returns notices of what was left out, and then suggestions on how to read the text."""
        suggestions = [
            suggestion_for_text(self.files.train[0], self.reader.beginning, self.data),
            suggestion_for_categories(self.tokenizer.category_sizes, self.data.by),
        ]
        return [*self.reader.notices(self.files), *filter(None, suggestions)]

    def divide(self, stored: StoredSplit | None) -> Corpus:
        """Holds out the parts that `stored` names. It moves the ids in place, so call it once."""
        vocabulary = self.tokenizer.vocabulary
        if self.given_val is not None:
            train, val, stored = self.whole, self.given_val, None
        else:
            assert stored is not None
            train, val = stored.divide(self.whole)

        sizes = dict(self.tokenizer.category_sizes)  # in items, or in characters of running text
        if sizes:
            for split in (train, val):
                amounts = np.ones_like(split.lengths) if split.is_list else split.lengths
                for name, size in self.tokenizer.sum_by_category(split, amounts).items():
                    sizes[name] += int(size)
        sample = train.ids[:: len(train.ids) // PIECE + 1]
        frequencies = np.bincount(sample, minlength=len(vocabulary))
        opening = _choose_opening(train, vocabulary, frequencies)
        tokenizer = replace(self.tokenizer, category_sizes=sizes, opening=opening)
        return Corpus(tokenizer, train, val, self.reader.checksums, stored, frequencies)


def _choose_opening(train: Split, vocabulary: Vocabulary, frequencies: Ids) -> str:
    """Returns the default prompt: the first of `BREAKS` that is not rare, if there is one."""
    sample = vocabulary.decode(train.ids[:PIECE])
    for text in BREAKS:
        if sample.count(text) > max(len(sample) / 20_000, 2):
            return text
    return vocabulary.characters[frequencies.argmax()] if sample else ""


class _Pieces:
    """Yields the text of files in pieces, and notes the sizes, categories and item hashes."""

    def __init__(
        self, files: Sequence[File], reader: Reader, categories: dict[str, int], hashed: bool
    ) -> None:
        self.files, self.reader, self.hashed = files, reader, hashed
        self.categories = categories  # the index of each category, to which new ones are added
        self.sizes: list[int] = []  # the length of each piece
        self.category_indices = [np.empty(0, np.int16)]
        self.item_hashes = [np.empty(0, np.uint32)]

    def __iter__(self) -> Iterator[str]:
        end_token = self.reader.end_token
        for piece, names in self.reader.with_end_tokens(map(self.reader.batches, self.files)):
            if piece:
                self.sizes.append(len(piece))
            if names:
                self._note_categories(names)
            if self.hashed and piece != end_token:
                items = piece.encode().split(end_token.encode())[:-1]
                self.item_hashes.append(np.fromiter(map(zlib.crc32, items), np.uint32, len(items)))
            yield piece

    def _note_categories(self, names: list[str]) -> None:
        for name in dict.fromkeys(names):
            self.categories.setdefault(name, len(self.categories))
            if len(self.categories) > MOST_CATEGORIES or len(name) > LONGEST_NAME:
                raise GptError(
                    f"{option('data.by')} can give at most {MOST_CATEGORIES:,} categories, each "
                    f"with a name of at most {LONGEST_NAME} characters. The category {name!r:.60} "
                    "exceeds one of these limits. Choose a short value that many items share."
                )
        indices = map(self.categories.__getitem__, names)
        self.category_indices.append(np.fromiter(indices, np.int16, len(names)))

    def as_split(self, ids: Ids, tokenizer: Tokenizer) -> Split:
        token_ids = np.array(list(tokenizer.category_ids.values()), tokenizer.vocabulary.dtype)
        return tokenizer.split_of(ids, token_ids[np.concatenate(self.category_indices)], self.sizes)


def read_whole_text(files: TextFiles, data: DataConfig, known: Tokenizer | None) -> WholeText:
    """Reads and encodes a text. The characters and categories that are `known` keep their ids."""
    files, reader = files.readable_with(data), Reader(data, files.options)
    has_val_path = data.val_path is not None
    old_categories = list(known.category_sizes) if known else []
    categories = {name: index for index, name in enumerate(old_categories)}
    is_list_to_divide = data.format != "text" and not has_val_path
    text = _Pieces(files.train, reader, categories, hashed=is_list_to_divide)
    val_text = _Pieces(files.val, reader, categories, hashed=False)
    pieces = itertools.chain(text, val_text if files.val else ())
    vocabulary, ids = encode_new_text(pieces, known.vocabulary.characters if known else "")
    reader.check()

    new_tokens = category_tokens(len(categories))[len(old_categories) :]
    if set(new_tokens) & set(vocabulary.characters):
        raise GptError(
            "The text has characters from U+100000 on, which are reserved for category tokens. "
            "Remove them, or train without categories."
        )
    vocabulary = Vocabulary(vocabulary.characters + new_tokens)
    tokenizer = Tokenizer(vocabulary, data.format, dict.fromkeys(categories, 0))

    size, hashes = sum(text.sizes), np.concatenate(text.item_hashes)
    whole, given_val = text.as_split(ids[:size], tokenizer), None
    if has_val_path:
        given_val = val_text.as_split(ids[size:], tokenizer)
    elif whole.is_list:
        if not len(hashes) or hashes.min() == hashes.max():
            raise GptError(f"The list is too short: the minimum is 2 different {data.format}.")
    elif whole.category_ids is not None:
        whole = sorted_by_category(whole)
        ids = whole.ids
    return WholeText(tokenizer, whole, given_val, ids, hashes, data, files, reader)


def check_size(corpus: Corpus, data: DataConfig, block_size: int) -> None:
    """Refuses a text that cannot fill one training window and one validation window."""
    if data.val_path and not len(corpus.val):
        raise GptError("data.val_path is too short: the minimum is 2 characters or 1 item.")
    needed = 1 if corpus.train.is_list else block_size
    if len(corpus.train) < needed or (data.has_validation and not len(corpus.val)):
        size, minimum = len(corpus.train.ids), needed + 1
        if data.val_fraction and not data.val_path:
            size += len(corpus.val.ids)
            minimum = max(
                math.ceil(minimum / (1 - data.val_fraction)), int(1 / data.val_fraction) + 1
            )
        advice = " Add text, or lower train.window or model.block_size." if size > 20 else ""
        raise GptError(
            f"The text is too short: it has {size:,} characters, and the minimum is "
            f"{max(minimum, size + 1):,}.{advice}"
        )
