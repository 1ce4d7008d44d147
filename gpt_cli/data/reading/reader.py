"""Turns files into what a model learns from: running text or items, and their categories.

Running text, such as a novel, is read in pieces of any length. A list is made of separate items,
such as names. A record is the text of one row of a CSV or JSON file, or the text between two
separators, and it becomes items or running text. A category is a label, such as an author.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpt_cli.config.schema import PATH_CATEGORIES, DataConfig
from gpt_cli.config.values import as_list
from gpt_cli.data.items import END_TOKENS, split_items, trim_paragraph, trim_record
from gpt_cli.data.reading.file import MAX_BYTES, File, too_large
from gpt_cli.data.reading.separators import split_anywhere, split_at_lines
from gpt_cli.data.reading.tabular.file_types import (
    FILE_TYPES,
    FileType,
    detect_file_type,
    read_as_text,
)
from gpt_cli.data.reading.tabular.rows import FieldError, Rows, TabularText
from gpt_cli.data.reading.text import batched_by_size
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import GptError, option
from gpt_cli.terminal import name_files

if TYPE_CHECKING:
    from gpt_cli.data.reading.text_files import TextFiles

NO_CATEGORY = "(none)"
EACH_LINE = r"\n"  # the separator that makes each line a record
BEGINNING_CHARACTERS = 20_000

# A batch has a list of items or pieces of running text, and a list with the category of each. The
# second list is empty if there are no categories.
Batch = tuple[list[str], list[str]]


@dataclass(frozen=True)
class ReadOptions:
    """Says how files become one text. Only `runs/legacy/` changes these options, for old runs."""

    between_files: str = "\n"  # This is inserted after a file that does not already end in it.
    trim_paragraph: Callable[[str], str] = trim_paragraph
    file_types: tuple[FileType, ...] = FILE_TYPES
    utf8_zip_names: bool = True  # whether a name in a zip is UTF-8 even without the flag for that
    tokens_separate_anywhere: bool = True  # whether a separator such as <s> need not fill a line
    drops_copies: bool = True  # whether a file with the same bytes as another is left out
    find_files: Callable[[str | list[str]], list[File]] | None = None  # This replaces `Finder`.


class Reader:
    """Reads files as batches of running text or items, with their categories.

    If `category` is given, everything that is read gets it, in place of what `data.by` would find.
    """

    def __init__(self, data: DataConfig, options: ReadOptions, category: str | None = None) -> None:
        self.data, self.options, self.category = data, options, category
        self.end_token = END_TOKENS[data.format]  # This ends each item. For running text, it is "".
        self.checksums: dict[str, int] = {}  # a checksum of each file's text
        self.beginning = ""  # the first characters, as the files have them
        self._characters = 0

        # The rest is what `check` and `notices` report, once all the files have been read.
        self._notes: list[str] = []  # notes on the rows that were skipped or repaired
        self._has_found_column = False
        self._without_column: dict[File, GptError] = {}  # the files that lack it, with their error
        self._empty_fields = 0
        self._separators: int | None = None  # It is None until a file has been searched for them.
        self._inner_separators = 0  # those that were kept as text, as they do not fill a line

    def batches(self, file: File) -> Iterator[Batch]:
        """Returns an iterator over the batches of one file."""
        if file.is_tabular:
            return self._tabular_batches(file)
        if self.data.separator not in (None, EACH_LINE):
            return self._separated_batches(file)
        return self.plain_text_batches(self.read(file), self.category_of(file))

    def check(self) -> None:
        """Raises an error if no file had the column or the separator. Call it after reading."""
        if self._without_column and not self._has_found_column:
            raise next(iter(self._without_column.values()))
        if self._separators == 0:
            only = "" if self.data.separator_position == "anywhere" else "only "
            raise GptError(
                f"No line holds {only}{self.data.separator!r}, so {option('data.separator')} "
                "divides nothing. Check its spelling, or leave it out."
            )

    def notices(self, files: "TextFiles") -> Iterator[str]:
        """Yields notices of what was skipped or repaired. Call it after reading the `files`."""
        left_out: dict[str, Collection[object]] = {
            **files.left_out,
            "they lack that field": self._without_column,
            "they are logs or empty": files.logs,
        }
        for reason, names in left_out.items():
            if names:
                yield f"Left out {len(names):,} of the files, as {reason}: {name_files(names)}."
        if empty := self._empty_fields:
            yield f"Skipped {empty:,} empty field{'s' if empty > 1 else ''}."
        yield from self._notes[:8]
        if inner := self._inner_separators:
            yield (
                f"The separator was kept as text where it does not fill a line ({inner:,} in all). "
                "To divide there too, pass --set data.separator_position=anywhere."
            )
        # A CSV file, for example, is read as plain text if it is in a folder.
        raw = [file for file in files.train if file.type and not file.is_tabular]
        if raw and sum(f.size or 0 for f in raw) > sum(f.size or 0 for f in files.train) / 2:
            yield f"Reading {name_files(raw, 3)} as plain text. For one field, pass --column NAME."

    def read(self, file: File) -> Iterator[str]:
        """Yields the text of a file in pieces, and records its checksum at the end."""
        checksum = 0
        for piece in read_as_text(file, self.data, self._notes):
            self._characters += len(piece)
            # A binary format, such as a spreadsheet, can give more text than its size suggests.
            if self._characters > MAX_BYTES:
                raise too_large(file)
            self.beginning += piece[: BEGINNING_CHARACTERS - len(self.beginning)]
            checksum = zlib.crc32(piece.encode(), checksum)
            yield piece
        self.checksums[str(file.path)] = checksum

    def plain_text_batches(self, pieces: Iterable[str], category: str | None) -> Iterator[Batch]:
        """Yields the batches of a text that is not tabular data, all in the given category."""
        batches: Iterable[list[str]]
        if not self.end_token:
            batches = ([piece] for piece in pieces if piece)
        elif self.data.separator == EACH_LINE:
            batches = (list(map(trim_record, lines)) for lines in split_items(pieces, "lines"))
        else:
            batches = split_items(pieces, self.data.format, self.options.trim_paragraph)
        for texts in batches:
            yield texts, _repeated(category, texts)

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
        source = TabularText(file, self.read(file), as_list(self.data.column), self.data.errors)
        rows = detect_file_type(source, self.options.file_types).read_rows(source)
        if rows.has(source.columns[0]):
            self._has_found_column = True
            try:
                yield from self._batches_of_rows(rows)
            except FieldError as error:
                raise rows.error(str(error)) from None
        elif rows.fields():  # Otherwise the file has no rows, and nothing is lost.
            missing = rows.error(f"has no field {source.columns[0]!r}.")
            if file.is_named_by_user:
                raise missing
            # A folder may hold other tabular files too, such as the users in a chat's export.
            self._without_column[file] = missing
        self._notes += rows.notes()

    def _batches_of_rows(self, rows: Rows) -> Iterator[Batch]:
        """Yields the rows' text in batches, with categories from a field or from the file's path.

        `data.by` names a field, or is the word "file" or "folder". If the rows have a field of that
        name, the field wins.
        """
        columns, by = as_list(self.data.column), None if self.category else self.data.by
        if by is None or (by in PATH_CATEGORIES and not rows.has_in_rows(by)):
            category = self.category_of(rows.source.file)
            for records in map(self._join_fields, rows.texts(columns)):
                yield self._to_batch(records, _repeated(category, records))
        else:
            for *fields, names in rows.texts([*columns, by]):
                categories = [" ".join(name.split()) or NO_CATEGORY for name in names]
                yield self._to_batch(self._join_fields(fields), categories)

    def _join_fields(self, columns: list[list[str]]) -> list[str]:
        """Returns each row's fields, joined by line breaks. Empty ones are skipped and counted."""
        columns = [list(map(trim_record, column)) for column in columns]
        self._empty_fields += sum(column.count("") for column in columns)
        if len(columns) == 1:
            return columns[0]
        return ["\n".join(filter(None, fields)) for fields in zip(*columns, strict=True)]

    def _separated_batches(self, file: File) -> Iterator[Batch]:
        """Yields the batches of a file whose records are divided by `data.separator`."""
        separator = normalise(self.data.separator or "").strip()
        category, records = self.category_of(file), 0
        if self.data.separator_position == "anywhere":
            texts = split_anywhere(self.read(file), separator, file)
        else:
            texts = split_at_lines(self.read(file), separator)
        for batch in batched_by_size(texts):
            records += len(batch)
            if self.data.separator_position != "anywhere":
                self._inner_separators += sum(text.count(separator) for text in batch)
            yield self._to_batch(list(map(trim_record, batch)), _repeated(category, batch))
        self._separators = (self._separators or 0) + max(records - 1, 0)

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
        if self.data.by not in PATH_CATEGORIES:
            raise GptError(
                f"{file} is not read as tabular data, so it has no field {self.data.by!r} to give "
                f"its category. To train, pass {option('data.by')} file, {option('data.by')} "
                f"folder, or a field with {option('data.column')}. To score, pass "
                f"{option('category')}."
            )
        path = file.unpacked_path
        name = path.stem if self.data.by == "file" else path.absolute().parent.name
        return normalise(os.fsencode(name).decode(errors="replace")) or NO_CATEGORY


def _repeated(category: str | None, texts: list[str]) -> list[str]:
    """Returns the category once for each text, or an empty list if there is no category."""
    return [category] * len(texts) if category else []
