"""The TensorBoard logs of a run."""

import os
import re
import time
from pathlib import Path

import torch
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary

from gpt_cli.config.schema import Config
from gpt_cli.reporting.attention_image import attention_image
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


class Dashboard:
    """A writer of TensorBoard event files.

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
