"""Finds the fields of tabular data by their names, and converts their values to text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gpt_cli.data.reading.text import normalise

NOT_WORDS = re.compile(r"(?i)[\s.+$€£(-]*+\d[\d\s.,:/+%$€£()TZe-]*+|true|false")
# JSON can hold half of a UTF-16 surrogate pair, as it does in a text that was cut short.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# This callback gets the line number of an unreadable row, and a sentence that says what is wrong.
# It may raise an error.
ReportBroken = Callable[[int, str], None]


@dataclass
class Field:
    name: str
    examples: list[str]  # its first values that are not empty
    count: int = 0  # the number of its values in the rows that have been looked at

    @property
    def has_words(self) -> bool:
        """Returns whether the field could be the text: not numbers, dates or a constant value."""
        words = Counter(text for text in self.examples if not NOT_WORDS.fullmatch(text))
        varies = len(words) > 1 or len(self.examples) == 1
        return varies and words.total() > len(self.examples) / 2


class FieldError(Exception):
    """A name matches no field, or several. The message is written to follow the file's name."""


class NoSuchField(FieldError):
    def __init__(self, name: str) -> None:
        super().__init__(f"has no field {name!r}.")
        self.name = name


class Rows(Protocol):
    """The rows of a CSV or JSON file."""

    def fields(self) -> list[Field]:
        """Returns the fields that have been seen so far."""

    def has_in_rows(self, name: str) -> bool:
        """Returns whether the rows have this field themselves, and not inside another field."""

    def texts(self, columns: Sequence[str], by: str | None) -> Iterator[list[list[str]]]:
        """Yields a batch of items at a time, as one list for each column and one for `by`."""

    def listing(self) -> list[str]:
        """Returns the lines of a message that shows the fields."""

    def notes(self, file: str) -> list[str]:
        """Returns notes for the user on what was skipped or repaired, once all has been read."""


def indices_of(name: str, names: Sequence[str]) -> list[int]:
    """Returns the indices of `name` in `names`, ignoring case if there is no exact match."""
    name = normalise(name).strip()
    exact = [index for index, other in enumerate(names) if other == name]
    folded = name.casefold()
    return exact or [index for index, other in enumerate(names) if other.casefold() == folded]


def index_of(name: str, names: Sequence[str]) -> int:
    """Returns the index of `name` in `names`, and raises an error unless there is exactly one."""
    indices = indices_of(name, names)
    if not indices:
        raise NoSuchField(name)
    if len(indices) > 1:
        raise FieldError(f"has {len(indices)} fields named {name!r}.")
    return indices[0]


def as_text(value: Any) -> str:
    """Returns a JSON value as text. A list gives a line for each of its values."""
    if isinstance(value, str):
        if value.isascii() and "\r" not in value:  # This is faster, as nothing needs to change.
            return value
        return normalise(LONE_SURROGATE.sub("", value))
    if isinstance(value, list):
        # Chat exports store styled text as a list of parts, some of which are objects.
        if any(isinstance(part, dict) for part in value):
            parts = (part.get("text") if isinstance(part, dict) else part for part in value)
            return "".join(map(as_text, parts))
        return "\n".join(filter(None, map(as_text, value)))
    is_nan = value != value  # pandas writes NaN for a missing value.
    if value is None or isinstance(value, dict) or is_nan:
        return ""
    return str(value).lower()


def describe_fields(labels: Sequence[str], fields: Sequence[Field], most: int = 30) -> list[str]:
    """Returns a line for each field, with its label and its first value."""
    width = min(max(map(len, labels[:most]), default=0), 50)
    lines = []
    for label, field in zip(labels[:most], fields, strict=False):
        example = field.examples[0] if field.examples else ""
        cut = "..." if len(example) > 60 else ""
        lines.append(f"  {label[:120]:{width}}  {example[:60]!r}{cut}")
    if len(fields) > most:
        lines.append(f"  and {len(fields) - most:,} more")
    return lines
