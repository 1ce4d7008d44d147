"""From files to what a model learns: running text or items, and their categories."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from gpt_cli.config.schema import PLACES, DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.items import MARKS, split_items, trim_paragraph, trim_record
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.table import MissingColumn, Parsers, Table
from gpt_cli.data.reading.text import lines_of, normalise, read_text
from gpt_cli.errors import GptError

NO_CATEGORY = "(none)"
EACH_LINE = r"\n"  # as a separator
BATCH_SIZE = 2**20  # characters

# Items, or pieces of running text; and the category of each, or no categories.
Batch = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Rules:
    """How files become one text, and a list two splits."""

    between_files: str = "\n"  # where a file does not end in it
    trim_paragraph: Callable[[str], str] = trim_paragraph
    common_share: float = 0.001  # an item that is more of its list than this is never held out
    least_sampled: int = 1024  # characters in a row, where a large validation split is sampled
    parsers: Parsers = field(default_factory=Parsers)


class Reader:
    """`category` is given to everything read, in place of what `data.by` would find."""

    def __init__(self, data: DataConfig, rules: Rules, category: str | None = None) -> None:
        self.data, self.rules, self.category = data, rules, category
        self.mark = MARKS[data.format]
        self.checksums: dict[str, int] = {}  # of each file's text
        self.notes: list[str] = []  # on rows that were passed over
        self.empty_fields = self._tables_read = 0
        self.lacking: list[File] = []  # tables without the column
        self._first_refusal = GptError()
        self.separators: int | None = None  # None until a file is read for them

    def batches(self, file: File) -> Iterator[Batch]:
        if file.is_table:
            return self._table(file)
        if self.data.separator not in (None, EACH_LINE):
            return self._separated(file)
        return self.plain(self.read(file), self.category_of(file))

    def check(self) -> None:
        """That the column and the separator were found, once all files have been read."""
        if self.lacking and not self._tables_read:
            raise self._first_refusal
        if self.separators == 0:
            raise GptError(
                f"No line holds only {self.data.separator!r}, so --separator divides nothing."
            )

    def read(self, file: File) -> Iterator[str]:
        checksum = 0
        for piece in read_text(file, self.data.encoding, self.data.errors):
            checksum = zlib.crc32(piece.encode(), checksum)
            yield piece
        self.checksums[str(file.path)] = checksum

    def plain(self, pieces: Iterable[str], category: str | None) -> Iterator[Batch]:
        """Of a text that is no table."""
        batches: Iterable[list[str]] = ([piece] for piece in pieces if piece)
        if self.mark and self.data.separator == EACH_LINE:
            batches = (list(map(trim_record, lines)) for lines in split_items(pieces, "lines"))
        elif self.mark:
            batches = split_items(pieces, self.data.format, self.rules.trim_paragraph)
        return ((texts, _all(category, texts)) for texts in batches)

    def as_seen(self, files: Iterable[Iterable[Batch]]) -> Iterator[tuple[str, list[str]]]:
        """The text as the model sees it, in pieces: for a list, items between marks.

        With a piece come the categories of its items, or the one of its running text.
        """
        mark, between = self.mark, self.rules.between_files
        yield mark, []
        owed = ""  # before the next file's first character
        for batches in files:
            last = ""
            for texts, categories in batches:
                if texts and mark:
                    yield mark.join(texts) + mark, categories
                elif texts:
                    pieces = texts if categories else ["".join(texts)]
                    for at, piece in enumerate(pieces):
                        yield piece if last else owed + piece, categories[at : at + 1]
                        last = piece
            if last:
                owed = "" if last.endswith(between) else between

    def _table(self, file: File) -> Iterator[Batch]:
        columns = listed(self.data.column)
        table = Table(file, self.read(file), columns, self.data.errors, self.rules.parsers)
        by = None if self.category else self.data.by
        if by in PLACES and not table.rows.has_in_rows(by):
            by = None
        place = None if by else self.category_of(file)
        try:
            for fields in table.texts(by):
                records = self._joined(fields[: len(columns)])
                if by:
                    categories = [" ".join(label.split()) or NO_CATEGORY for label in fields[-1]]
                else:
                    categories = _all(place, records)
                yield self._from_records(records, categories)
        except MissingColumn as refusal:
            if file.named:
                raise
            # A folder may hold other tables too, such as the list of users in a chat's export.
            if not self.lacking:
                self._first_refusal = refusal
            self.lacking.append(file)
        else:
            self._tables_read += 1
        self.notes += table.notes()

    def _joined(self, columns: list[list[str]]) -> list[str]:
        """Returns each row's fields, joined by line breaks. Empty ones are skipped and counted."""
        columns = [list(map(trim_record, column)) for column in columns]
        self.empty_fields += sum(column.count("") for column in columns)
        if len(columns) == 1:
            return columns[0]
        return ["\n".join(filter(None, fields)) for fields in zip(*columns, strict=True)]

    def _separated(self, file: File) -> Iterator[Batch]:
        separator, place = normalise(self.data.separator or "").strip(), self.category_of(file)
        self.separators = self.separators or 0
        records: list[str] = []
        lines: list[str] = []
        size = 0
        for line in lines_of(self.read(file)):
            if line.strip() != separator:
                lines.append(line)
                continue
            records.append(trim_record("".join(lines)))
            lines.clear()
            self.separators += 1
            if (size := size + len(records[-1]) + 1) > BATCH_SIZE:
                yield self._from_records(records, _all(place, records))
                records, size = [], 0
        records.append(trim_record("".join(lines)))
        yield self._from_records(records, _all(place, records))

    def _from_records(self, texts: list[str], categories: list[str]) -> Batch:
        """Each text is an item, holds lines or paragraphs, or goes on the running text."""
        labels = list(itertools.compress(categories, texts))
        texts = list(filter(None, texts))
        if self.data.format == "records":
            return texts, labels
        if not self.mark:
            return [text + "\n" * (1 + ("\n" in text)) for text in texts], labels
        parts = [[*itertools.chain(*split_items([text], self.data.format))] for text in texts]
        labels = [name for name, items in zip(labels, parts, strict=False) for _ in items]
        return [item for items in parts for item in items], labels

    def category_of(self, file: File) -> str | None:
        """The category that all of a file has."""
        if self.category or self.data.by is None:
            return self.category
        if self.data.by not in PLACES:
            raise GptError(
                f"{file} is not read as a table, so it has no field {self.data.by!r} to give its "
                "category. To train, --by takes a field (with --column), file or folder; to "
                "score, pass --category."
            )
        path = file.unpacked_path
        name = path.stem if self.data.by == "file" else path.absolute().parent.name
        return normalise(os.fsencode(name).decode(errors="replace")) or NO_CATEGORY


def _all(category: str | None, texts: list[str]) -> list[str]:
    return [category] * len(texts) if category else []
