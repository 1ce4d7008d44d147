"""Which files make up a text, and in what order."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gpt_cli.config.schema import BUILTIN
from gpt_cli.errors import GptError

MAX_BYTES = 4 * 2**30
PYTHON_DOCS = f"{BUILTIN}python-docs"

Walk = Callable[[Path], Iterable[Path]]


def find_files(paths: str | Sequence[str], walk: Walk) -> list[Path]:
    """The files that a path or a list of paths names, in the order given."""
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str) else paths):
        if path.is_dir():
            found = list(walk(path))
            if not found:
                raise GptError(f"{path} holds no text.")
            files += found
        elif path.exists() or str(path) == PYTHON_DOCS:
            files.append(path)
        elif str(path).startswith(BUILTIN):
            raise GptError(f"There is no {path}. The embedded corpus is {PYTHON_DOCS}.")
        else:
            raise GptError(f"There is no file or folder {path}.")
    if (size := sum(file_size(file) or 0 for file in files)) > MAX_BYTES:
        raise GptError(
            f"The text is {size / 2**30:.1f} GB and the limit is {MAX_BYTES // 2**30} GB. "
            "Use a part of it."
        )
    return files


def walk_folder(folder: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    """Its files in natural order (ch2 before ch10), without hidden ones. Links are followed."""
    from natsort import natsort_keygen, ns

    natural = natsort_keygen(alg=ns.PATH | ns.IGNORECASE)
    visited = set[Path]()

    def visit(folder: Path) -> Iterator[Path]:
        if folder.resolve() in visited:  # a link may lead in a circle
            return
        visited.add(folder.resolve())
        for name in sorted(os.listdir(folder), key=lambda name: (natural(name), name)):  # noqa: PTH208
            path = folder / name
            if name.startswith(".") or skip(path):
                continue
            if path.is_dir():
                yield from visit(path)
            elif path.is_file():
                yield path

    return visit(folder)


def find_copies(files: Sequence[Path]) -> set[int]:
    """The places in the list of those files that have the same bytes as an earlier one."""
    by_size = defaultdict(list)
    for place, file in enumerate(files):
        if size := file_size(file):
            by_size[size].append(place)
    copies = set()
    for places in by_size.values():
        seen = set()
        for place in places if len(places) > 1 else ():
            with files[place].open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").digest()
            if digest in seen:
                copies.add(place)
            seen.add(digest)
    return copies


def is_our_output(path: Path) -> bool:
    """Whether stdout or stderr is redirected to this file."""
    try:
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False


def file_size(path: Path) -> int | None:
    """None for the embedded corpus, or a pipe."""
    return path.stat().st_size if path.is_file() else None
