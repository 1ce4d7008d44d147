"""Checkpoints: one safetensors file with weights, settings and vocabulary, under a checksum.

docs/run-folder.md describes the format.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from gpt_cli.config.loading import PATH_KEYS, validate
from gpt_cli.config.schema import Config, Settings
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically
from gpt_cli.model.gpt import GPT

FORMAT = 1
NAMES = BEST, LAST = "best.safetensors", "last.safetensors"
STATE_PREFIX = "state/"


class Progress(BaseModel):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0  # spent in training steps
    epochs: float = 0.0  # passes over the training split
    val_loss: float | None = None  # of these weights, if they were evaluated
    val_characters: int = 0  # that evaluations during the run use
    bzip2_bits_per_char: float = 0.0  # on those characters
    budget: tuple[float, int | None] | None = None  # the train.time and train.steps asked for


class Header(BaseModel):
    settings: Settings
    vocabulary: str
    hashes: dict[str, str]  # of the text's splits
    progress: Progress


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    vocabulary: str
    hashes: dict[str, str]
    progress: Progress
    weights: dict[str, Tensor]
    state: dict[str, Tensor] = field(default_factory=dict)  # the optimiser's, for resuming

    def build_model(self) -> GPT:
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's generator
            model = GPT(self.config.model, len(self.vocabulary))
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            raise GptError("The checkpoint's weights do not fit its own settings.") from error
        return model


def save(checkpoint: Checkpoint, path: Path) -> None:
    settings = checkpoint.config.settings()
    # Nothing that locates the text: a checkpoint is for sharing. A URL may hold a token.
    settings |= {key: "" for key in PATH_KEYS if settings[key]} | {"data.url": None}
    header = Header(
        settings=settings,
        vocabulary=checkpoint.vocabulary,
        hashes=checkpoint.hashes,
        progress=checkpoint.progress,
    ).model_dump_json()
    tensors = checkpoint.weights | {STATE_PREFIX + k: v for k, v in checkpoint.state.items()}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"gpt_format": str(FORMAT), "header": header, "sha256": _checksum(header, tensors)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def locate(path: str | Path) -> Path:
    """A checkpoint file itself, or the best one of a run folder."""
    path = Path(path).expanduser()
    for candidate in (path, path / BEST, path / LAST):
        if candidate.is_file():
            return candidate
    if not path.is_dir():
        raise GptError(f"There is no checkpoint or run folder {path}.")
    runs = ", ".join(sorted(str(found.parent) for found in path.glob(f"*/{BEST}"))[:5])
    raise GptError(f"{path} holds no checkpoint." + (f" Runs in it: {runs}" if runs else ""))


def load(path: Path) -> Checkpoint:
    metadata, tensors = _read(path)
    try:
        header = Header.model_validate_json(metadata["header"])
        config = validate(header.settings)
    except (ValidationError, GptError) as error:
        raise GptError(f"{path} has an invalid header.") from error
    state = {
        name.removeprefix(STATE_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(STATE_PREFIX)
    }
    # Before a model is built from the header's sizes, the file must really hold that much.
    if config.model.parameters(len(header.vocabulary)) != sum(map(torch.numel, tensors.values())):
        raise GptError(f"{path} is damaged: its weights do not fit its settings.")
    return Checkpoint(config, header.vocabulary, header.hashes, header.progress, tensors, state)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("gpt_format")) is None:
                raise GptError(f"{path} is not a gpt checkpoint: another program wrote it.")
            if version != str(FORMAT):
                raise GptError(
                    f"{path} has checkpoint format {version!r:.20}, newer than the format "
                    f"{FORMAT} that this gpt reads. Upgrade gpt."
                )
            # Copies, because the mapped file may be replaced while the tensors are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise GptError(f"{path} is truncated, damaged or not a gpt checkpoint.") from error
    if metadata.get("sha256") != _checksum(metadata.get("header", ""), tensors):
        raise GptError(f"{path} is damaged: its checksum does not match.")
    return metadata, tensors


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
