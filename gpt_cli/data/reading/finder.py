"""Lists, in order, the files that the user's paths stand for: folders, patterns or zip files."""

import hashlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gpt_cli.config.schema import BUILTIN, STDIN
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import MAX_BYTES, File, too_large, unpacking_errors
from gpt_cli.data.reading.not_text import is_not_text
from gpt_cli.errors import GptError
from gpt_cli.terminal import name_files

PYTHON_DOCS = f"{BUILTIN}python-docs"
UTF8_FLAG = 1 << 11  # In a zip archive, this bit says that a file's name is in UTF-8.
WILDCARD = re.compile(r"[*?[]")


class Finder:
    """Finds the text files in folders, glob patterns and zip archives.

    It leaves out a path for which `skip(root, path)` is true, where `root` is the folder being
    searched. Files that are not text go to `not_text`, unless they have one of `binary_suffixes`.
    """

    def __init__(
        self,
        skip: Callable[[Path, Path], bool],
        binary_suffixes: Collection[str] = (),
        utf8_zip_names: bool = False,
    ) -> None:
        self.skip, self.binary_suffixes, self.utf8_zip_names = skip, binary_suffixes, utf8_zip_names
        self.not_text: list[File] = []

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
            raise GptError(f"There is no {path}. The embedded corpus is {PYTHON_DOCS}.")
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
            files = _zip_members(path, self.utf8_zip_names)
        for file in files:
            is_lock = file.path.name.startswith("~$")  # Excel makes one beside an open workbook.
            if is_not_text(file) and (is_lock or file.suffix not in self.binary_suffixes):
                self.not_text.append(file)
            else:
                yield file

    def _walk(self, root: Path, folder: Path, visited: set[Path]) -> Iterator[Path]:
        """Yields the files under a folder in natural order, except hidden ones. Follows links."""
        if folder.resolve() in visited:  # A link may lead in a circle.
            return
        visited.add(folder.resolve())
        for path in sorted(folder.iterdir(), key=lambda path: natural_order(Path(path.name))):
            if path.name.startswith(".") or self.skip(root, path):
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
            return not any(level.name.startswith(".") or self.skip(root, level) for level in levels)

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


def find_copies(files: Sequence[File]) -> set[int]:
    """Returns the indices of the files that have the same bytes as an earlier file in the list."""
    sizes = Counter(file.size for file in files)
    copies, digests = set(), set()
    for index, file in enumerate(files):
        if file.size and sizes[file.size] > 1:  # Only files of equal size need to be read.
            with file.open() as stream:
                digest = hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
            if digest in digests:
                copies.add(index)
            digests.add(digest)
    return copies


def is_our_output(path: Path) -> bool:
    """Returns whether stdout or stderr is redirected to this file."""
    try:
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
