"""Reads and encodes a text other than the run's own for scoring, just as training would."""

import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import STDIN, DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.categories import Categories
from gpt_cli.data.reading.inferred_settings import infer_settings, is_tabular_with
from gpt_cli.data.reading.reader import EACH_LINE, Batch, Reader
from gpt_cli.data.reading.tabular import Parsers
from gpt_cli.data.reading.text import lines_of
from gpt_cli.data.split import Split, labelled
from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary
from gpt_cli.errors import GptError
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.text import TextFiles
from gpt_cli.terminal import notify


@dataclass(frozen=True)
class Reading:
    """Options for reading a file. An option left as None follows the run's own text."""

    encoding: str | None = None
    errors: str | None = None
    column: str | Sequence[str] | None = None
    separator: str | None = None
    by: str | None = None
    category: str | None = None
    format: str | None = None  # `text` reads tabular data as plain text.


class ScoredFiles:
    """The files to be scored, with the reader that divides them into the model's format."""

    def __init__(self, path: Path, header: Header, options: Reading) -> None:
        own, self.options = header.config.data, options
        if options.format not in (None, "text"):
            raise GptError("--format can only be text here: the model's own format divides FILE.")
        if options.by and not own.by:
            raise GptError("This model has no categories, so --by has no use.")
        asked = {f"data.{key}": getattr(options, key) for key in ("column", "separator", "by")}
        asked |= {
            f"data.{key}": getattr(options, key) or getattr(own, key)
            for key in ("encoding", "errors")
        }
        raw = options.format == "text" or header.raw_tables
        asked |= {"data.path": str(path), "data.format": own.format, "data.rules": own.rules}
        data = validate(asked).data
        self.files = TextFiles(data)
        is_open = not (raw or options.separator or options.column)
        if str(path) == STDIN and own.column and is_open and self._stdin_is_table(own, data):
            data = data.model_copy(update={"column": own.column})
        implied = infer_settings(data, self.files.train, raw, own, header.vocabulary)
        data = data.model_copy(update=implied)
        self.data: DataConfig = data.model_copy(update={"by": data.by or own.by})
        self.reader = self.files.reader(self.data, options.category)
        # Use the current parsers. Only the run's own tabular data has to be parsed as it was by the
        # release that trained the model.
        self.reader.options = replace(self.reader.options, parsers=Parsers())

    def _stdin_is_table(self, own: DataConfig, data: DataConfig) -> bool:
        """Returns whether stdin is tabular data that has the column the run was trained on.

        The content has to decide, because stdin has no file suffix.
        """
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        stdin = self.files.train[0].with_copy(stack)
        self.files.train = [stdin]
        columns = listed(own.column)
        if is_tabular_with(columns, stdin, data):
            return True
        notify(f"Reading stdin as plain text, since it is no table with the field {columns[0]!r}.")
        return False

    def batches(self) -> Iterator[Iterator[Batch]]:
        """Yields, for each file, an iterator over its batches of text."""
        yield from map(self.reader.batches, self.files.train)
        if self.options.separator or self.data.column:
            self.reader.check()
        for remark in self.files.remarks():
            notify(remark)

    def lines(self) -> Iterator[tuple[str, str | None]]:
        """Yields each line with its category.

        For tabular data, or a file with a separator, it yields each record instead.
        """
        if self.data.column or self.data.separator not in (None, EACH_LINE):
            for texts, categories in (batch for file in self.batches() for batch in file):
                yield from itertools.zip_longest(texts, categories)
            return
        for file in self.files.train:
            category = self.reader.category_of(file)
            yield from ((line.rstrip("\n"), category) for line in lines_of(self.reader.read(file)))


def encoded(
    reader: Reader, files: Iterable[Iterable[Batch]], vocabulary: Vocabulary, known: Categories
) -> tuple[Split, dict[str, int]]:
    """Encodes the files as one split, skipping characters that are not in the vocabulary.

    Returns the split and a count of each skipped character.
    """
    unknown = Counter[str]()
    parts: list[Ids] = []
    numbers: list[int] = []
    number = cache(known.number)
    for piece, categories in reader.with_end_tokens(files):
        ids = vocabulary.look_up(piece)
        unknown.update(piece[at] for at in np.flatnonzero(ids == UNKNOWN).tolist())
        parts += [ids[ids != UNKNOWN].astype(vocabulary.dtype)] if piece else []
        numbers += map(number, categories)
    mark = vocabulary.characters.index(reader.end_token) if reader.end_token else None
    signs = known.ids(vocabulary)[numbers] if numbers else None
    ids = np.concatenate([np.empty(0, vocabulary.dtype), *parts])
    split = labelled(ids, mark, signs, [len(part) for part in parts])
    if not len(split):
        raise GptError("Nothing to score: the minimum is 2 characters that the model knows.")
    return split, dict(unknown.most_common())
