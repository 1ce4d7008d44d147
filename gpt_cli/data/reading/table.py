"""A table: rows with named fields, of which one holds the text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpt_cli.data.reading.csv_rows import CsvRows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.json_rows import JsonRows
from gpt_cli.data.reading.text import normalise
from gpt_cli.errors import GptError

CSV, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
TABLES = (*CSV, *JSON_LINES, ".json")
NOT_WORDS = re.compile(r"(?i)[\s.+$€£(-]*+\d[\d\s.,:/+%$€£()TZe-]*+|true|false")
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell one, as in a text cut short
MOST_LISTED = 30


class Table:
    def __init__(self, file: File, pieces: Iterator[str], column: str | None, errors: str) -> None:
        self.file, self.errors = file, errors
        self.broken_rows: list[int] = []  # their lines
        first = next(filter(None, pieces), "")
        pieces = itertools.chain([first], pieces)
        starts_as_json = first.lstrip()[:1] in ("[", "{")
        self.rows: CsvRows | JsonRows
        if file.suffix in CSV or not (file.suffix in TABLES or starts_as_json):
            self.rows = CsvRows(pieces, column, self._broken)
        else:
            self.rows = JsonRows(pieces, column, self._broken, by_line=file.suffix in JSON_LINES)

    def only_candidate(self, besides: str | None) -> str:
        """The one field that could be the text: not numbers, dates or the same thing each time."""
        fields = self.rows.fields
        others = [place for place in range(len(fields)) if place not in self._places(besides or "")]
        candidates = [place for place in others if self._has_words(place)] or others
        if not fields:
            raise GptError(f"{self.file} has no rows.")
        if len(candidates) != 1 or not fields[candidates[0]]:
            raise GptError(
                f"{self.file} is a table. Name the field to train on with --column NAME, or train "
                f"on the raw file with --format text.\n{self._listing()}"
            )
        return fields[candidates[0]]

    def has(self, name: str) -> bool:
        return bool(self._places(name))

    def refusal(self, name: str) -> GptError:
        count = f"{len(self._places(name))} fields named" if self.has(name) else "no field"
        return GptError(f"{self.file} has {count} {name!r}.\n{self._listing()}")

    def texts(self, *names: str) -> Iterator[list[list[str]]]:
        """Those fields of every row: a list for each field, a batch at a time."""
        if not self.rows.fields:  # an empty file
            return
        for columns in self.rows.values([self._place(name) for name in names]):
            as_read = isinstance(self.rows, CsvRows)
            yield columns if as_read else [list(map(self._text, column)) for column in columns]

    def _text(self, value: Any) -> str:
        """A list gives a line for each of its values."""
        if isinstance(value, str):
            if not value.isascii():
                value = HALF_A_CHARACTER.sub("", value)
            return normalise(value)
        if isinstance(value, list):
            if any(isinstance(part, dict) for part in value):  # a chat's text, with its styles
                return "".join(
                    self._text(p.get("text") if isinstance(p, dict) else p) for p in value
                )
            return "\n".join(filter(None, map(self._text, value)))
        if (
            value is None or isinstance(value, dict) or value != value
        ):  # pandas writes NaN for what is missing
            return ""
        return str(value).lower()

    def _places(self, name: str) -> list[int]:
        """Letter case counts only where it tells two fields apart."""
        fields, name = list(enumerate(self.rows.fields)), normalise(name).strip()
        exact = [place for place, field in fields if field and field == name]
        return exact or [
            at for at, field in fields if field and field.casefold() == name.casefold()
        ]

    def _place(self, name: str) -> int:
        if len(places := self._places(name)) != 1:
            raise self.refusal(name)
        return places[0]

    def _examples(self, place: int) -> list[Any]:
        values = (row[place] for row in self.rows.sample if place < len(row))
        return [value for value in values if self._text(value).strip()]

    def _has_words(self, place: int) -> bool:
        values = self._examples(place)
        words = Counter(text for text in map(self._text, values) if not NOT_WORDS.fullmatch(text))
        return words.total() > len(values) / 2 and (len(words) > 1 or len(values) == 1)

    def _listing(self) -> str:
        fields = [(place, field) for place, field in enumerate(self.rows.fields) if field]
        width = min(max((len(field) for _, field in fields), default=0), 30)
        lines = ["Its fields, with an example of each:"]
        for place, field in fields[:MOST_LISTED]:
            example = self._text(next(iter(self._examples(place)), ""))
            lines.append(f"  {field[:60]:{width}}  {example[:60]!r}{'...' * (len(example) > 60)}")
        if len(fields) > MOST_LISTED:
            lines.append(f"  and {len(fields) - MOST_LISTED:,} more")
        if isinstance(self.rows, CsvRows):
            lines.append("If it has no header, number the field instead: --column 1 is the first.")
        return "\n".join(lines)

    def _broken(self, line: int, why: str) -> None:
        if self.errors == "strict":
            raise GptError(
                f"{self.file}, line {line:,}: {why}.\n"
                "Mend it, or pass --errors ignore to leave out a broken row, or a whole JSON "
                "document."
            )
        self.broken_rows.append(line)
