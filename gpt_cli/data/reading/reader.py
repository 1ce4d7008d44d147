"""Turns files into what a model learns from: running text or items, and their categories."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpt_cli.config.schema import PLACES, DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.items import END_TOKENS, split_items, trim_paragraph, trim_record
from gpt_cli.data.reading.file import MAX_BYTES, File, too_large
from gpt_cli.data.reading.formats.base import Format, Parsers
from gpt_cli.data.reading.separators import split_anywhere, split_at_lines
from gpt_cli.data.reading.tabular import FORMATS, MissingColumn, TabularFile, read_as_text
from gpt_cli.data.reading.text import normalise
from gpt_cli.errors import GptError

if TYPE_CHECKING:
    from gpt_cli.data.corpus import WholeText
    from gpt_cli.data.stored_split import StoredSplit

NO_CATEGORY = "(none)"
EACH_LINE = r"\n"  # the separator that makes each line a record
BATCH_CHARACTERS = 2**20
OPENING_CHARACTERS = 20_000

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
    formats: tuple[Format, ...] = FORMATS
    utf8_zip_names: bool = True  # whether a name in a zip is UTF-8 even without the flag for that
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
        self.empty_fields = 0
        self.opening = ""  # the start of the text, as the files have it
        self._characters = 0
        self.lacking: list[File] = []  # tabular files that lack the column
        self._missing_column = GptError()  # the error of the first such file
        self._found_column = False
        # This counts the separators, and is None until a file has been searched for them.
        self.separators: int | None = None
        self.inner_separators = 0  # those that were kept as text, as they do not fill a line

    def batches(self, file: File) -> Iterator[Batch]:
        """Returns an iterator over the batches of one file."""
        if file.is_tabular:
            return self._tabular_batches(file)
        if self.data.separator not in (None, EACH_LINE):
            return self._separated_batches(file)
        return self.plain(self.read(file), self.category_of(file))

    def check(self) -> None:
        """Raises an error if no file had the column or the separator. Call it after reading."""
        if self.lacking and not self._found_column:
            raise self._missing_column
        if self.separators == 0:
            only = "" if self.data.separator_position == "anywhere" else "only "
            raise GptError(
                f"No line holds {only}{self.data.separator!r}, so --separator divides nothing."
            )

    def read(self, file: File) -> Iterator[str]:
        """Yields the text of a file in pieces, and records its checksum at the end."""
        checksum = 0
        for piece in read_as_text(file, self.data, self.notes):
            self._characters += len(piece)
            if self._characters > MAX_BYTES:  # A binary file's size does not tell that of its text.
                raise too_large(file)
            self.opening += piece[: OPENING_CHARACTERS - len(self.opening)]
            checksum = zlib.crc32(piece.encode(), checksum)
            yield piece
        self.checksums[str(file.path)] = checksum

    def plain(self, pieces: Iterable[str], category: str | None) -> Iterator[Batch]:
        """Yields the batches of a text that is not tabular data, all in the given category."""
        batches: Iterable[list[str]]
        if not self.end_token:
            batches = ([piece] for piece in pieces if piece)
        elif self.data.separator == EACH_LINE:
            batches = (list(map(trim_record, lines)) for lines in split_items(pieces, "lines"))
        else:
            batches = split_items(pieces, self.data.format, self.options.trim_paragraph)
        for texts in batches:
            yield texts, _for_each(category, texts)

    def with_end_tokens(self, files: Iterable[Iterable[Batch]]) -> Iterator[tuple[str, list[str]]]:
        """Yields the text in pieces, as the model sees it. A list has end tokens around its items.

        Each piece comes with the categories of its items, or with the one category of its running
        text.
        """
        yield self.end_token, []
        if self.end_token:
            for items, categories in itertools.chain.from_iterable(files):
                if items:
                    yield self.end_token.join(items) + self.end_token, categories
            return
        gap = ""  # This is inserted before the next file's first character.
        for batches in files:
            piece = ""
            for pieces, categories in batches:
                if pieces and not categories:
                    pieces = ["".join(pieces)]  # One long piece is faster to encode than many.
                for index, piece in enumerate(pieces):
                    yield gap + piece, categories[index : index + 1]
                    gap = ""
            if piece and not piece.endswith(self.options.between_files):
                gap = self.options.between_files

    def _tabular_batches(self, file: File) -> Iterator[Batch]:
        """Yields the batches of a tabular file."""
        data, columns = self.data, listed(self.data.column)
        parsers, formats = self.options.parsers, self.options.formats
        tabular = TabularFile(file, self.read(file), columns, data.errors, parsers, formats)
        by = None if self.category else data.by
        if by in PLACES and not tabular.rows.has_in_rows(by):
            by = None
        category = None if by else self.category_of(file)
        try:
            for fields in tabular.texts(by):
                records = self._join_fields(fields[: len(columns)])
                if by:
                    categories = [" ".join(value.split()) or NO_CATEGORY for value in fields[-1]]
                else:
                    categories = _for_each(category, records)
                yield self._to_batch(records, categories)
            self._found_column = True
        except MissingColumn as error:
            if file.named:
                raise
            # A folder may hold other tabular files too, such as the users in a chat's export.
            if not self.lacking:
                self._missing_column = error
            self.lacking.append(file)
        self.notes += tabular.notes()

    def _join_fields(self, columns: list[list[str]]) -> list[str]:
        """Returns each row's fields, joined by line breaks. Empty ones are skipped and counted."""
        columns = [list(map(trim_record, column)) for column in columns]
        self.empty_fields += sum(column.count("") for column in columns)
        if len(columns) == 1:
            return columns[0]
        return ["\n".join(filter(None, fields)) for fields in zip(*columns, strict=True)]

    def _separated_batches(self, file: File) -> Iterator[Batch]:
        """Yields the batches of a file whose records are divided by `data.separator`."""
        separator = normalise(self.data.separator or "").strip()
        category = self.category_of(file)
        if self.data.separator_position == "anywhere":
            texts = split_anywhere(self.read(file), separator, file)
        else:
            texts = split_at_lines(self.read(file), separator)
        records: list[str] = []
        count, size = 0, 0
        for text in texts:
            records.append(trim_record(text))
            count += 1
            size += len(text) + 1
            if self.data.separator_position != "anywhere":
                self.inner_separators += text.count(separator)
            if size > BATCH_CHARACTERS:
                yield self._to_batch(records, _for_each(category, records))
                records, size = [], 0
        self.separators = (self.separators or 0) + max(count - 1, 0)
        yield self._to_batch(records, _for_each(category, records))

    def _to_batch(self, records: list[str], categories: list[str]) -> Batch:
        """Converts records to a batch in the configured format, and drops the empty ones.

        Each record becomes one item, is divided into lines or paragraphs, or is appended to the
        running text.
        """
        categories = list(itertools.compress(categories, records))
        records = [record for record in records if record]
        if self.data.format == "records":
            return records, categories
        if self.data.format == "text":  # A blank line follows a record of several lines.
            return [record + ("\n\n" if "\n" in record else "\n") for record in records], categories
        items, item_categories = [], []
        for index, record in enumerate(records):
            for parts in split_items([record], self.data.format):
                items += parts
                if categories:
                    item_categories += [categories[index]] * len(parts)
        return items, item_categories

    def category_of(self, file: File) -> str | None:
        """Returns the category that applies to a whole file, or None if there are no categories."""
        if self.category or self.data.by is None:
            return self.category
        if self.data.by not in PLACES:
            raise GptError(
                f"{file} is not read as tabular data, so it has no field {self.data.by!r} to give "
                "its category. To train, pass --by file, --by folder, or a field with --column. "
                "To score, pass --category."
            )
        path = file.path.with_suffix("") if file.is_compressed else file.path
        name = path.stem if self.data.by == "file" else path.absolute().parent.name
        return normalise(os.fsencode(name).decode(errors="replace")) or NO_CATEGORY


def _for_each(category: str | None, texts: list[str]) -> list[str]:
    """Returns the category once for each text, or an empty list if there is no category."""
    return [category] * len(texts) if category else []
