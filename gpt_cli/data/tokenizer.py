"""The tokenizer turns a prompt, a line or a file into the ids that the model reads.

A token is a character. Two kinds of token are not part of the text itself:

- In a list of separate items, such as names, an end token stands before, between and after the
  items. Any other text, such as a novel, is running text, and has no end token.
- A text may have categories, such as the authors of its poems. Each window, which is the piece of
  text that the model reads at once, then begins with the token of its category.
"""

import difflib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from gpt_cli.data.items import BLANK_LINE, END_TOKENS, trim_paragraph, trim_record
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary
from gpt_cli.errors import GptError, option

# Category tokens are in Unicode's last plane, which is for private use.
FIRST_CATEGORY_TOKEN = 0x100000
MOST_CATEGORIES, LONGEST_NAME = 2000, 200

Category = str | None  # a category's name, or None for a model without categories


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: Vocabulary
    format: str  # "text" for running text, or what a list's items are, such as "lines"
    # This holds each category's size, in items or characters, in the order of the category tokens.
    # A category that occurred only before fine-tuning has the size 0.
    category_sizes: dict[str, int]
    opening: str = ""  # This is the text that a sample continues when there is no prompt.

    @property
    def end_token(self) -> str:
        """Returns the character that ends each item of a list, or "" for running text."""
        return END_TOKENS[self.format]

    @property
    def end_id(self) -> int | None:
        return self.vocabulary.characters.index(self.end_token) if self.is_list else None

    @property
    def is_list(self) -> bool:
        return bool(self.end_token)

    @property
    def has_one_line_items(self) -> bool:
        return self.format == "lines" or (self.is_list and "\n" not in self.vocabulary.characters)

    @property
    def characters(self) -> str:
        """Returns the characters that the model can write, which excludes the category tokens."""
        tokens = category_tokens(len(self.category_sizes))
        return self.vocabulary.characters.translate(dict.fromkeys(map(ord, tokens)))

    @cached_property
    def categories(self) -> dict[str, int]:
        """Returns the size of each category that is not empty, with the largest first."""
        ordered = sorted(self.category_sizes.items(), key=lambda pair: (-pair[1], pair[0]))
        return {name: size for name, size in ordered if size}

    @cached_property
    def category_ids(self) -> dict[Category, int]:
        """Returns the id of each category's token."""
        ids = self.vocabulary.look_up(category_tokens(len(self.category_sizes)))
        return dict(zip(self.category_sizes, ids.tolist(), strict=True))

    @property
    def banned_ids(self) -> list[int]:
        """Returns the ids that the model reads, but that a sample must never contain."""
        return list(self.category_ids.values())

    def is_item(self, text: str) -> bool:
        """Returns whether reading this text from a list would give it back as one item."""
        if self.format == "lines":
            return bool(text) and text == text.strip() and "\n" not in text
        if self.format == "records":
            return bool(text) and text == trim_record(text)
        return bool(text) and text == trim_paragraph(text) and not BLANK_LINE.search(text)

    def find_category(self, name: Category) -> Category:
        """Returns the category that a user has named, or raises an error that suggests others.

        Letter case matters only where it tells two categories apart.
        """
        if name is None and self.categories:
            raise GptError(
                f"This model scores a text as one of its categories. Pass {option('category')}."
            )
        if name is None:
            return None
        if not self.categories:
            raise GptError(f"This model has no categories. Train one with {option('data.by')}.")
        if name in self.category_sizes:
            return name
        caseless = {known.casefold(): known for known in self.categories}
        if name.casefold() in caseless:
            return caseless[name.casefold()]
        near = [known for known in caseless if name.casefold() in known][:5]
        near += difflib.get_close_matches(name.casefold()[:LONGEST_NAME], caseless, 5, cutoff=0)
        nearest = ", ".join(repr(caseless[known]) for known in list(dict.fromkeys(near))[:5])
        raise GptError(
            f"The model has no category {name!r:.80}. The nearest are {nearest}. `gpt info` lists "
            f"all of them, and {option('category')} chooses one."
        )

    def random_categories(self, count: int, random: np.random.Generator) -> list[Category]:
        """Returns `count` categories, with probabilities in proportion to their sizes."""
        if not self.categories:
            return [None] * count
        names, sizes = list(self.category_sizes), np.array(list(self.category_sizes.values()))
        return [names[index] for index in random.choice(len(names), count, p=sizes / sizes.sum())]

    def category_of(self, split: Split, index: int) -> Category:
        """Returns the category of one of a split's items or segments."""
        names = {id_: name for name, id_ in self.category_ids.items()}
        return None if split.category_ids is None else names[split.category_ids[index]]

    def sum_by_category(self, split: Split, amounts: np.ndarray) -> dict[str, float]:
        """Returns each category's total, given an amount for each item or segment of a split."""
        if split.category_ids is None:
            return dict.fromkeys(self.category_sizes, 0)
        totals = np.bincount(split.category_ids, amounts, len(self.vocabulary))
        return {name: float(totals[self.category_ids[name]]) for name in self.category_sizes}

    def start_of_sample(self, prompt: str) -> str:
        """Returns the text that a sample continues. For running text, it is never empty."""
        if prompt or self.is_list:
            return prompt
        return self.opening or self.vocabulary.line_break

    def encode_prompt(self, text: str) -> Ids:
        """Returns the ids of the start of a text. In a list, an end token comes before it."""
        return self.vocabulary.encode(self.end_token + text).astype(np.int64)

    def encode_window(self, text: str, categories: Sequence[Category], block_size: int) -> Ids:
        """Returns the model's input [B, T] for the end of a text, once for each category."""
        room = block_size - self._prefix_length
        return self._windows(self.encode_prompt(text)[-room:], categories)

    def overlapping_windows(
        self, text: str, category: Category, block_size: int
    ) -> Iterator[tuple[Ids, int]]:
        """Yields inputs [1, T] that cover a text, each starting half a window after the last.

        Each comes with the number of positions at its end that no earlier window has covered.
        """
        ids, room = self.encode_prompt(text), block_size - self._prefix_length
        start = covered = 0
        while covered < len(ids):
            end = min(start + room, len(ids))
            yield self._windows(ids[start:end], [category]), end - covered
            start, covered = start + max(room // 2, 1), end

    def max_new_tokens(self, characters: int) -> int:
        """Returns how many tokens a sample of this length takes. An item's end token is one."""
        return characters + len(self.end_token)

    def keep_last(self, window: Ids, count: int) -> Ids:
        """Shortens a window [B, T] to its last `count` characters, and keeps its category."""
        return np.hstack([window[:, : self._prefix_length], window[:, window.shape[1] - count :]])

    def encode_texts(
        self, texts: Sequence[str], categories: Sequence[Category], are_whole: bool
    ) -> Split:
        """Returns a split with one segment for each text. A whole item ends in its end token."""
        end = self.end_token if are_whole else ""
        return self._segments([self.end_token + text + end for text in texts], categories)

    def encode_lines(self, lines: Sequence[str | None], categories: Sequence[Category]) -> Split:
        """Returns a split with one segment for each line, so that each is scored on its own.

        A line is scored together with the end token or line break after it. None stands for a line
        that cannot be scored, and gives a segment with nothing to predict.
        """
        start = end = self.end_token or "\n"
        if end not in self.vocabulary.characters:
            start, end = self.vocabulary.line_break, ""
        texts = [start if line is None else start + line + end for line in lines]
        return self._segments(texts, categories)

    def encode_pieces(
        self, pieces: Iterable[tuple[str, list[str]]]
    ) -> tuple[Split, dict[str, int]]:
        """Encodes pieces of text, each with its category names, and skips any unknown characters.

        Returns the split, and how often each of the skipped characters occurred.
        """
        vocabulary, unknown = self.vocabulary, Counter[str]()
        parts: list[Ids] = []
        category_ids: list[int] = []
        id_of = cache(lambda name: self.category_ids[self.find_category(name)])
        for piece, names in pieces:
            ids = vocabulary.look_up(piece)
            unknown.update(piece[at] for at in np.flatnonzero(ids == UNKNOWN).tolist())
            if piece:
                parts.append(ids[ids != UNKNOWN].astype(vocabulary.dtype))
            category_ids += map(id_of, names)
        ids = np.concatenate([np.empty(0, vocabulary.dtype), *parts])
        sizes = [len(part) for part in parts]
        return self.split_of(ids, np.array(category_ids), sizes), dict(unknown.most_common())

    def split_of(self, ids: Ids, category_ids: Ids, piece_sizes: Sequence[int]) -> Split:
        """Returns the ids as a split, which has no categories if `category_ids` is empty.

        A list has a category for each item. Running text has one for each piece, and is cut
        wherever its category changes.
        """
        if len(category_ids) == 0:
            return Split(ids, self.end_id)
        if self.is_list:
            return Split(ids, self.end_id, category_ids=category_ids)
        return Split.by_category(ids, category_ids, piece_sizes)

    def metadata(self) -> dict[str, Any]:
        """Returns what another program needs in order to give an exported model its input."""
        characters = self.vocabulary.characters
        categories = {}
        for name, size in self.categories.items():
            id_ = self.category_ids[name]
            categories[name] = {"character": characters[id_], "id": id_, "size": size}
        return {
            "vocabulary": list(characters),
            "format": self.format,
            "mark": self.end_token or None,
            "opening": self.end_token + self.start_of_sample(""),
            "categories": categories,
        }

    @property
    def _prefix_length(self) -> int:
        return 1 if self.categories else 0

    def _windows(self, ids: Ids, categories: Sequence[Category]) -> Ids:
        """Returns the ids in one row for each category, after the token of that category."""
        rows = np.tile(ids, (len(categories), 1))
        if not self.categories:
            return rows
        return np.column_stack([[self.category_ids[name] for name in categories], rows])

    def _segments(self, texts: Sequence[str], categories: Sequence[Category]) -> Split:
        cuts = tuple(itertools.accumulate(map(len, texts[:-1])))
        ids = self.vocabulary.encode("".join(texts))
        if not self.categories:
            return Split(ids, cuts=cuts)
        category_ids = np.array([self.category_ids[name] for name in categories])
        return Split(ids, cuts=cuts, category_ids=category_ids)


def category_tokens(count: int) -> str:
    """Returns the tokens of the first `count` categories, each of which is one character."""
    return "".join(chr(FIRST_CATEGORY_TOKEN + index) for index in range(count))
