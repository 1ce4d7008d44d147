"""Decides which files make up a text, and keeps a list of those that were left out.

For example, a folder of stories may also hold a picture, a second copy of one story, and the log of
the run itself. Only the stories are the text.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpt_cli.config.schema import DataConfig
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.finder import Finder, find_copies, is_empty, is_our_output
from gpt_cli.data.reading.inferred_settings import with_tabular_marked
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.tabular.file_types import with_type_from_suffix
from gpt_cli.errors import GptError
from gpt_cli.terminal import command, name_files, show_path


@dataclass(frozen=True)
class TextFiles:
    train: list[File]  # the files of `data.path`
    val: list[File]  # the files of `data.val_path`, if that is set
    options: ReadOptions
    left_out: dict[str, list[File]]  # The key is the reason, such as "they are not text".
    logs: list[str]  # the names of the logs and empty files, which were left out too

    def readable_with(self, data: DataConfig) -> "TextFiles":
        """Marks the files that `data.column` is read from, and drops those that cannot be read."""
        files = with_tabular_marked([*self.train, *self.val], data)
        if data.column:  # A folder of CSV files may also hold a README.
            reason = "they are not tabular data"
            dropped = [file for file in files if not (file.is_tabular or file.is_named_by_user)]
        else:
            reason = "they can be read only with --column"
            dropped = [file for file in files if file.is_binary]
        kept = set(files) - set(dropped)
        train = [file for file in files[: len(self.train)] if file in kept]
        val = [file for file in files[len(self.train) :] if file in kept]
        if not train or (self.val and not val):
            raise GptError(f"Cannot use the files {name_files(dropped, 3)}, as {reason}.")
        return replace(self, train=train, val=val, left_out=self.left_out | {reason: dropped})


def find_text_files(
    data: DataConfig, options: ReadOptions, is_run: Callable[[Path], bool], logs: Collection[str]
) -> TextFiles:
    """Finds the files that `data` names. `logs` are those that an earlier search left out."""
    logs = set(logs)
    folder_numbers: dict[Path, int] = {}  # These tell apart logs of the same name.

    def should_skip(folder: Path, path: Path) -> bool:
        if path.is_dir():
            return is_run(path)
        name = path.relative_to(folder).as_posix()  # This stays the same if the folder moves.
        number = folder_numbers.setdefault(folder, len(folder_numbers) + 1)
        if number > 1:
            name += f" (in folder {number})"
        # A log that comes through `tee` is still empty when the text is first read.
        if is_empty(path) or is_our_output(path):
            logs.add(name)
        return name in logs

    binary = [suffix for kind in options.file_types if kind.to_text for suffix in kind.suffixes]
    finder = Finder(should_skip, binary, options.utf8_zip_names)

    def find(paths: str | list[str]) -> list[File]:
        for path in as_list(paths):
            if is_run(Path(path)):
                raise GptError(
                    f"{show_path(path)} is a run, not a text. To continue it: "
                    f"{command('gpt', 'train', path, '--resume')}, or --more 3m if it is finished."
                )
        files = (options.find_files or finder.find)(paths)
        return [with_type_from_suffix(file, data, options.file_types) for file in files]

    val = find(data.val_path) if data.val_path else []
    train, copies = find(data.path), list[File]()
    if options.drops_copies:
        train, copies = _separate_copies(train, val)
    left_out = {
        "they are not text": finder.not_text,
        "they are copies of other files or of data.val_path": copies,
    }
    return TextFiles(train, val, options, left_out, sorted(logs))


def _separate_copies(train: Sequence[File], val: Sequence[File]) -> tuple[list[File], list[File]]:
    """Returns the training files that are new, and those that repeat an earlier or a `val` file."""
    indices_of_copies = find_copies([*val, *train])
    originals, copies = [], []
    for index, file in enumerate(train, start=len(val)):
        if index in indices_of_copies:
            copies.append(file)
        else:
            originals.append(file)
    if not originals:
        raise GptError("data.val_path is the whole text, which leaves nothing to train on.")
    return originals, copies
