"""What simpler methods need for the same characters, to set beside the model's loss."""

import bz2
import math

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.vocabulary import Vocabulary

PPMD_ORDERS = (4, 8, 16)  # the best counts
PPMD_PRIMING = 16_000_000  # the most bytes of training text that it reads: the last ones
PPMD_MEMORY = 512 * 2**20
PPMD_SPEED = 3e6  # bytes a second, for all orders together
PPMD_SHARE = 0.03  # of a run's time. Where it would take more, it is left to `gpt eval`.


def ppmd_bits_per_char(windows: Windows, corpus: Corpus) -> float:
    """A strong compressor that has read the training split, and goes on learning as it scores."""
    import pyppmd

    primer, text = _primer(corpus), "".join(windows.texts(corpus.vocabulary)).encode()
    sizes = []
    for order in PPMD_ORDERS:
        encoder = pyppmd.Ppmd8Encoder(order, PPMD_MEMORY)
        encoder.encode(primer)
        # The few bytes that it holds back at the end make up for those of the primer.
        sizes.append(len(encoder.encode(text)))
        encoder.flush()
    return 8 * min(sizes) / windows.characters


def ppmd_seconds(corpus: Corpus, within: float) -> float | None:
    """Roughly what the baseline takes, or None if a run of that many seconds cannot spare it."""
    opening = corpus.vocabulary.decode(corpus.train.ids[:10_000])
    size = len(corpus.train.ids) * len(opening.encode()) / len(opening)
    seconds = min(size, PPMD_PRIMING) / PPMD_SPEED
    return seconds if seconds <= PPMD_SHARE * within else None


def bzip2_bits_per_char(windows: Windows, vocabulary: Vocabulary) -> float:
    """A standard compressor that starts from nothing."""
    compressor = bz2.BZ2Compressor()
    size = sum(len(compressor.compress(text.encode())) for text in windows.texts(vocabulary))
    return 8 * (size + len(compressor.flush())) / windows.characters


def frequency_loss(windows: Windows, corpus: Corpus) -> float:
    """The loss of guessing every character by its frequency in the training split."""
    counts = corpus.frequencies + 0.5
    targets = corpus.vocabulary.look_up("".join(windows.texts(corpus.vocabulary)))
    return math.log(counts.sum()) - float(np.log(counts)[targets].mean())


def _primer(corpus: Corpus) -> bytes:
    return corpus.vocabulary.decode(corpus.train.ids[-PPMD_PRIMING:]).encode()[-PPMD_PRIMING:]
