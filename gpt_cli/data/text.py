"""Reading files as normalised text, a piece at a time, so that size costs no extra memory."""

import codecs
import io
import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from gpt_cli.config.values import find_encoding
from gpt_cli.data.sources import PYTHON_DOCS
from gpt_cli.errors import GptError, explain_file_errors

CHUNK_BYTES = 2**20
HELD_BACK = 32  # Unicode's bound on the marks that follow one letter, and so on what NFC can move

NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive (as are .docx, .odt and .epub)",
    b"\x1f\x8b": "a gzip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
}


def normalise(text: str) -> str:
    """One spelling for line ends (LF) and accents (composed), for files and prompts alike."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def read_text(path: Path, encoding: str, errors: str) -> Iterator[str]:
    """The normalised text of one file, in pieces."""
    if str(path) == PYTHON_DOCS:
        yield normalise(_python_docs())
        return
    held = ""  # a piece may end inside a CRLF, or between a letter and its accent
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in _decode(path, encoding, errors):
        text = normalise(held + newlines.decode(piece))
        text, held = text[:-HELD_BACK], text[-HELD_BACK:]
        yield text
    yield held + newlines.decode("", final=True)


def read_lines(path: Path, encoding: str, errors: str) -> Iterator[str]:
    unfinished = ""
    for piece in read_text(path, encoding, errors):
        *lines, unfinished = (unfinished + piece).split("\n")
        yield from lines
    yield from filter(None, [unfinished])


def _decode(path: Path, label: str, errors: str) -> Iterator[str]:
    try:
        encoding = find_encoding(label)
    except ValueError as error:
        raise GptError(f"--encoding {error}, not {label!r}.") from None
    if errors not in ("strict", "ignore"):
        raise GptError(f"--errors should be strict or ignore, not {errors!r}.")
    offset = 0

    def chunks(file: io.BufferedReader) -> Iterable[bytes]:
        nonlocal offset
        while chunk := file.read(CHUNK_BYTES):
            if not offset:
                _refuse_other_kinds(path, chunk[:4096], encoding.codec_info.name)
            offset += len(chunk)
            yield chunk

    with explain_file_errors(), path.open("rb") as file:
        try:
            yield from webencodings.iter_decode(chunks(file), encoding, errors)[0]
        except UnicodeDecodeError as error:
            offset += error.start - len(error.object)
            name = error.encoding if label == "utf-8" else label
            raise GptError(
                f"{path} is not {name}: byte 0x{error.object[error.start]:02X} at offset {offset} "
                f"does not fit{_line_at(path, offset, encoding)}\n"
                "If only that spot is damaged, and the file's other accents are right, pass "
                "--errors ignore to drop such bytes.\nIf the whole file is in another encoding, "
                "name it: --encoding cp1252 (Western European), --encoding gbk (Chinese)..."
            ) from None


def _line_at(path: Path, offset: int, encoding: webencodings.Encoding) -> str:
    """The number and the text of the line that holds a byte."""
    if not path.is_file():  # a pipe cannot be read again
        return "."
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(min(CHUNK_BYTES, offset - file.tell())), b"")
        pieces, found = webencodings.iter_decode(chunks, encoding, "replace")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        number, before = 1, ""
        for piece in itertools.chain(map(newlines.decode, pieces), [newlines.decode("", True)]):
            number += piece.count("\n")
            before = (before + piece)[-60:].rpartition("\n")[2]
        after = normalise(found.codec_info.decode(file.read(40), "replace")[0]).partition("\n")[0]
    return f", in line {number:,}:\n  {before}{after}"


def _refuse_other_kinds(path: Path, head: bytes, encoding: str) -> None:
    for signature, kind in NOT_TEXT.items():
        if head.startswith(signature):
            raise GptError(f"{path} is {kind}. Save its text as a plain UTF-8 file.")
    wide = encoding.startswith("utf-16") or head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if not wide and head.count(0) > max(2, len(head) // 20):
        order = "le" if head[1::2].count(0) > head[::2].count(0) else "be"
        raise GptError(
            f"{path} is full of NUL bytes: it is binary, or UTF-16 without a BOM. "
            f"For the latter, pass --encoding utf-16{order}."
        )


def _python_docs() -> str:
    from pydoc_data.topics import topics

    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))
