"""Reads a model's training text again, and makes sure that it is still the same.

A `TextMetadata` has a text's hashes and, if it is known, its path. A fine-tuned model also has one
for its base model (the model that it started from), one for that model's base, and so on.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from gpt_cli.config.loading import absolute
from gpt_cli.config.schema import DataConfig
from gpt_cli.data.corpus import Corpus, read_whole_text
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.text_files import TextFiles, find_text_files
from gpt_cli.errors import GptError, as_flag, explain_file_errors, option
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Header
from gpt_cli.runs.legacy.reading import READ_OPTIONS, derive_split
from gpt_cli.runs.metadata import (
    TextMetadata,
    data_settings,
    is_run,
    read_metadata,
    read_own_config,
)
from gpt_cli.terminal import name_files


class ChangedText(GptError):
    def __init__(self, changes: str) -> None:
        super().__init__(
            f"That is not the text that this model was trained on. {changes} Pass the original "
            f"with {option('data')}."
        )
        self.changes = changes


def find_files(
    data: DataConfig, logs: Collection[str] = (), options: ReadOptions | None = None
) -> TextFiles:
    """Finds a text's files, without any run folder among them or the `logs` that a run left out."""
    return find_text_files(data, options or READ_OPTIONS[data.rules], is_run, logs)


def metadata_of_texts(path: Path, header: Header) -> list[TextMetadata]:
    """Returns the metadata of a checkpoint's text, then that of each of its base models' texts."""
    is_in_run = path.name in checkpoint.NAMES and is_run(path.parent)
    metadata = read_metadata(path.parent) if is_in_run else None
    if metadata is None or metadata.text.hashes != header.hashes:
        # A checkpoint alone does not say where its text is, and says nothing of its base's text.
        settings = data_settings(header.settings)
        own = TextMetadata(settings=settings, hashes=header.hashes, split=header.split)
        return [own, TextMetadata()] if header.provenance.base else [own]

    # If the text has moved, config.yaml has its new path.
    own_config = read_own_config(path.parent) or metadata.written
    keys = "data.path", "data.val_path", "data.encoding"
    settings = metadata.text.settings | {key: own_config.get(key) for key in keys}
    own = metadata.text.model_copy(update={"settings": settings, "split": header.split})
    base = metadata.written.get("train.init_from")
    if (
        base and not metadata.base_texts
    ):  # The run has lost its run.json, but its base may have one.
        return [own, *_texts_of_base(base)]
    return [own, *metadata.base_texts]


def _texts_of_base(base: str) -> list[TextMetadata]:
    try:
        path = checkpoint.locate(Path(base))
        return metadata_of_texts(path, checkpoint.read_header(path))
    except GptError:
        return [TextMetadata()]


def read_again(
    text: TextMetadata, known: Header, moved_to: Sequence[Path] = (), encoding: str | None = None
) -> Corpus:
    """Reads a recorded text again, and raises `ChangedText` if its contents differ.

    The characters get the ids that they have in the checkpoint header `known`. The text may have
    been moved (`moved_to`), or saved again in another `encoding`.
    """
    settings = {key.removeprefix("data."): value for key, value in text.settings.items()}
    if moved_to:
        settings["val_path"] = _moved_val_path(settings["val_path"], settings["path"], moved_to[0])
        settings["path"] = [str(absolute(path)) for path in moved_to]
    settings["encoding"] = encoding or settings["encoding"] or "utf-8"
    data = DataConfig.model_construct(**settings)
    whole = read_whole_text(find_files(data, text.left_out), data, known.tokenizer)
    corpus = whole.divide(text.split or derive_split(whole))
    sides = ("train", "val") if len(corpus.val) else ("train",)
    keys = (key for side in sides for key in (side, f"{side} categories"))
    if any(corpus.hashes.get(key) != text.hashes.get(key) for key in keys):
        raise ChangedText(what_changed(text, corpus))
    return corpus


def _moved_val_path(val_path: object, old_folder: object, new_folder: Path) -> object:
    """Returns where `data.val_path` is now, given that the training text has moved.

    Returns "" if it cannot be found. Then only the training split is read.
    """
    if not isinstance(val_path, str) or Path(val_path).exists():
        return val_path
    if isinstance(old_folder, str) and old_folder and Path(val_path).is_relative_to(old_folder):
        moved = new_folder / Path(val_path).relative_to(old_folder)
        if moved.exists():
            return str(moved)
    return ""


def read_base_texts(texts: Sequence[TextMetadata], known: Header) -> tuple[list[Corpus], list[str]]:
    """Returns the texts of base models that can be read, and why each of the others cannot."""
    corpora, problems = [], []
    for text in texts:
        try:
            with explain_file_errors():
                corpora.append(_read_base_text(text, known))
        except ChangedText as error:
            problems.append(f"That text has changed. {error.changes}")
        except GptError as error:
            problems.append(error.message(as_flag))
    return corpora, problems


def _read_base_text(text: TextMetadata, known: Header) -> Corpus:
    if not text.settings.get("data.path"):
        raise GptError("The base model's checkpoint has no run folder to say where its text is.")
    try:
        return read_again(text, known)
    except ChangedText:
        # The text to fine-tune on is often added to the base's folder, beside the old files.
        old_files = [Path(file) for file in text.files]
        if not old_files or not all(file.is_file() for file in old_files):
            raise
        return read_again(text, known, old_files)


def what_changed(then: TextMetadata, now: Corpus) -> str:
    """Describes which files have changed, appeared or disappeared since a text was recorded.

    Files are matched by name and content, so moving their folder does not count as a change.
    """
    old = {(Path(file).name, checksum): file for file, checksum in then.files.items()}
    new = {(Path(file).name, checksum): file for file, checksum in now.files.items()}
    gone = {name: file for (name, checksum), file in old.items() if (name, checksum) not in new}
    appeared = [file for key, file in new.items() if key not in old]
    appeared_names = {Path(file).name for file in appeared}
    kinds = {
        "Changed": [file for file in appeared if Path(file).name in gone],
        "New": [file for file in appeared if Path(file).name not in gone],
        "Missing": [file for name, file in gone.items() if name not in appeared_names],
    }
    if not then.files:  # No files were recorded, so only the current ones can be listed.
        kinds = {"It is now read from": appeared}
    lines = [f"{kind}: {name_files(files)}." for kind, files in kinds.items() if files]
    return " ".join(lines) or "The files are the same, but their order or a data setting is not."
