"""Finds the text encoding that the user names in `data.encoding`, such as utf-8 or cp1252."""

import codecs
import locale
import os
from typing import Any

import webencodings

# On Windows, these names mean the region's default encoding (its code page), which varies.
REGIONAL_CODE_PAGES = ("ansi", "mbcs", "dbcs")
# Each of these encodings is replaced by the one that browsers use for it, which reads more files.
SUPERSETS = {"gbk": "gb18030", "utf-16": "utf-16le"}


# Python leaves five bytes of cp1252 undefined. Windows, browsers and Latin-1 read them as control
# characters, and so does this decoder.
_CP1252_CHARACTERS = "".join(
    bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)
)


class _Cp1252Decoder(codecs.IncrementalDecoder):
    def decode(self, input: Any, final: bool = False) -> str:
        return codecs.charmap_decode(input, "strict", _CP1252_CHARACTERS)[0]


_CP1252 = codecs.CodecInfo(
    codecs.getencoder("cp1252"),
    codecs.getdecoder("cp1252"),
    incrementaldecoder=_Cp1252Decoder,
    name="cp1252",
)


def find_encoding(label: str) -> webencodings.Encoding:
    """Finds an encoding by its name on the web (latin1, sjis) or in Python (latin-1, cp437)."""
    try:
        found = webencodings.lookup(label)
        if found is None:
            "".encode(label)  # This raises for codecs that are not for text, such as hex and zip.
            found = webencodings.Encoding(label, codecs.lookup(label))
    except (LookupError, ValueError):
        raise ValueError("should be an encoding such as utf-8, cp1252, gbk or utf-16le") from None
    if found.codec_info.name == "cp1252":
        return webencodings.Encoding(found.name, _CP1252)
    return webencodings.lookup(SUPERSETS.get(found.codec_info.name, "")) or found


def portable_name(label: str) -> str:
    """Returns a name for the encoding that means the same on any machine that a run may move to."""
    if os.name == "nt" and label.lower() in (*REGIONAL_CODE_PAGES, "oem"):
        if label.lower() == "oem":
            raise ValueError("should name its code page, such as cp437 or cp850")
        label = locale.getencoding()
    find_encoding(label)
    return label
