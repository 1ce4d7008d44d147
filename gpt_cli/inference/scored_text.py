"""Reads the FILE of `gpt eval RUN FILE` as the run read its own text, such as by one CSV column."""

import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import STDIN, DataConfig
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.inferred_settings import infer_settings, is_tabular_with
from gpt_cli.data.reading.reader import EACH_LINE, Batch, Reader
from gpt_cli.data.reading.text import lines_of
from gpt_cli.errors import GptError, option
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.legacy.reading import options_for_scoring
from gpt_cli.runs.text import find_files
from gpt_cli.terminal import notify


@dataclass(frozen=True)
class FileOptions:
    """Holds the options for reading a file. An option left as None follows the run's own text."""

    encoding: str | None = None
    errors: str | None = None
    column: str | Sequence[str] | None = None
    separator: str | None = None  # the text that ends each record, such as "%" between jokes
    by: str | None = None  # the field that gives each text's category, or "file" or "folder"
    category: str | None = None  # one category, such as an author, for the whole file
    format: str | None = None  # `text` reads tabular data as plain text.


class ScoredFiles:
    """Finds and reads the files to be scored. `header` describes the model's checkpoint."""

    def __init__(self, path: Path, header: Header, options: FileOptions) -> None:
        own, self.options = header.config.data, options
        data = _data_settings(path, own, options)
        read_options = options_for_scoring(own.rules, bool(own.column or options.column))
        self.files = find_files(data, options=read_options)  # Its `train` lists the files to score.

        as_plain_text = options.format == "text" or header.raw_tables
        may_be_tabular = own.column and not (as_plain_text or options.separator or options.column)
        if str(path) == STDIN and may_be_tabular and self._stdin_is_tabular(own, data):
            data = data.model_copy(update={"column": own.column})
        inferred = infer_settings(
            data, self.files.train, read_options, as_plain_text, own, header.vocabulary
        )
        self.data = data.model_copy(update={"by": data.by or own.by} | inferred)
        self.files = self.files.readable_with(self.data)
        self.reader = Reader(self.data, read_options, options.category)

    def _stdin_is_tabular(self, own: DataConfig, data: DataConfig) -> bool:
        """Returns whether stdin is tabular data that has the column the run was trained on.

        The content has to decide, because stdin has no file suffix.
        """
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        stdin = self.files.train[0].with_copy(stack)
        self.files = replace(self.files, train=[stdin])
        columns = as_list(own.column)
        if is_tabular_with(columns, stdin, data):
            return True
        notify(f"Reading stdin as plain text, because it has no field {columns[0]!r}.")
        return False

    def batches(self) -> Iterator[Iterator[Batch]]:
        """Yields, for each file, an iterator over its batches of text."""
        yield from map(self.reader.batches, self.files.train)
        if self.options.separator or self.data.column:
            self.reader.check()
        self._report_omissions()

    def lines(self) -> Iterator[tuple[str, str | None]]:
        """Yields each line with its category.

        For tabular data, or a file with a separator, it yields each row or record instead.
        """
        if self.data.column or self.data.separator not in (None, EACH_LINE):
            for texts, categories in (batch for file in self.batches() for batch in file):
                yield from itertools.zip_longest(texts, categories)
            return
        for file in self.files.train:
            category = self.reader.category_of(file)
            yield from ((line.rstrip("\n"), category) for line in lines_of(self.reader.read(file)))
        self._report_omissions()

    def _report_omissions(self) -> None:
        for notice in self.reader.notices(self.files):
            notify(notice)


def _data_settings(path: Path, own: DataConfig, options: FileOptions) -> DataConfig:
    """Returns the settings for reading `path`: the user's options, and then the run's `own`."""
    if options.format not in (None, "text"):
        raise GptError(
            f"{option('format')} accepts only 'text' here, because FILE is divided in the same "
            "way as the training text."
        )
    if options.by and not own.by:
        raise GptError(f"This model has no categories, so {option('by')} has no use.")
    settings = {
        "data.path": str(path),
        "data.format": own.format,
        "data.rules": own.rules,
        "data.encoding": options.encoding or own.encoding,
        "data.errors": options.errors or own.errors,
        "data.column": options.column,
        "data.separator": options.separator,
        "data.by": options.by,
    }
    return validate(settings).data
