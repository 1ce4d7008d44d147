"""Decides which files make up a text, and keeps a list of those that were left out.

For example, a folder of stories may also hold a picture, a second copy of one story, and the log of
the run itself. Only the stories are the text.
"""

import hashlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gpt_cli.config.schema import BUILTIN, STDIN, DataConfig
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import MAX_BYTES, PYTHON_DOCS, File, too_large, unpacking_errors
from gpt_cli.data.reading.inferred_settings import with_tabular_marked
from gpt_cli.data.reading.not_text import is_not_text
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.tabular.file_types import with_type_from_suffix
from gpt_cli.errors import GptError
from gpt_cli.terminal import command, name_files, show_path

UTF8_FLAG = 1 << 11  # In a zip archive, this bit says that a file's name is in UTF-8.
WILDCARD = re.compile(r"[*?[]")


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
    """Finds the files that `data` names. `logs` lists the logs that an earlier search left out."""
    finder = Finder(options, is_run, logs)

    def find(paths: str | list[str]) -> list[File]:
        for path in as_list(paths):
            if is_run(Path(path)):
                raise GptError(
                    f"{show_path(path)} is a run, not a text. To continue it, use "
                    f"{command('gpt', 'train', path, '--resume')}. If it is finished, pass "
                    "--more 3m in place of --resume."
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
    return TextFiles(train, val, options, left_out, sorted(finder.logs))


def _separate_copies(train: Sequence[File], val: Sequence[File]) -> tuple[list[File], list[File]]:
    """Returns the training files that are new, and those that repeat an earlier or a `val` file."""
    sizes = Counter(file.size for file in [*val, *train])

    def content_of(file: File) -> object:
        if not file.size or sizes[file.size] == 1:  # Only files of equal size need to be read.
            return object()
        with file.open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]

    originals, copies, seen = [], [], set(map(content_of, val))
    for file in train:
        content = content_of(file)
        if content in seen:
            copies.append(file)
        else:
            originals.append(file)
        seen.add(content)
    if not originals:
        raise GptError("data.val_path is the whole text, which leaves nothing to train on.")
    return originals, copies


class Finder:
    """Finds the text files in folders, glob patterns and zip archives.

    It leaves out the folders for which `is_run` is true. It also leaves out the files that are not
    text, and any logs, and keeps a list of each.
    """

    def __init__(
        self, options: ReadOptions, is_run: Callable[[Path], bool], logs: Collection[str] = ()
    ) -> None:
        self.options, self.is_run, self.logs = options, is_run, set(logs)
        self.not_text: list[File] = []
        self._folder_numbers: dict[Path, int] = {}  # These tell apart logs of the same name.
        binary_types = [each for each in options.file_types if each.to_text]
        self._binary_suffixes = [suffix for each in binary_types for suffix in each.suffixes]

    def find(self, paths: str | Sequence[str]) -> list[File]:
        """Returns the files that a path or a list of paths names, in the order given."""
        files: list[File] = []
        for path in map(Path, as_list(paths)):
            skipped_before = len(self.not_text)
            found = list(self._expand(path))
            if not found:
                others = name_files(self.not_text[skipped_before:], 3)
                advice = f" It has only {others}. Save them as plain text." if others else ""
                raise GptError(f"{path} holds no text.{advice}")
            files += found
        size = 0
        for file in files:
            size += file.size or 0
            if size > MAX_BYTES:
                raise too_large(file)
        return files

    def _expand(self, path: Path) -> Iterator[File]:
        """Yields the files that one path or pattern stands for."""
        if path.is_dir():
            for inner in self._walk(path, path, set()):
                yield from self._text_files(inner, is_named_by_user=False)
        elif path.suffix.lower() == ".zip" and path.is_file():
            members = list(self._text_files(path, is_named_by_user=False))
            yield from (replace(member, is_named_by_user=len(members) == 1) for member in members)
        elif path.exists() or str(path) in (PYTHON_DOCS, STDIN):
            yield File(path)
        elif str(path).startswith(BUILTIN):
            raise GptError(f"There is no {path}. The only built-in text is {PYTHON_DOCS}.")
        elif matches := self._matches(path):
            for match in matches:
                if match.is_dir():
                    yield from self._expand(match)
                else:
                    yield from self._text_files(match, is_named_by_user=True)
        elif WILDCARD.search(path.name):
            raise GptError(f"No file matches {path}.")
        else:
            raise GptError(f"There is no file or folder {path}.")

    def _text_files(self, path: Path, is_named_by_user: bool) -> Iterator[File]:
        """Yields a file, or the members of a zip archive. What is not text goes to `not_text`."""
        files = [File(path, is_named_by_user)]
        if path.suffix.lower() == ".zip":
            files = _zip_members(path, self.options.utf8_zip_names)
        for file in files:
            is_lock = file.path.name.startswith("~$")  # Excel makes one beside an open workbook.
            if is_not_text(file) and (is_lock or file.suffix not in self._binary_suffixes):
                self.not_text.append(file)
            else:
                yield file

    def _skips(self, root: Path, path: Path) -> bool:
        """Returns whether a path under the folder `root` is hidden, a run or a log."""
        if path.name.startswith("."):
            return True
        if path.is_dir():
            return self.is_run(path)
        name = path.relative_to(root).as_posix()  # This stays the same if the folder moves.
        number = self._folder_numbers.setdefault(root, len(self._folder_numbers) + 1)
        if number > 1:
            name += f" (in folder {number})"
        # A log that comes through `tee` is still empty when the text is first read.
        if is_empty(path) or is_our_output(path):
            self.logs.add(name)
        return name in self.logs

    def _walk(self, root: Path, folder: Path, visited: set[Path]) -> Iterator[Path]:
        """Yields the files under a folder in natural order, except hidden ones. Follows links."""
        if folder.resolve() in visited:  # A link may lead in a circle.
            return
        visited.add(folder.resolve())
        for path in sorted(folder.iterdir(), key=lambda path: natural_order(Path(path.name))):
            if self._skips(root, path):
                continue
            if path.is_dir():
                yield from self._walk(root, path, visited)
            elif path.is_file():
                yield path

    def _matches(self, pattern: Path) -> list[Path]:
        """Returns the paths that match a glob pattern in natural order, without hidden ones."""
        root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
        rest = pattern.relative_to(root)
        # `glob` takes `**` only as a whole name, so other uses of it are rewritten.
        glob = re.sub(r"(?<![^/])\*\*(?!/)", "**/*", rest.as_posix())  # **.txt becomes **/*.txt
        glob = re.sub(r"(?<=[^/*])\*\*+|\*\*+(?=[^/])", "*", glob)  # a** becomes a*

        def wanted(path: Path) -> bool:
            levels = [level for level in (path, *path.parents) if root in level.parents]
            if path.is_dir() and "**" in str(rest):  # `**` also matches the files inside it.
                return False
            return not any(self._skips(root, level) for level in levels)

        return sorted(filter(wanted, root.glob(glob)), key=natural_order)


def natural_order(path: Path) -> list[tuple[Any, str]]:
    """Returns a sort key that compares numbers by their value, so that ch2 comes before ch10."""
    return [(_natural_key()(name), name) for name in path.parts]


@cache
def _natural_key() -> Callable[[str], Any]:
    from natsort import natsort_keygen, ns

    return natsort_keygen(alg=ns.PATH | ns.IGNORECASE)


def _zip_members(path: Path, utf8_names: bool) -> list[File]:
    """Returns the files of a zip archive, as they would be found if it were a folder."""
    # The archive stays open for all its members, since opening it reads their whole list.
    with unpacking_errors(path):
        archive = zipfile.ZipFile(path)
    members = []
    for info in archive.infolist():
        name = _utf8_name(info) if utf8_names else info.filename
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if info.file_size and not hidden:
            members.append(
                File(path.joinpath(*parts), is_named_by_user=False, member=(archive, info))
            )
    return sorted(members, key=lambda file: natural_order(file.path))


def _utf8_name(info: zipfile.ZipInfo) -> str:
    """Returns a zipped file's name as UTF-8. macOS omits the flag, so zipfile assumes cp437."""
    if not info.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def is_our_output(path: Path) -> bool:
    """Returns whether stdout or stderr is redirected to this file."""
    try:
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
