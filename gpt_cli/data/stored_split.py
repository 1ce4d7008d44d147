"""Which parts of a text are held out for validation, in the compact form that checkpoints store."""

import base64
import zlib

import numpy as np
from pydantic import BaseModel

from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Mask
from gpt_cli.errors import GptError


class StoredSplit(BaseModel):
    """The positions of the held-out parts of a text, without any of the text itself.

    Applying it to the wrong text raises no error. The caller finds out by comparing hashes.
    """

    held_out: str  # compressed with zlib, in base64
    repeated: int = 0  # training characters that are copies of earlier training text

    @classmethod
    def of(cls, held_out: Ranges | Mask, repeated: int = 0) -> "StoredSplit":
        """Packs a bit for each item of a list, or ranges: 10-13 and 20-25 become 10, 3, 7, 5."""
        if isinstance(held_out, Ranges):
            edges = np.column_stack([held_out.starts, held_out.ends]).ravel()
            raw = np.diff(edges, prepend=0).astype("<i8").tobytes()
        else:
            raw = np.packbits(held_out).tobytes()
        return cls(held_out=base64.b64encode(zlib.compress(raw)).decode(), repeated=repeated)

    def ranges(self, text_size: int) -> Ranges:
        """Returns the held-out characters of running text."""
        edges = self._numbers("<i8").cumsum()
        return Ranges.merged(edges[:-1:2], edges[1::2], text_size)

    def mask(self, item_count: int) -> Mask:
        """Returns whether each item of a list is held out."""
        return np.unpackbits(self._numbers("u1"), count=item_count).view(bool)

    def _numbers(self, dtype: str) -> np.ndarray:
        try:
            return np.frombuffer(zlib.decompress(base64.b64decode(self.held_out)), dtype)
        except (ValueError, zlib.error) as error:
            raise GptError("The stored validation split is damaged.") from error
