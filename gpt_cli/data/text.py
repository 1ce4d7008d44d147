"""Reading files as normalised text, a piece at a time, so that size costs no extra memory."""

import codecs
import io
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import webencodings

from gpt_cli.config.loading import METRICS
from gpt_cli.config.schema import BUILTIN
from gpt_cli.config.values import find_encoding
from gpt_cli.errors import GptError

MAX_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20
HELD_BACK = 32  # Unicode's bound on the marks that follow one letter, and so on what NFC can move
PYTHON_DOCS = f"{BUILTIN}python-docs"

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


def find_files(paths: str | Sequence[str]) -> list[Path]:
    """The files that a path or a list of paths names, sorted."""
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str) else paths):
        if path.is_dir():
            files += (found := list(_walk(path)))
            if not found:
                hint = " To continue that run, train on its config.yaml with --resume."
                raise GptError(f"{path} holds no text." + hint * (path / METRICS).exists())
        elif path.exists() or str(path) == PYTHON_DOCS:
            files.append(path)
        elif str(path).startswith(BUILTIN):
            raise GptError(f"There is no {path}. The embedded corpus is {PYTHON_DOCS}.")
        else:
            raise GptError(f"There is no file or folder {path}.")
    if (size := sum(file.stat().st_size for file in files if file.exists())) > MAX_BYTES:
        raise GptError(
            f"The text is {size / 2**30:.1f} GB and the limit is {MAX_BYTES // 2**30} GB. "
            "Use a part of it."
        )
    return sorted(files)


def read_text(path: Path, encoding: str) -> Iterator[str]:
    """The normalised text of one file, in pieces."""
    if str(path) == PYTHON_DOCS:
        yield normalise(_python_docs())
        return
    held = ""  # a piece may end inside a CRLF, or between a letter and its accent
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in _decode(path, encoding):
        text = normalise(held + newlines.decode(piece))
        text, held = text[:-HELD_BACK], text[-HELD_BACK:]
        yield text
    yield held + newlines.decode("", final=True)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    for file in find_files(str(path)):
        unfinished = ""
        for piece in read_text(file, encoding):
            *lines, unfinished = (unfinished + piece).split("\n")
            yield from lines
        yield from filter(None, [unfinished])


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if METRICS not in names:  # a run's own folder is not part of its text
            yield from (Path(parent, name) for name in names if not name.startswith("."))


def _decode(path: Path, label: str) -> Iterator[str]:
    try:
        encoding = find_encoding(label)
    except ValueError as error:
        raise GptError(f"--encoding {error}, not {label!r}.") from None
    offset = 0

    def chunks(file: io.BufferedReader) -> Iterable[bytes]:
        nonlocal offset
        while chunk := file.read(CHUNK_BYTES):
            if not offset:
                _refuse_other_kinds(path, chunk[:4096], encoding.codec_info.name)
            offset += len(chunk)
            yield chunk

    with path.open("rb") as file:
        try:
            yield from webencodings.iter_decode(chunks(file), encoding, errors="strict")[0]
        except UnicodeDecodeError as error:
            raise GptError(
                f"{path} is not {error.encoding if label == 'utf-8' else label}: byte "
                f"0x{error.object[error.start]:02X} at offset "
                f"{offset - len(error.object) + error.start} does not fit. Name its encoding, "
                "such as --encoding cp1252 (Western European) or --encoding gbk (Chinese)."
            ) from None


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
