"""One file of a text, wherever it is kept: on disk, compressed, or in a zip archive."""

import bz2
import gzip
import hashlib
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
from typing import IO, Any

from gpt_cli.config.schema import STDIN
from gpt_cli.errors import GptError
from gpt_cli.terminal import shown

MAX_BYTES = 4 * 2**30  # the limit on the size of a whole text, after unpacking
CHUNK_BYTES = 2**20
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Archive:
    """A zip file that stays open for all its members, since opening it reads their whole list."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def zip(self) -> zipfile.ZipFile:
        with explain_damage(self.path):
            return zipfile.ZipFile(self.path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:  # Another process opens the file again.
        return Archive, (self.path,)


@dataclass(frozen=True)
class File:
    path: Path  # For a member of an archive, this is the archive's path and then the member's name.
    named: bool = True  # whether the user named it, rather than a folder or archive that holds it
    member: tuple[Archive, zipfile.ZipInfo] | None = None
    is_tabular: bool = False
    copy: IO[bytes] | None = None  # a temporary copy of a pipe, which can be read only once

    def __str__(self) -> str:
        return "stdin" if str(self.path) == STDIN else shown(self.path)

    @property
    def is_packed(self) -> bool:
        return self.path.suffix.lower() in UNPACKERS

    @property
    def unpacked_path(self) -> Path:
        return self.path.with_suffix("") if self.is_packed else self.path

    @property
    def suffix(self) -> str:
        """Returns the suffix in lower case, ignoring compression: `.csv` for `SONGS.CSV.gz`."""
        return self.unpacked_path.suffix.lower()

    @property
    def can_be_read_again(self) -> bool:
        return self.member is not None or self.path.is_file()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the file as a stream of bytes, which are unpacked as they are read."""
        with ExitStack() as stack:
            if self.member or self.is_packed:
                stack.enter_context(explain_damage(self.path))
            stream = stack.enter_context(self._open_raw())
            if self.is_packed:
                stream = stack.enter_context(UNPACKERS[self.path.suffix.lower()](stream))
            yield stream

    def with_copy(self, stack: ExitStack) -> "File":
        """Returns this pipe as a file that can be read again, until the stack is closed."""
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.open() as stream:
            while chunk := stream.read(CHUNK_BYTES):
                copy.write(chunk)
                if copy.tell() > MAX_BYTES:
                    raise too_large(self)
        return replace(self, copy=copy)

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def digest(self) -> bytes:
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]

    @cached_property
    def size(self) -> int | None:
        """Returns the unpacked size in bytes, or None for a pipe.

        Counting stops soon after `MAX_BYTES`, so a size above that limit may not be exact.
        """
        if not self.can_be_read_again:
            return None
        # zipfile reads no more of a member than it declares.
        packed = self.member[1].file_size if self.member else self.path.stat().st_size
        if not self.is_packed:
            return packed
        size = 0
        with explain_damage(self.path), self._open_raw() as raw:
            stream = UNPACKERS[self.path.suffix.lower()](_Sipped(raw, packed // 1000 + 16))
            while size <= MAX_BYTES and (chunk := stream.read(CHUNK_BYTES)):
                size += len(chunk)
                # No real text compresses this well, so the size is extrapolated from what has been
                # read.
                absurd = size > max(MAX_BYTES / 32, 200 * raw.tell())
                if absurd and (whole := size * packed // raw.tell()) > MAX_BYTES:
                    return whole
        return size

    def _open_raw(self) -> AbstractContextManager[IO[bytes]]:
        if self.copy:
            self.copy.seek(0)
            return nullcontext(self.copy)
        if self.member is None:
            return (
                nullcontext(sys.stdin.buffer) if str(self.path) == STDIN else self.path.open("rb")
            )
        archive, member = self.member
        if member.flag_bits & 1:
            raise GptError(f"{self} needs a password. Unpack the archive first.")
        return archive.zip.open(member)


@dataclass
class _Sipped:
    """A stream that returns at most `most` bytes for each read.

    It keeps a decompressor from reading far ahead, so that the file position shows its progress.
    """

    stream: IO[bytes]
    most: int

    def read(self, size: int) -> bytes:
        return self.stream.read(min(size, self.most))


def too_large(what: object) -> GptError:
    return GptError(f"With {what} the text is too large: the limit is 4 GB, unpacked. Use a part.")


@contextmanager
def explain_damage(path: Path) -> Iterator[None]:
    """Turns the errors that a damaged archive or compressed file causes into a `GptError`."""
    try:
        yield
    except (
        OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
    ) as error:  # fmt: skip
        raise GptError(f"Cannot unpack {shown(path)}: {str(error).rstrip('.')}.") from None
