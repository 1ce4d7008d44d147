"""Logs a run's curves, samples, embeddings and pictures of attention for TensorBoard."""

import os
import re
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary

from gpt_cli.config.schema import Config
from gpt_cli.reporting.symbols import visible
from gpt_cli.terminal import escape_controls

# TensorBoard's projector plots the characters' embeddings. It is very slow with more than this.
MAX_PROJECTED = 5000
PROJECTOR_CONFIG = """embeddings {{
  tensor_name: "characters"
  tensor_shape: [{rows}, {columns}]
  tensor_path: "embeddings.bytes"
  metadata_path: "characters.tsv"
}}
"""

CELL = 16  # the side in pixels of the square for one weight, or for one character's label
# Between them, the usual fonts of Linux, Windows and macOS cover most writing systems.
FONTS = (
    "DejaVuSans.ttf", "seguisym.ttf", "arial.ttf", "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc", "msyh.ttc", "malgun.ttf", "Nirmala.ttf",
)  # fmt: skip
MISSING_GLYPH = "\uffff"  # No font has this character, so it draws the font's placeholder box.

Pixels = NDArray[np.uint8]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class Dashboard:
    """Writes TensorBoard's event files.

    It does not use `SummaryWriter`, whose background thread would report a full disk only as a
    traceback.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        self.folder = folder
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._records = RecordWriter((folder / name).open("wb", buffering=0))
        self._write(0, file_version="brain.Event:2")
        # This event tells TensorBoard to drop what an earlier process logged from this step on.
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def close(self) -> None:
        self._records.close()

    def scalars(self, step: int, values: dict[str, float]) -> None:
        for tag, value in values.items():
            self._write(step, summary=summary.scalar(tag, value))

    def text(self, step: int, tag: str, text: str) -> None:
        # Indenting makes the text a Markdown code block, which no backtick inside can close.
        block = re.sub(r"(?m)^", "    ", escape_controls(text))
        self._write(step, summary=summary.text(tag, block))

    def attention(self, step: int, layers: list[Tensor], text: str) -> None:
        """Logs one image for each head, from each layer's weights [H, T, T] over `text`."""
        for layer, heads in enumerate(layers, 1):
            for head, weights in enumerate(heads.numpy(force=True), 1):
                tag = f"model attention/layer {layer} head {head}"
                image = attention_image(weights, text)
                self._write(step, summary=summary.image(tag, image, dataformats="HW"))

    def embeddings(self, characters: str, vectors: Tensor) -> None:
        vectors = vectors[:MAX_PROJECTED].detach().to("cpu", torch.float32)
        labels = [
            c if c.isprintable() and c != " " else repr(c) for c in characters[:MAX_PROJECTED]
        ]
        (self.folder / "embeddings.bytes").write_bytes(vectors.numpy().tobytes())
        (self.folder / "characters.tsv").write_text("\n".join(labels) + "\n", encoding="utf-8")
        index = PROJECTOR_CONFIG.format(rows=len(vectors), columns=vectors.size(1))
        (self.folder / "projector_config.pbtxt").write_text(index, encoding="utf-8")

    def hyperparameters(self, step: int, config: Config, losses: dict[str, float]) -> None:
        shareable = config.shareable_settings().items()
        settings = {key: value for key, value in shareable if value not in (None, "")}
        # TensorBoard does not accept lists as hyperparameters.
        settings |= {key: str(value) for key, value in settings.items() if isinstance(value, list)}
        for message in summary.hparams(settings, losses):
            self._write(step, summary=message)
        self.scalars(step, losses)

    def _write(self, step: int, **content: object) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())


def attention_image(weights: NDArray[np.float32], text: str) -> Pixels:
    """Draws attention weights [T, T] as a greyscale image, labelled with the text.

    Rows attend to columns, and within a row a brighter cell means a larger weight. The square root
    keeps small weights visible.
    """
    shades = (255 * np.sqrt(weights / weights.max(-1, keepdims=True))).astype(np.uint8)
    image = np.pad(shades.repeat(CELL, 0).repeat(CELL, 1), (CELL, 0), constant_values=255)
    labels = list(map(label_tile, text))
    image[:CELL, CELL:], image[CELL:, :CELL] = np.hstack(labels), np.vstack(labels)
    return image


@cache
def label_tile(character: str) -> Pixels:
    """Draws a character's tile, or the last digits of its code point if no font has it."""
    symbol = visible(character)
    if len(symbol) <= 2:  # A longer symbol is an escape sequence, which does not fit in a tile.
        for name in (*FONTS, None):
            font = _load_font(name)
            if font and not np.array_equal(_tile(symbol[-1], font), _tile(MISSING_GLYPH, font)):
                return _tile(symbol, font)
    digits = f"{ord(character):04X}"
    return _tile(f"{digits[-4:-2]}\n{digits[-2:]}", ImageFont.load_default(CELL // 2))


def _tile(text: str, font: Font) -> Pixels:
    tile = Image.new("L", (CELL, CELL), 255)
    ImageDraw.Draw(tile).text((CELL / 2, CELL / 2), text, 0, font, anchor="mm", spacing=0)
    return np.asarray(tile)


@cache
def _load_font(name: str | None) -> Font | None:
    """Returns a font, or None if it is not installed. Without a name, returns Pillow's own."""
    try:
        return ImageFont.truetype(name, CELL - 3) if name else ImageFont.load_default(CELL - 3)
    except OSError:
        return None
