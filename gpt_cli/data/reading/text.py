"""Decodes a file to text, a piece of about a megabyte at a time, so as to need little memory."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import webencodings

from gpt_cli.config.encodings import find_encoding
from gpt_cli.config.schema import DataConfig
from gpt_cli.data.reading.file import CHUNK_BYTES, PYTHON_DOCS, File, chunks_of
from gpt_cli.data.reading.not_text import HEAD_BYTES, UTF16_BOMS, refuse_if_not_text
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import GptError, explain_file_errors, option

# A piece may end between a letter and its accents, so its last characters are normalised again with
# the next piece. Unicode expects at most 30 accents on one letter.
HELD_BACK = 32
BATCH_CHARACTERS = 2**20  # Rows and records are passed on in lists of about this many characters.
LIKELY_ENCODINGS = {
    "cp1252": "Western, Windows",
    "macintosh": "Western, Mac",
    "cp850": "Western, DOS",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "shift_jis": "Japanese",
    "euc-jp": "Japanese",
    "gbk": "Chinese",
    "big5": "Chinese",
    "euc-kr": "Korean",
}


def read_text(file: File, data: DataConfig) -> Iterator[str]:
    """Yields the normalised text of one file, in pieces."""
    if str(file.path) == PYTHON_DOCS:
        yield normalise(_python_docs())
        return
    held = ""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in _decode(file, data.encoding, data.errors):
        text = normalise(held + newlines.decode(piece))
        text, held = text[:-HELD_BACK], text[-HELD_BACK:]
        yield text
    yield held + newlines.decode("", final=True)


def peek(pieces: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Returns the start of a text, and an iterator that still yields all of the text."""
    beginning = next(filter(None, pieces), "") + next(pieces, "")
    return beginning, itertools.chain([beginning], pieces)


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    """Returns an iterator over the lines of a text in pieces. Each line keeps its line break."""

    def batches() -> Iterator[Iterable[str]]:
        unfinished: list[str] = []
        for piece in pieces:
            whole, line_break, rest = piece.rpartition("\n")
            if line_break:
                yield io.StringIO("".join([*unfinished, whole, line_break]), "\n")
                unfinished.clear()
            unfinished.append(rest)
        yield filter(None, ["".join(unfinished)])

    return itertools.chain.from_iterable(batches())


def batched_by_size(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yields the texts in lists of about `BATCH_CHARACTERS` characters."""
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) or 1
        if size > BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _decode(file: File, label: str, errors: str) -> Iterator[str]:
    """Yields the text of a file in pieces. `label` is the user's name for its encoding."""
    try:
        encoding = find_encoding(label)
    except ValueError as error:
        raise GptError(f"{option('data.encoding')} {error}, not {label!r}.") from None
    decoder, head, offset = webencodings.IncrementalDecoder(encoding, errors), b"", 0
    try:
        with explain_file_errors(), file.open() as stream:
            for chunk in chunks_of(stream, file):
                if offset == 0:
                    head = chunk[:HEAD_BYTES]
                    refuse_if_not_text(file, head, encoding.codec_info.name)
                offset += len(chunk)
                yield decoder.decode(chunk)
        if rest := decoder.decode(b"", final=True):
            yield rest
    except UnicodeDecodeError as error:
        offset += error.start - len(error.object)  # Step back to the invalid byte.
        name = error.encoding if label == "utf-8" else label
        lines = [
            f"{file} is not {name}: byte 0x{error.object[error.start]:02X} at offset {offset} "
            f"is invalid.{_describe_line(file, offset, encoding)}",
            "If only that spot is damaged, and the file's other accents are right, pass "
            f"{option('data.errors')} ignore to drop such bytes.",
        ]
        # A BOM (byte order mark) at a file's start names its encoding, and overrides --encoding.
        if not head.startswith((codecs.BOM_UTF8, *UTF16_BOMS)):
            lines.append("If the whole file is in another encoding, name the one that fits:")
            lines += _in_likely_encodings(error.object, error.start)
        raise GptError("\n".join(lines)) from None


def _in_likely_encodings(raw: bytes, position: int) -> Iterator[str]:
    """Yields the line around a position as each likely encoding reads it, if it can."""
    before = re.split(rb"[\r\n]", raw[max(position - 20, 0) : position])[-1]
    after = re.split(rb"[\r\n]", raw[position : position + 30])[0]
    for label, script in LIKELY_ENCODINGS.items():
        # An incremental decoder accepts a last character that has been cut in half.
        decoder = find_encoding(label).codec_info.incrementaldecoder()
        with suppress(UnicodeDecodeError):
            yield (
                f"  {option('data.encoding')} {label:10} {f'({script})':19} "
                f"{decoder.decode(before + after)}"
            )


def _describe_line(file: File, offset: int, encoding: webencodings.Encoding) -> str:
    """Returns a sentence that shows the line with the byte at `offset`, or nothing for a pipe."""
    if not file.can_be_read_again:
        return ""
    with file.open() as stream:
        chunks = iter(lambda: stream.read(min(CHUNK_BYTES, offset - stream.tell())), b"")
        pieces, found = webencodings.iter_decode(chunks, encoding, "replace")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        number, before = 1, ""
        for piece in itertools.chain(map(newlines.decode, pieces), [newlines.decode("", True)]):
            number += piece.count("\n")
            before = (before + piece)[-60:].rpartition("\n")[2]
        after = found.codec_info.decode(stream.read(40), "replace")[0]
    after = normalise(after).partition("\n")[0]
    return f" It is in line {number:,}:\n  {before}{after}"


def _python_docs() -> str:
    """Returns the help topics that ship with Python as one text, without repeated paragraphs."""
    from pydoc_data.topics import topics

    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))
