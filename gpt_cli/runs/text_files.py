"""Finding the files of a run's text, reading them, and telling the user which were left out.

Tabular files, such as CSV, have rows, and `data.column` names the field that holds the text.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpt_cli.config.schema import DataConfig, Settings
from gpt_cli.config.values import as_list
from gpt_cli.data.corpus import Corpus, WholeText, read_whole_text
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.finder import Finder, find_copies, is_empty, is_our_output
from gpt_cli.data.reading.formats import with_format
from gpt_cli.data.reading.hints import hints_for_categories, hints_for_text
from gpt_cli.data.reading.inferred_settings import with_tabular_marked
from gpt_cli.data.reading.reader import Reader, ReadOptions
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.errors import GptError
from gpt_cli.runs.legacy.reading import READ_OPTIONS
from gpt_cli.runs.record import TextRecord, is_run
from gpt_cli.terminal import command, join_first, shown


class TextFiles:
    """The files that the data settings name, without those that are not part of the text."""

    def __init__(
        self, data: DataConfig, logs: Collection[str] = (), options: ReadOptions | None = None
    ) -> None:
        self.data, self.options = data, options or READ_OPTIONS[data.rules]
        self.logs = set(logs)  # the names of files to skip: our own output, and empty files
        self._roots: dict[Path, int] = {}  # the folders that were named, numbered from 1
        self.skipped: dict[str, list[File]] = {}  # the files left out for each reason
        self.val = self._find(data.val_path) if data.val_path else []
        self.train = self._find(data.path)
        # Only runs of release 0.1.0 have their own way to find files, which keeps duplicates.
        if self.options.find_files is None:
            self._drop_copies()

    @property
    def settings(self) -> Settings:
        return {f"data.{key}": value for key, value in self.data}

    def reader(self, data: DataConfig, category: str | None = None) -> Reader:
        """Returns a reader for the files, and drops those that the settings cannot read.

        `data` replaces the settings given to `__init__`, as it may have been completed since.
        """
        self.data = data
        files = with_tabular_marked([*self.train, *self.val], data)
        if data.column:
            # A README beside the tabular files is an example of such a stray file.
            stray = [file for file in files if not (file.is_tabular or file.named)]
            reason = "they are not tabular data"
        else:
            stray = [file for file in files if file.is_binary]
            reason = "they can be read only with --column"
        self.skipped[reason] = stray
        train, val, dropped = files[: len(self.train)], files[len(self.train) :], set(stray)
        self.train = [file for file in train if file not in dropped]
        self.val = [file for file in val if file not in dropped]
        if not self.train or (val and not self.val):
            raise GptError(f"Cannot use the files {name_files(stray, 3)}, as {reason}.")
        self._reader = Reader(data, self.options, category)
        return self._reader

    def read(self, data: DataConfig, known: Tokenizer | None) -> WholeText:
        """Reads the text. The characters and categories that are `known` keep their ids."""
        reader = self.reader(data)
        text = read_whole_text(self.train, self.val, reader, known)
        self._categories = list(text.tokenizer.category_sizes)
        return text

    def notices(self) -> Iterator[str]:
        """Yields lines on what was left out, and then hints for training. Call it after `read`."""
        yield from self.omissions()
        yield from hints_for_text(self.train[0], self._reader.opening, self.data)
        yield from hints_for_categories(self._categories, self.data.by)

    def omissions(self) -> Iterator[str]:
        """Yields lines on the files and rows that were left out. Call it after reading the text."""
        left_out: dict[str, Sequence[str | File]] = {**self.skipped}
        left_out["they lack that field"] = self._reader.files_without_column
        left_out["they are logs or empty"] = sorted(self.logs)
        for reason, files in left_out.items():
            if files:
                yield f"Left out {len(files):,} of the files, as {reason}: {name_files(files)}."
        yield from self._reader.notices()
        raw = [f for f in self.train if f.format and not f.is_tabular]  # such as a CSV read as text
        if raw and 2 * sum(f.size or 0 for f in raw) > sum(f.size or 0 for f in self.train):
            yield f"Read as plain text: {name_files(raw, 3)}. For one field, pass --column NAME."

    def record(self, corpus: Corpus) -> TextRecord:
        return TextRecord(
            settings=self.settings,
            hashes=corpus.hashes,
            files=corpus.files,
            left_out=sorted(self.logs),
        )

    def _find(self, paths: str | list[str]) -> list[File]:
        for path in as_list(paths):
            if is_run(Path(path)):
                raise GptError(
                    f"{shown(path)} is a run, not a text. To continue it: "
                    f"{command('gpt', 'train', path, '--resume')}, or --more 3m if it is finished."
                )
        formats = self.options.formats
        if self.options.find_files:
            files = self.options.find_files(paths)
        else:
            binary = [suffix for each in formats if each.convert for suffix in each.suffixes]
            finder = Finder(self._should_skip, binary, self.options.utf8_zip_names)
            files = finder.find(paths)
            self.skipped.setdefault("they are not text", []).extend(finder.not_text)
        return [with_format(file, self.data, formats) for file in files]

    def _should_skip(self, root: Path, path: Path) -> bool:
        """Returns whether a path is a run, a log or an empty file. Adds such files to `logs`."""
        if path.is_dir():
            return is_run(path)
        name = path.relative_to(root).as_posix()  # This stays the same if the folder moves.
        number = self._roots.setdefault(root, len(self._roots) + 1)
        if number > 1:
            name += f" (in folder {number})"
        # A log that comes through `tee` is still empty when the text is first read.
        if is_empty(path) or is_our_output(path):
            self.logs.add(name)
        return name in self.logs

    def _drop_copies(self) -> None:
        """Drops training files that duplicate another training file or a file of data.val_path."""
        copies = find_copies([*self.val, *self.train])
        numbered = list(enumerate(self.train, len(self.val)))
        reason = "they are copies of other files or of data.val_path"
        self.skipped[reason] = [file for index, file in numbered if index in copies]
        self.train = [file for index, file in numbered if index not in copies]
        if not self.train:
            raise GptError("data.val_path is the whole text, which leaves nothing to train on.")


def name_files(files: Collection[str | File], most: int = 8) -> str:
    return join_first([shown(str(file)) for file in files], most)
