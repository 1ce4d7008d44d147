"""Holds the classes that the readers of all tabular formats (CSV, JSON, Excel...) share.

Each reader turns a `TabularText` into `Rows`. A field is a column of a CSV file or a key of JSON,
such as "title". An item is one entry to learn from, which usually comes from one row.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.text import peek
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import GptError, option

# This matches a number, a price, a date or a boolean, such as `$1,200` or `2024-05-01`.
NUMBER_LIKE = re.compile(r"(?i)[\s.+$€£(-]*+\d[\d\s.,:/+%$€£()TZe-]*+|true|false")


class TabularText:
    """Holds a tabular file's text, the columns that the user asked for, and a log of bad rows."""

    def __init__(
        self, file: File, pieces: Iterator[str], columns: Sequence[str], errors: str
    ) -> None:
        self.file, self.columns, self.errors = file, columns, errors
        self.beginning, self.pieces = peek(pieces)
        self.events = defaultdict[str, list[int]](list)  # the line numbers for each kind of fault
        # Messages about a binary file, such as a workbook, say "row", since it has no lines.
        self.unit = "row" if file.is_binary else "line"

    def report_broken_row(self, line: int, reason: str) -> None:
        """Raises an error for a row that cannot be read, unless such rows are to be left out."""
        if self.errors == "strict":
            raise GptError(
                f"{self.file}, {self.unit} {line:,}: {reason}\nFix the file, or pass "
                f"{option('data.errors')} ignore to leave out each broken row or broken JSON "
                "document."
            )
        self.events["broken rows were left out"].append(line)


@dataclass
class Field:
    name: str
    examples: list[str]  # its first values that are not empty
    count: int = 0  # the number of its values in the rows that have been looked at

    @property
    def has_words(self) -> bool:
        """Returns whether the field could be the text: not numbers, dates or a constant value."""
        words = Counter(text for text in self.examples if not NUMBER_LIKE.fullmatch(text))
        varies = len(words) > 1 or len(self.examples) == 1
        return varies and words.total() > len(self.examples) / 2


class FieldError(Exception):
    """A name matches no field, or several. The message is written to follow the file's name."""


class Rows(ABC):
    """Reads the rows of a tabular file, and gives their fields by name."""

    def __init__(self, source: TabularText) -> None:
        self.source = source

    @abstractmethod
    def fields(self) -> list[Field]:
        """Returns the fields that have been seen so far."""

    @abstractmethod
    def texts(self, names: list[str]) -> Iterator[list[list[str]]]:
        """Yields a batch of items at a time, as one list of texts for each of the named fields."""

    def has(self, name: str) -> bool:
        return bool(indices_of(name, self.fields()))

    def has_in_rows(self, name: str) -> bool:
        """Returns whether the rows have this field themselves, and not inside another field."""
        return self.has(name)

    def candidates(self, besides: str | None) -> list[str]:
        """Returns the names of the fields that could be the text to learn, except `besides`."""
        fields = self.fields()
        excluded = indices_of(besides, fields) if besides else []
        others = [field for index, field in enumerate(fields) if index not in excluded]
        with_words = [field for field in others if field.has_words]
        return [field.name for field in with_words or others]

    def may_lack_header(self, by: str | None) -> bool:
        """Returns whether the supposed header might be a row of data. `by` is `data.by`."""
        return False

    def listing(self) -> list[str]:
        """Returns the lines of a message that shows the fields."""
        fields = [field for field in self.fields() if field.name]
        labels = [field.name[:60] for field in fields]
        return ["These are its fields, with an example of each:", *describe_fields(labels, fields)]

    def error(self, problem: str) -> GptError:
        """Returns an error that has the file's name, then the problem, and then the fields."""
        return GptError("\n".join([f"{self.source.file} {problem}", *self.listing()]))

    def notes(self) -> Iterator[str]:
        """Yields notes for the user on what was skipped or repaired, once all has been read."""
        for event, lines in self.source.events.items():
            count = f"{len(lines):,} in all, starting at {self.source.unit} {lines[0]:,}"
            yield f"In {self.source.file}, {event} ({count})."


def indices_of(name: str, fields: Sequence[Field]) -> list[int]:
    """Returns the indices of the fields of that name, ignoring case if there is no exact match."""
    name, names = normalise(name).strip(), [field.name for field in fields]
    exact = [index for index, other in enumerate(names) if other == name]
    folded = name.casefold()
    return exact or [index for index, other in enumerate(names) if other.casefold() == folded]


def index_of(name: str, fields: Sequence[Field]) -> int:
    """Returns the index of the field of that name, and raises an error unless there is just one."""
    indices = indices_of(name, fields)
    if not indices:
        raise FieldError(f"has no field {name!r}.")
    if len(indices) > 1:
        raise FieldError(f"has {len(indices)} fields named {name!r}.")
    return indices[0]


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
