"""Scoring a text that is not the run's own, read as training would read it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import STDIN, DataConfig
from gpt_cli.data.categories import Categories
from gpt_cli.data.reading.options import implied_options
from gpt_cli.data.reading.reader import EACH_LINE, Batch, Reader
from gpt_cli.data.reading.text import lines_of
from gpt_cli.data.split import Split, labelled
from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary
from gpt_cli.errors import GptError
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.text import TextFiles
from gpt_cli.terminal import notify


@dataclass(frozen=True)
class Reading:
    """How to read a file. What is left open is as for the run's own text."""

    encoding: str | None = None
    errors: str | None = None
    column: str | None = None
    separator: str | None = None
    by: str | None = None
    category: str | None = None
    format: str | None = None  # `text` takes a table as the raw file


class ScoredFiles:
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
        if str(path) == STDIN and not (raw or options.separator):  # it has no suffix to go by
            asked["data.column"] = options.column or own.column
        asked |= {"data.path": str(path), "data.format": own.format, "data.rules": own.rules}
        data = validate(asked).data
        self.files = TextFiles(data)
        implied = implied_options(data, self.files.train, raw, own, header.vocabulary)
        data = data.model_copy(update=implied)
        self.data: DataConfig = data.model_copy(update={"by": data.by or own.by})
        self.reader = self.files.reader(self.data, options.category)

    def batches(self) -> Iterator[Iterator[Batch]]:
        """Of each file."""
        yield from map(self.reader.batches, self.files.train)
        if self.options.separator or self.data.column:
            self.reader.check()
        for remark in self.files.remarks():
            notify(remark)

    def lines(self) -> Iterator[tuple[str, str | None]]:
        """Each line, or each record of a table or a separated file; and its category."""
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
    """The text without the characters that the vocabulary lacks, and how many of each those are."""
    unknown = Counter[str]()
    parts: list[Ids] = []
    numbers: list[int] = []
    number = cache(known.number)
    for piece, categories in reader.as_seen(files):
        ids = vocabulary.look_up(piece)
        unknown.update(piece[at] for at in np.flatnonzero(ids == UNKNOWN).tolist())
        parts += [ids[ids != UNKNOWN].astype(vocabulary.dtype)] if piece else []
        numbers += map(number, categories)
    mark = vocabulary.characters.index(reader.mark) if reader.mark else None
    signs = known.ids(vocabulary)[numbers] if numbers else None
    ids = np.concatenate([np.empty(0, vocabulary.dtype), *parts])
    split = labelled(ids, mark, signs, [len(part) for part in parts])
    if not len(split):
        raise GptError("Nothing to score: the minimum is 2 characters that the model knows.")
    return split, dict(unknown.most_common())
