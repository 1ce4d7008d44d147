"""A run's text: reading it, and making sure that it is still the same."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpt_cli.config.loading import absolute
from gpt_cli.config.schema import DataConfig
from gpt_cli.config.values import listed
from gpt_cli.data.corpus import Corpus, WholeText, read_whole_text
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.inferred_settings import with_tabular_marked
from gpt_cli.data.reading.reader import Reader, ReadOptions
from gpt_cli.data.reading.sources import Finder, find_copies, is_empty, is_our_output
from gpt_cli.data.reading.tabular import TABULAR_SUFFIXES
from gpt_cli.data.split import Split
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.validation import choose_split
from gpt_cli.errors import GptError, explain_file_errors
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.legacy import format_1, reading, splitting
from gpt_cli.runs.record import TextRecord, is_run, read_own_config, read_record, section
from gpt_cli.terminal import command, shown, some_of

LEAST_OVERLAP_SAID = 0.001


class ChangedText(GptError):
    def __init__(self, changes: str) -> None:
        super().__init__(
            f"That is not the text that this model was trained on. {changes} "
            "Pass the original with --data."
        )
        self.changes = changes


class TextFiles:
    """The files that the data settings name, without those that are not part of the text."""

    def __init__(self, data: DataConfig, logs: Collection[str] = ()) -> None:
        self.data = data
        self.logs = set(logs)
        self._roots: dict[Path, int] = {}  # the folders that were named, numbered from 1
        self.passed_over: dict[str, list[File]] = {}  # skipped files, by the reason
        self._overlap = 0.0  # the share of the validation text that is a copy of training text
        self._missing_bases: list[str] = []  # why each base model's text could not be read
        self.val = self._find(data.val_path) if data.val_path else []
        self.train = self._find(data.path)
        if data.rules != "format-1":
            self._drop_copies()

    def reader(self, data: DataConfig | None = None, category: str | None = None) -> Reader:
        """Returns a reader for the files, and drops any non-tabular ones if a column is chosen.

        If `data` is given, it replaces the original settings, which were made before the files were
        known.
        """
        self.data = data or self.data
        files = with_tabular_marked([*self.train, *self.val], self.data)
        stray = [f for f in files if self.data.column and not (f.is_tabular or f.named)]
        self.passed_over["not tables"] = stray  # such as a README beside them
        sides, dropped = (files[: len(self.train)], files[len(self.train) :]), set(stray)
        self.train, self.val = ([f for f in side if f not in dropped] for side in sides)
        self._reader = Reader(self.data, read_options_of(self.data), category)
        return self._reader

    def read(self, known: Header | None = None, data: DataConfig | None = None) -> Corpus:
        """Reads the text, and splits it as a new run with no base model would."""
        text = self.read_whole(known, data)
        return text.divide(self.choose_split(text))

    def read_whole(self, known: Header | None = None, data: DataConfig | None = None) -> WholeText:
        """Reads the text. The characters and categories of a `known` model keep their ids."""
        reader = self.reader(data)
        characters, categories = (known.vocabulary, known.categories) if known else ("", {})
        return read_whole_text(self.train, self.val, reader, characters, categories)

    def choose_split(
        self, text: WholeText, base_texts: Sequence[TextRecord] = (), base: Header | None = None
    ) -> StoredSplit | None:
        """Chooses validation text that is new to this model, and to the `base` being fine-tuned."""
        common_share = read_options_of(self.data).common_share
        if self.data.rules != "current":
            return splitting.derive_split(text, self.data, common_share)
        bases: list[Split] = []
        if base is not None:
            corpora, self._missing_bases = read_base_texts(base_texts, base)
            bases = [corpus.train for corpus in corpora]
        split, self._overlap = choose_split(text, self.data, common_share, bases)
        return split

    def remarks(self) -> Iterator[str]:
        """Yields notes on what was left out, and on what may make the validation loss too low.

        The text must have been read first.
        """
        left_out: dict[str, Sequence[str | File]] = {**self.passed_over}
        left_out["tables without that field"] = self._reader.lacking
        for reason, files in (left_out | {"logs or empty files": sorted(self.logs)}).items():
            if files:
                yield f"Left out {len(files):,}, as {reason}: {name_files(files)}."
        if empty := self._reader.empty_fields:
            yield f"Skipped {empty:,} empty field{'s' * (empty > 1)}."
        yield from self._reader.notes[:8]
        raw = [
            file for file in self.train if file.suffix in TABULAR_SUFFIXES and not file.is_tabular
        ]
        if raw and 2 * sum(f.size or 0 for f in raw) > sum(f.size or 0 for f in self.train):
            yield f"Read as plain text: {name_files(raw, 3)}. For one field, pass --column NAME."
        if self._overlap >= LEAST_OVERLAP_SAID:
            yield (
                f"{self._overlap:.1%} of the validation text is a copy of text that the model "
                "trains on or has trained on, so the validation loss may flatter it."
            )
        for reason in dict.fromkeys(self._missing_bases):
            yield (
                "The validation loss may flatter this model, because the base model's text could "
                f"not be checked for copies of the validation text. {reason}"
            )

    def record(self, corpus: Corpus) -> TextRecord:
        return TextRecord(
            settings={f"data.{key}": value for key, value in self.data},
            hashes=corpus.hashes,
            files=corpus.files,
            left_out=sorted(self.logs),
        )

    def _find(self, paths: str | list[str]) -> list[File]:
        for path in listed(paths):
            if is_run(Path(path)):
                raise GptError(
                    f"{shown(path)} is a run, not a text. To continue it: "
                    f"{command('gpt', 'train', path, '--resume')}, or --more 3m if it is finished."
                )
        if self.data.rules == "format-1":
            return format_1.text_files(paths)
        finder = Finder(self._is_ours)
        files = finder.find(paths)
        self.passed_over.setdefault("not text", []).extend(finder.not_text)
        return files

    def _is_ours(self, root: Path, path: Path) -> bool:
        """Returns whether a path is a run, a log or an empty file. Adds such files to `logs`."""
        if path.is_dir():
            return is_run(path)
        name = path.relative_to(root).as_posix()  # This stays the same if the folder moves.
        if (number := self._roots.setdefault(root, len(self._roots) + 1)) > 1:
            name += f" (in folder {number})"
        # A log that comes through `tee` is still empty when the text is first read.
        if is_empty(path) or is_our_output(path):
            self.logs.add(name)
        return name in self.logs

    def _drop_copies(self) -> None:
        """Drops training files that duplicate another training file or a file of data.val_path."""
        copies = find_copies([*self.val, *self.train])
        places = list(enumerate(self.train, len(self.val)))
        reason = "copies of other files or data.val_path"
        self.passed_over[reason] = [file for place, file in places if place in copies]
        self.train = [file for place, file in places if place not in copies]
        if not self.train:
            raise GptError("data.val_path is the whole text, which leaves nothing to train on.")


def read_options_of(data: DataConfig) -> ReadOptions:
    return reading.RULES.get(data.rules, ReadOptions())


def texts_behind(path: Path, header: Header) -> list[TextRecord]:
    """Returns records of a checkpoint's text, then of the texts of its chain of base models."""
    if path.name in checkpoint.NAMES and is_run(path.parent):
        record = read_record(path.parent)
        if record.text.hashes == header.hashes:
            # If the text has moved, config.yaml has its new path.
            own_config = read_own_config(path.parent) or record.written
            keys = "data.path", "data.val_path", "data.encoding"
            located = {key: own_config.get(key) for key in keys}
            settings = record.text.settings | located
            own = record.text.model_copy(update={"settings": settings, "split": header.split})
            base = record.written.get("train.init_from")
            return [own, *(record.base_texts or (_texts_of_base(base) if base else []))]
    settings = section(header.settings, "data")
    unplaced = TextRecord(settings=settings, hashes=header.hashes, split=header.split)
    return [unplaced, *([TextRecord()] if header.provenance.base else [])]


def _texts_of_base(base: str) -> list[TextRecord]:
    try:
        path = checkpoint.locate(Path(base))
        return texts_behind(path, checkpoint.read_header(path))
    except GptError:
        return [TextRecord()]


def read_again(
    text: TextRecord, known: Header, moved_to: Sequence[Path] = (), encoding: str | None = None
) -> Corpus:
    """Reads a recorded text again, and raises `ChangedText` if its contents differ.

    The text may have been moved (`moved_to`), or saved again in another `encoding`.
    """
    settings = {key.removeprefix("data."): value for key, value in text.settings.items()}
    if moved_to:
        old, val_path = settings["path"], settings["val_path"]
        settings["path"] = [str(absolute(path)) for path in moved_to]
        if isinstance(val_path, str) and not Path(val_path).is_file():  # It has moved too.
            inside = isinstance(old, str) and old and Path(val_path).is_relative_to(old)
            found = moved_to[0] / Path(val_path).relative_to(old) if inside else Path(val_path)
            # Without the validation text, only the training split can be read.
            settings["val_path"] = str(found) if val_path and found.exists() else ""
    settings["encoding"] = encoding or settings["encoding"] or "utf-8"
    files = TextFiles(DataConfig.model_construct(**settings), text.left_out)
    whole = files.read_whole(known)
    must_derive = text.split is None and whole.given_val is None  # before format 3
    corpus = whole.divide(files.choose_split(whole) if must_derive else text.split)
    sides = ("train", "val") if len(corpus.val) else ("train",)
    keys = (key for side in sides for key in (side, f"{side} categories"))
    if any(corpus.hashes.get(key) != text.hashes.get(key) for key in keys):
        raise ChangedText(what_changed(text, corpus))
    return corpus


def read_base_texts(texts: Sequence[TextRecord], known: Header) -> tuple[list[Corpus], list[str]]:
    """Returns the texts of base models that can be read, and why each of the others cannot."""
    corpora, problems = [], []
    for text in texts:
        try:
            with explain_file_errors():
                corpora.append(_read_base_text(text, known))
        except ChangedText as error:
            problems.append(f"That text has changed. {error.changes}")
        except GptError as error:
            problems.append(str(error))
    return corpora, problems


def _read_base_text(text: TextRecord, known: Header) -> Corpus:
    if not text.settings.get("data.path"):
        raise GptError("Its checkpoint came without its run folder.")
    try:
        return read_again(text, known)
    except ChangedText:
        # The text to fine-tune on is often added to the base's folder, beside the old files.
        old_files = [Path(file) for file in text.files]
        if not old_files or not all(file.is_file() for file in old_files):
            raise
        return read_again(text, known, old_files)


def what_changed(then: TextRecord, now: Corpus) -> str:
    """Describes which files have changed, appeared or disappeared since a text was recorded.

    Files are matched by name and content, so moving their folder does not count as a change.
    """
    old = {(Path(file).name, checksum): file for file, checksum in then.files.items()}
    new = {(Path(file).name, checksum): file for file, checksum in now.files.items()}
    gone = {key[0]: file for key, file in old.items() if key not in new}
    came = [file for key, file in new.items() if key not in old]
    kinds = {
        "Changed": [file for file in came if Path(file).name in gone],
        "New": [file for file in came if Path(file).name not in gone],
        "Missing": [
            file for name, file in gone.items() if name not in {Path(f).name for f in came}
        ],
    }
    if not then.files:  # No files were recorded, so only the current ones can be listed.
        kinds = {"It is now read from": came}
    lines = [f"{kind}: {name_files(files)}." for kind, files in kinds.items() if files]
    return " ".join(lines) or "The files are the same, but their order or a data setting is not."


def name_files(files: Collection[str | File], most: int = 8) -> str:
    return some_of([shown(str(file)) for file in files], most)
