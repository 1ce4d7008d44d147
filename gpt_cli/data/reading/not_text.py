"""Recognises files that are not plain text, such as images, by their suffix or first bytes."""

import codecs

from gpt_cli.data.reading.file import File
from gpt_cli.errors import GptError, option

HEAD_BYTES = 4096  # A file is judged by this many of its first bytes.
# A BOM (byte order mark) is a few bytes at the start of a file that name its encoding.
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
UTF32_BOMS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
SAVE_AS_TEXT = "Save its text as a plain UTF-8 file."

# Documents hold the user's writing, so they cause an error instead of being skipped.
DOCUMENTS = {".doc", ".docx", ".epub", ".odt", ".pages"}
SPREADSHEETS = {".numbers", ".ods", ".parquet", ".xls", ".xlsx"}
OTHER_ARCHIVES = {".7z", ".rar", ".tar", ".tgz", ".zst"}
OTHER_BINARY = """
    .avif .bmp .gif .heic .ico .jpeg .jpg .png .psd .svg .tif .tiff .webp .pdf
    .aac .aiff .flac .m4a .mid .midi .mp3 .ogg .opus .wav .wma .avi .mkv .mov .mp4 .webm
    .eot .otf .ttf .woff .woff2
    .a .class .dll .dylib .exe .jar .mo .o .pyc .pyd .pyo .so .wasm .whl
    .bin .db .npy .npz .onnx .pickle .pkl .pt .safetensors .sqlite .zip
"""
SKIPPED_SUFFIXES = {*OTHER_BINARY.split(), *SPREADSHEETS, *OTHER_ARCHIVES}
SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
TEXT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl"}

# A file that starts with these bytes is of this kind. The words go into an error message.
SIGNATURES = {
    b"%PDF-": f"a PDF. {SAVE_AS_TEXT}",
    b"PK\x03\x04": "a zip archive. To have it unpacked, give it a name that ends in .zip.",
    b"\x1f\x8b": "a gzip archive. To have it unpacked, give it a name that ends in .gz.",
    b"\xfd7zXZ\0": "an xz archive. To have it unpacked, give it a name that ends in .xz.",
    b"\xd0\xcf\x11\xe0": f"an Office document. {SAVE_AS_TEXT}",
    b"PAR1\x15": "a Parquet file. To have it read, give it a name that ends in .parquet.",
    b"\x89PNG": "an image, not a text.",
    b"\xff\xd8\xff": "an image, not a text.",
}


def is_not_text(file: File) -> bool:
    """Returns whether a file in a folder should be skipped because it is not text.

    A file that holds text in an unreadable form, such as a Word document, is not skipped.
    """
    if file.suffix in SKIPPED_SUFFIXES or file.path.name.lower() in SYSTEM_FILES:
        return True
    if file.suffix in TEXT_SUFFIXES or file.suffix in DOCUMENTS:
        return False
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
    # UTF-16 is full of zero bytes too, but never has a whole 16-bit character that is zero.
    byte_pairs = memoryview(head[: len(head) // 2 * 2]).cast("H")
    is_binary = 0 in byte_pairs and not head.startswith(UTF32_BOMS)
    return is_binary or head.startswith(tuple(SIGNATURES))


def refuse_if_not_text(file: File, head: bytes, encoding: str) -> None:
    """Raises an error if a file's suffix or first bytes show that it cannot be read as text."""
    if file.suffix in DOCUMENTS:
        raise GptError(f"{file} is a {file.suffix} document. {SAVE_AS_TEXT}")
    if file.suffix in SPREADSHEETS:
        raise GptError(f"{file} is a {file.suffix} file. Save it as a CSV file, in UTF-8.")
    if file.suffix in OTHER_ARCHIVES:
        raise GptError(f"{file} is a {file.suffix} archive. Unpack it, and name the folder.")
    for signature, kind in SIGNATURES.items():
        if head.startswith(signature):
            raise GptError(f"{file} is {kind}")
    if head.startswith(UTF32_BOMS):
        raise GptError(f"{file} is UTF-32. {SAVE_AS_TEXT}")
    is_utf16 = encoding.startswith("utf-16") or head.startswith(UTF16_BOMS)
    if not is_utf16 and head.count(0) > max(2, len(head) // 20):
        order = "le" if head[1::2].count(0) > head[::2].count(0) else "be"
        raise GptError(
            f"{file} is full of NUL bytes: it is binary, or UTF-16 without a BOM. For the latter, "
            f"pass {option('data.encoding')} utf-16{order}."
        )
