"""The fields of a table: their names, and what their values are as text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gpt_cli.data.reading.text import normalise

NOT_WORDS = re.compile(r"(?i)[\s.+$€£(-]*+\d[\d\s.,:/+%$€£()TZe-]*+|true|false")
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell one, as in a text cut short

# Is called with the line of a row that cannot be read, and the reason. It may raise an error.
ReportBroken = Callable[[int, str], None]


@dataclass
class Field:
    name: str
    examples: list[str]  # its first values that are not empty
    count: int = 0  # of its values, in the rows that have been looked at

    @property
    def has_words(self) -> bool:
        """Whether it could be the text: it is not numbers, dates or the same thing each time."""
        words = Counter(text for text in self.examples if not NOT_WORDS.fullmatch(text))
        varies = len(words) > 1 or len(self.examples) == 1
        return varies and words.total() > len(self.examples) / 2


class FieldError(Exception):
    """A name fits no field, or several. The message goes on from the name of the file."""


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
        """Returns sentences on what was not read as it stands, once all has been read."""


def places_of(name: str, names: Sequence[str]) -> list[int]:
    """Returns where the name is in `names`. Letter case counts only where it tells two apart."""
    name = normalise(name).strip()
    exact = [place for place, other in enumerate(names) if other == name]
    folded = name.casefold()
    return exact or [place for place, other in enumerate(names) if other.casefold() == folded]


def place_of(name: str, names: Sequence[str]) -> int:
    places = places_of(name, names)
    if not places:
        raise NoSuchField(name)
    if len(places) > 1:
        raise FieldError(f"has {len(places)} fields named {name!r}.")
    return places[0]


def as_text(value: Any) -> str:
    """Returns a JSON value as text. A list gives a line for each of its values."""
    if isinstance(value, str):
        if value.isascii() and "\r" not in value:  # faster, since there is nothing to change
            return value
        return normalise(HALF_A_CHARACTER.sub("", value))
    if isinstance(value, list):
        if any(isinstance(part, dict) for part in value):  # a chat's text, with its styles
            parts = (part.get("text") if isinstance(part, dict) else part for part in value)
            return "".join(map(as_text, parts))
        return "\n".join(filter(None, map(as_text, value)))
    is_nan = value != value  # pandas writes NaN for what is missing
    if value is None or isinstance(value, dict) or is_nan:
        return ""
    return str(value).lower()


def listing_lines(labels: Sequence[str], fields: Sequence[Field], most: int = 30) -> list[str]:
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
