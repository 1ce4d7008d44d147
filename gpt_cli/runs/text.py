"""A run's text: reading it, and making sure that it is still the same."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from gpt_cli.config.schema import DataConfig
from gpt_cli.data.corpus import Corpus, Rules, load_corpus
from gpt_cli.data.sources import file_size, find_copies, find_files, is_our_output, walk_folder
from gpt_cli.errors import GptError
from gpt_cli.runs import checkpoint, format_1
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.record import CONFIG, TextRecord, is_run, read_own_config, read_record, section
from gpt_cli.terminal import command, shown


class TextFiles:
    """The files that the data settings name, less those that are not part of the text."""

    def __init__(self, data: DataConfig, left_out: Collection[str] = ()) -> None:
        self.data = data
        self.left_out = set(left_out)
        self.copies: list[Path] = []
        self.val = self._find(data.val_path) if data.val_path else []
        self.train = self._find(data.path)
        if data.rules == "current":
            self._drop_copies()

    def read(self, known: str = "") -> Corpus:
        """Characters in `known` keep their ids."""
        return load_corpus(self.train, self.val, self.data, known, rules_of(self.data))

    def record(self, corpus: Corpus) -> TextRecord:
        return TextRecord(
            settings={f"data.{key}": value for key, value in self.data},
            hashes=corpus.hashes,
            files=corpus.files,
            left_out=sorted(self.left_out),
        )

    def _find(self, paths: str | list[str]) -> list[Path]:
        if isinstance(paths, str) and is_run(Path(paths)):
            resume = command("gpt", "train", Path(paths, CONFIG), "--resume")
            raise GptError(f"{shown(paths)} is a run, not a text. To continue it: {resume}")
        if self.data.rules == "format-1":
            return format_1.text_files(paths)
        return find_files(paths, lambda root: walk_folder(root, partial(self._is_not_text, root)))

    def _is_not_text(self, root: Path, path: Path) -> bool:
        if path.is_dir():
            return is_run(path)
        name = path.relative_to(root).as_posix()  # the same if the folder moves
        # A log that comes through `tee` is still empty when the text is first read.
        if file_size(path) == 0 or is_our_output(path):
            self.left_out.add(name)
        return name in self.left_out

    def _drop_copies(self) -> None:
        """A second copy of a file would put the same text on both sides of the split."""
        copies = find_copies([*self.val, *self.train])
        places = list(enumerate(self.train, len(self.val)))
        self.copies = [file for place, file in places if place in copies]
        self.train = [file for place, file in places if place not in copies]
        if not self.train:
            raise GptError("data.val_path is the whole text, which leaves nothing to train on.")


def rules_of(data: DataConfig) -> Rules:
    return format_1.RULES if data.rules == "format-1" else Rules()


def texts_behind(path: Path, header: Header) -> list[TextRecord]:
    """The text of a checkpoint's run, then those of the models that it was fine-tuned from."""
    if path.name in checkpoint.NAMES and is_run(path.parent):
        record = read_record(path.parent)
        if record.text.hashes == header.hashes:
            listed = read_own_config(path.parent) or record.written  # a moved text's new path
            located = {key: listed.get(key) for key in ("data.path", "data.val_path")}
            located["data.encoding"] = listed.get("data.encoding")
            own = record.text.model_copy(update={"settings": record.text.settings | located})
            base = record.written.get("train.init_from")
            return [own, *(record.base_texts or (_texts_of_base(base) if base else []))]
    unplaced = TextRecord(settings=section(header.settings, "data"), hashes=header.hashes)
    return [unplaced, *([TextRecord()] if header.provenance.base else [])]


def _texts_of_base(base: str) -> list[TextRecord]:
    try:
        path = checkpoint.locate(Path(base))
        return texts_behind(path, checkpoint.read_header(path))
    except GptError:
        return [TextRecord()]


def read_again(
    text: TextRecord, known: str, moved_to: Sequence[Path] = (), encoding: str | None = None
) -> Corpus:
    """A recorded text, if it is still the same. It may have moved, or been saved anew."""
    settings = {key.removeprefix("data."): value for key, value in text.settings.items()}
    if moved_to:
        old, val_path = settings["path"], settings["val_path"]
        settings["path"] = [str(path.resolve()) for path in moved_to]
        if isinstance(val_path, str) and not Path(val_path).is_file():  # it has moved too
            inside = isinstance(old, str) and old and Path(val_path).is_relative_to(old)
            found = moved_to[0] / Path(val_path).relative_to(old) if inside else Path(val_path)
            # Without it, only the training split can be had.
            settings["val_path"] = str(found) if val_path and found.exists() else ""
    settings["encoding"] = encoding or settings["encoding"] or "utf-8"
    corpus = TextFiles(DataConfig.model_construct(**settings), text.left_out).read(known)
    sides = ("train", "val") if len(corpus.val) else ("train",)
    if any(corpus.hashes[side] != text.hashes.get(side) for side in sides):
        raise GptError(
            f"That is not the text that this model was trained on. {what_changed(text, corpus)} "
            "Pass the original with --data."
        )
    return corpus


def what_changed(then: TextRecord, now: Corpus) -> str:
    """Files are matched by name and content, so that a moved folder is no change."""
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
    if not then.files:  # all that can be said is what there is now
        kinds = {"It is now read from": came}
    lines = [f"{kind}: {name_files(files)}." for kind, files in kinds.items() if files]
    return " ".join(lines) or "The files are the same, but their order or a data setting is not."


def name_files(files: Collection[str | Path], most: int = 8) -> str:
    names = [shown(file) for file in files]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
