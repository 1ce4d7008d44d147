"""Opens one file of the user's text: plain, compressed, piped, or in a zip archive (a member)."""

import bz2
import gzip
import lzma
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gpt_cli.config.schema import BUILTIN, STDIN
from gpt_cli.errors import GptError
from gpt_cli.terminal import show_path

if TYPE_CHECKING:
    from gpt_cli.data.reading.tabular.file_types import FileType

MAX_BYTES = 4 * 2**30  # the limit on the size of a whole text, after unpacking
CHUNK_BYTES = 2**20
PYTHON_DOCS = f"{BUILTIN}python-docs"
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class File:
    path: Path  # For a member, this is a path such as `books.zip/emma.txt`.
    is_named_by_user: bool = True  # This is false if it was found in a folder or an archive.
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None
    type: "FileType | None" = None  # its type, if it is known to hold tabular data
    is_tabular: bool = False  # whether a column is read from it, rather than its plain text
    copy: IO[bytes] | None = None  # a temporary copy of a pipe, which can be read only once

    def __str__(self) -> str:
        return "stdin" if str(self.path) == STDIN else show_path(self.path)

    @property
    def unpacked_path(self) -> Path:
        """Returns the path without any suffix for compression: `a.csv` for `a.csv.gz`."""
        return self.path.with_suffix("") if self.is_compressed else self.path

    @cached_property
    def suffix(self) -> str:
        return self.unpacked_path.suffix.lower()

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in UNPACKERS

    @property
    def is_binary(self) -> bool:
        """Returns whether the file must be converted to text first, as an Excel workbook must."""
        return self.type is not None and self.type.to_text is not None

    @property
    def can_be_read_again(self) -> bool:
        return self.member is not None or self.path.is_file()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the file as a stream of bytes, which are unpacked as they are read."""
        with ExitStack() as stack:
            if self.member or self.is_compressed:
                stack.enter_context(unpacking_errors(self.path))
            stream = stack.enter_context(self._open_raw())
            if self.is_compressed:
                stream = stack.enter_context(UNPACKERS[self.path.suffix.lower()](stream))
            yield stream

    def with_copy(self, stack: ExitStack) -> "File":
        """Returns a `File` that reads a temporary copy of this pipe, until the stack is closed."""
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.open() as stream:
            copy.writelines(chunks_of(stream, self))
        return replace(self, copy=copy)

    @cached_property
    def size(self) -> int | None:
        """Returns the unpacked size in bytes, or None for a pipe.

        Counting stops soon after `MAX_BYTES`, so a size above that limit may not be exact.
        """
        if not self.can_be_read_again:
            return None
        # A member's declared size can be trusted, because zipfile never reads more than that.
        stored_size = self.member[1].file_size if self.member else self.path.stat().st_size
        if not self.is_compressed:
            return stored_size
        size = 0
        with unpacking_errors(self.path), self._open_raw() as raw:
            in_small_steps = _SmallReads(raw, limit=stored_size // 1000 + 16)
            stream = UNPACKERS[self.path.suffix.lower()](in_small_steps)
            while size <= MAX_BYTES and (chunk := stream.read(CHUNK_BYTES)):
                size += len(chunk)
                # No real text unpacks to 200 times its size. Such a file is refused early, from an
                # estimate of its size, because unpacking all of it could take minutes.
                is_suspicious = size > MAX_BYTES / 32 and size > 200 * raw.tell()
                estimate = size * stored_size // raw.tell()
                if is_suspicious and estimate > MAX_BYTES:
                    return estimate
        return size

    def _open_raw(self) -> AbstractContextManager[IO[bytes]]:
        if self.copy:
            self.copy.seek(0)
            return nullcontext(self.copy)
        if self.member:
            archive, info = self.member
            if info.flag_bits & 1:  # This bit marks an encrypted member.
                raise GptError(f"{self} needs a password. Unpack the archive first.")
            return archive.open(info)
        return nullcontext(sys.stdin.buffer) if str(self.path) == STDIN else self.path.open("rb")


@dataclass
class _SmallReads:
    """Wraps a stream so that each read returns at most `limit` bytes.

    It keeps a decompressor from reading far ahead, so that the file position shows its progress.
    """

    stream: IO[bytes]
    limit: int

    def read(self, size: int) -> bytes:
        return self.stream.read(min(size, self.limit))


def chunks_of(stream: IO[bytes], name: object) -> Iterator[bytes]:
    """Yields a stream's bytes in chunks, and raises an error once they exceed `MAX_BYTES`."""
    size = 0
    while chunk := stream.read(CHUNK_BYTES):
        size += len(chunk)
        if size > MAX_BYTES:
            raise too_large(name)
        yield chunk


def too_large(source: object) -> GptError:
    return GptError(
        f"{source} makes the text too large: the limit is 4 GB, unpacked. Use a part of the text."
    )


@contextmanager
def explain_damaged_file(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns these kinds of error, which a library raises for a damaged file, into a `GptError`."""
    try:
        yield
    except (GptError, MemoryError):
        raise
    except kinds as error:
        raise GptError(f"{problem}: {str(error).rstrip('.'):.200}.") from None


def unpacking_errors(path: Path) -> AbstractContextManager[None]:
    kinds = OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
    return explain_damaged_file(f"Cannot unpack {show_path(path)}", *kinds)
