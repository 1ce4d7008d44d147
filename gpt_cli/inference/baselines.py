"""A baseline shows how well a compressor or plain counts predict the text that a model scored."""

import bz2
import math

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.vocabulary import Vocabulary

PPMD_ORDERS = (4, 8, 16)  # Each of these context lengths is tried, and the best result is reported.
# PPMd first reads at most this many bytes from the end of the training text.
PPMD_PRIMER_BYTES = 16_000_000
PPMD_MEMORY = 512 * 2**20
PPMD_SPEED = 3e6  # bytes a second, for all orders together
# The baseline may take this share of a run's time. If it needs more, it is left to `gpt eval`.
PPMD_SHARE = 0.03


def ppmd_bits_per_char(windows: Windows, corpus: Corpus) -> float:
    """Returns the bits per character that PPMd, a strong compressor, needs for the windows.

    The compressor reads the training split first, and keeps adapting while it scores.
    """
    import pyppmd

    end_of_training_text = corpus.vocabulary.decode(corpus.train.ids[-PPMD_PRIMER_BYTES:])
    primer = end_of_training_text.encode()[-PPMD_PRIMER_BYTES:]
    text = "".join(windows.texts(corpus.vocabulary)).encode()
    sizes = []
    for order in PPMD_ORDERS:
        encoder = pyppmd.Ppmd8Encoder(order, PPMD_MEMORY)
        encoder.encode(primer)
        # The encoder buffers its last few bytes, which go uncounted. The bytes that were still
        # buffered from the primer are counted instead, so the two errors roughly cancel.
        sizes.append(len(encoder.encode(text)))
        encoder.flush()
    return 8 * min(sizes) / windows.characters


def ppmd_seconds(corpus: Corpus, within: float) -> float | None:
    """Estimates how many seconds the PPMd baseline takes.

    Returns None if that is too large a share of a run that lasts `within` seconds.
    """
    opening = corpus.vocabulary.decode(corpus.train.ids[:10_000])
    bytes_per_character = len(opening.encode()) / len(opening)
    train_bytes = len(corpus.train.ids) * bytes_per_character
    seconds = min(train_bytes, PPMD_PRIMER_BYTES) / PPMD_SPEED
    return seconds if seconds <= PPMD_SHARE * within else None


def bzip2_bits_per_char(windows: Windows, vocabulary: Vocabulary) -> float:
    """Returns the bits per character that bzip2 needs, without having seen the training text."""
    compressor = bz2.BZ2Compressor()
    size = sum(len(compressor.compress(text.encode())) for text in windows.texts(vocabulary))
    return 8 * (size + len(compressor.flush())) / windows.characters


def frequency_loss(windows: Windows, corpus: Corpus) -> float:
    """Returns the loss of predicting every character by its frequency in the training split."""
    counts = corpus.frequencies + 0.5  # A count of 0 would give an infinite loss.
    targets = corpus.vocabulary.look_up("".join(windows.texts(corpus.vocabulary)))
    return math.log(counts.sum()) - float(np.log(counts)[targets].mean())
