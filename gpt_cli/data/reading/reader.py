"""Turning files into what a model learns from: running text or items, and their categories."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpt_cli.config.schema import PLACES, DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.items import END_TOKENS, split_items, trim_paragraph, trim_record
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular import MissingColumn, Parsers, TabularFile
from gpt_cli.data.reading.text import lines_of, normalise, read_text
from gpt_cli.errors import GptError

if TYPE_CHECKING:
    from gpt_cli.data.corpus import WholeText
    from gpt_cli.data.stored_split import StoredSplit

NO_CATEGORY = "(none)"
EACH_LINE = r"\n"  # the separator that makes each line a record
BATCH_SIZE = 2**20  # characters

# A batch has a list of items or pieces of running text, and a list with the category of each. The
# second list is empty if there are no categories.
Batch = tuple[list[str], list[str]]


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading files as one text, and for dividing that text into two splits."""

    between_files: str = "\n"  # This is inserted after a file that does not already end in it.
    trim_paragraph: Callable[[str], str] = trim_paragraph
    # A repeated item that makes up more than this share of its list is not held out.
    common_share: float = 0.001
    # A large validation split is sampled in runs of at least this many consecutive characters.
    least_sampled: int = 1024
    parsers: Parsers = field(default_factory=Parsers)
    # If these are set, they replace the usual ways to find a text's files and to choose its split.
    find_files: Callable[[str | list[str]], list[File]] | None = None
    derive_split: "Callable[[WholeText, DataConfig, float], StoredSplit | None] | None" = None


class Reader:
    """Reads files as batches of running text or items, with their categories.

    If `category` is given, everything that is read gets it, in place of what `data.by` would find.
    """

    def __init__(self, data: DataConfig, options: ReadOptions, category: str | None = None) -> None:
        self.data, self.options, self.category = data, options, category
        self.end_token = END_TOKENS[data.format]
        self.checksums: dict[str, int] = {}  # a checksum of each file's text
        self.notes: list[str] = []  # notes for the user on rows that were skipped
        self.empty_fields = self._tables_read = 0
        self.lacking: list[File] = []  # tabular files that lack the column
        self._first_refusal = GptError()
        # This counts the separator lines, and is None until a file has been searched for them.
        self.separators: int | None = None

    def batches(self, file: File) -> Iterator[Batch]:
        if file.is_tabular:
            return self._table(file)
        if self.data.separator not in (None, EACH_LINE):
            return self._separated(file)
        return self.plain(self.read(file), self.category_of(file))

    def check(self) -> None:
        """Raises an error if no file had the column or the separator. Call it after reading."""
        if self.lacking and not self._tables_read:
            raise self._first_refusal
        if self.separators == 0:
            raise GptError(
                f"No line holds only {self.data.separator!r}, so --separator divides nothing."
            )

    def read(self, file: File) -> Iterator[str]:
        """Yields the text of a file in pieces, and records its checksum at the end."""
        checksum = 0
        for piece in read_text(file, self.data.encoding, self.data.errors):
            checksum = zlib.crc32(piece.encode(), checksum)
            yield piece
        self.checksums[str(file.path)] = checksum

    def plain(self, pieces: Iterable[str], category: str | None) -> Iterator[Batch]:
        """Returns the batches of a text that is not tabular data, all in the given category."""
        batches: Iterable[list[str]] = ([piece] for piece in pieces if piece)
        if self.end_token and self.data.separator == EACH_LINE:
            batches = (list(map(trim_record, lines)) for lines in split_items(pieces, "lines"))
        elif self.end_token:
            batches = split_items(pieces, self.data.format, self.options.trim_paragraph)
        return ((texts, _all(category, texts)) for texts in batches)

    def with_end_tokens(self, files: Iterable[Iterable[Batch]]) -> Iterator[tuple[str, list[str]]]:
        """Yields the text in pieces, as the model sees it. A list has end tokens around its items.

        Each piece comes with the categories of its items, or with the one category of its running
        text.
        """
        end_token, between = self.end_token, self.options.between_files
        yield end_token, []
        owed = ""  # This is inserted before the next file's first character.
        for batches in files:
            last = ""
            for texts, categories in batches:
                if texts and end_token:
                    yield end_token.join(texts) + end_token, categories
                elif texts:
                    pieces = texts if categories else ["".join(texts)]
                    for at, piece in enumerate(pieces):
                        yield piece if last else owed + piece, categories[at : at + 1]
                        last = piece
            if last:
                owed = "" if last.endswith(between) else between

    def _table(self, file: File) -> Iterator[Batch]:
        """Yields the batches of a tabular file."""
        columns = listed(self.data.column)
        table = TabularFile(file, self.read(file), columns, self.data.errors, self.options.parsers)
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
            # A folder may hold other tabular files too, such as the list of users in a chat's
            # export.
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
        """Yields the batches of a file whose records are divided by `data.separator` lines."""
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
        """Converts records to a batch in the configured format, and drops the empty ones.

        Each record becomes one item, is divided into lines or paragraphs, or is appended to the
        running text.
        """
        labels = list(itertools.compress(categories, texts))
        texts = list(filter(None, texts))
        if self.data.format == "records":
            return texts, labels
        if not self.end_token:
            return [text + "\n" * (1 + ("\n" in text)) for text in texts], labels
        parts = [[*itertools.chain(*split_items([text], self.data.format))] for text in texts]
        labels = [name for name, items in zip(labels, parts, strict=False) for _ in items]
        return [item for items in parts for item in items], labels

    def category_of(self, file: File) -> str | None:
        """Returns the category that applies to a whole file, or None if there are no categories."""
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
    """Returns `category` once for each text, or an empty list if there is no category."""
    return [category] * len(texts) if category else []
