"""A checkpoint holds a model's weights, settings and vocabulary in one file.

A training run keeps two: the best, with the lowest validation loss, and the last, to resume from.
Each is a safetensors file, whose metadata holds a JSON header and a checksum. Files of an older
format are converted as they are read.
"""

import hashlib
import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config, Settings
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.errors import GptError
from gpt_cli.files import retry_on_windows, write_atomically
from gpt_cli.runs.legacy import migrations
from gpt_cli.runs.legacy.learned_table import LearnedTable

FORMAT = 3  # the version of the files that are written
NAMES = BEST, LAST = "best.safetensors", "last.safetensors"
STATE_PREFIX = "state/"
LONGEST_INDEX = 10**8  # safetensors' own limit
DAMAGED = "{} is truncated, damaged or not a gpt checkpoint."

Shapes = dict[str, list[int]]


class Progress(BaseModel, frozen=True):
    """Says how far a run has come, and holds the facts by which its losses are judged."""

    step: int = 0
    seconds: float = 0.0  # spent in training steps
    characters: int = 0  # how many have been trained on, not counting padding
    epochs: float = 0.0  # over the training split
    most_epochs: float = 8.0  # the most that automatic settings would choose for this text
    evaluated: bool = False  # whether the evaluation at this step is done
    val_loss: float | None = None  # of these weights, if they were evaluated on validation text
    train_characters: int = 0  # the size of the training split
    val_characters: int = 0  # how many are scored by each evaluation during the run
    # This is the validation loss of guessing by character frequencies alone.
    frequency_loss: float | None = None
    budget: tuple[float, int | None] | None = None  # the train.time and train.steps asked for

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def noise(self) -> float:
        """Returns by how much two validation losses can differ by luck, in nats."""
        return 1 / math.sqrt(max(self.val_characters, 1))

    def has_finished(self, steps: int) -> bool:
        return self.step >= steps and self.evaluated


class Provenance(BaseModel, frozen=True):
    """Says what shaped the weights, besides the settings and the text."""

    code: str = ""  # the source hash of the model's code
    training_code: str | None = None  # the source hash of the training code, from format 3 on
    base: str | None = None  # identifies the checkpoint that was fine-tuned
    changes: list[str] = []  # changes to settings or code while the run was under way


class Size(BaseModel, frozen=True):
    parameters: int
    table_parameters: int  # how many are in the n-gram table, which counts what follows a context
    matrix_parameters: int = 0  # how many are weights of linear layers

    @property
    def outside_table(self) -> int:
        return self.parameters - self.table_parameters

    def __str__(self) -> str:
        rest, table = self.outside_table, self.table_parameters
        with_table = f" and an n-gram table of {table:,} entries" if table else ""
        return f"{rest:,} parameters{with_table}"


class Header(BaseModel, frozen=True):
    """A header holds everything in a checkpoint apart from its tensors."""

    settings: Settings  # only those that are safe to share, so no paths
    vocabulary: str
    opening: str = ""  # the text that a sample continues when there is no prompt
    categories: dict[str, int] = {}  # the size of each (such as an author), in order of their ids
    # If true, the model read files such as CSV as plain text, and scores them that way too.
    raw_tables: bool = False
    hashes: dict[str, str]  # of the training text and of the validation text
    split: StoredSplit | None = None  # the held-out parts; None with data.val_path or in old files
    size: Size
    progress: Progress
    provenance: Provenance
    # This is the model's loss on some fixed ids. It reveals a change in the model's code.
    probe_loss: float | None = Field(default=None, alias="witness")
    learned_table: LearnedTable | None = None  # the shape of the n-gram table, before format 3

    def as_json(self) -> str:
        return self.model_dump_json(by_alias=True)  # An alias is a field's name in the file.

    @cached_property
    def config(self) -> Config:
        return validate(self.settings)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        vocabulary = Vocabulary(self.vocabulary)
        return Tokenizer(vocabulary, self.config.data.format, self.categories, self.opening)


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: dict[str, Tensor]
    state: dict[str, Tensor] = field(default_factory=dict)  # the optimiser's state, for resuming


def save(checkpoint: Checkpoint, path: Path) -> None:
    state = {STATE_PREFIX + name: tensor for name, tensor in checkpoint.state.items()}
    tensors, storages = {}, set[int]()
    for name, tensor in (checkpoint.weights | state).items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, such as tied weights.
        is_shared = tensor.untyped_storage().data_ptr() in storages
        tensors[name] = tensor.clone() if is_shared else tensor
        storages.add(tensor.untyped_storage().data_ptr())
    header = checkpoint.header.as_json()
    metadata = {"gpt_format": str(FORMAT), "header": header, "sha256": _checksum(header, tensors)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def locate(path: Path) -> Path:
    """Returns `path` if it is a file, or else that run's best checkpoint, or else its last."""
    for candidate in (path, path / BEST, path / LAST):
        if candidate.is_file():
            return candidate
    if not path.is_dir():
        raise GptError(f"There is no checkpoint or run folder {path}.")
    runs = ", ".join(sorted(str(found.parent) for found in path.glob(f"*/{BEST}"))[:5])
    raise GptError(f"{path} holds no checkpoint." + (f" Runs in it: {runs}" if runs else ""))


def load(path: Path) -> Checkpoint:
    """Reads a checkpoint, after verifying its checksum."""
    # The file is opened once and not memory-mapped, because training may replace it at any moment.
    with retry_on_windows(lambda: path.open("rb")) as file:
        metadata, shapes = _read_index(file, path)
        file.seek(0)
        try:
            tensors = safetensors.torch.load(file.read())
        except (safetensors.SafetensorError, KeyError) as error:
            raise GptError(DAMAGED.format(path)) from error
    if metadata.get("sha256") != _checksum(metadata["header"], tensors):
        raise GptError(f"{path} is damaged: its checksum does not match.")

    header, version = _parse_header(metadata, shapes, path), int(metadata["gpt_format"])
    state_names = [name for name in tensors if name.startswith(STATE_PREFIX)]
    state = {name.removeprefix(STATE_PREFIX): tensors.pop(name) for name in state_names}
    if version < FORMAT:
        tensors, state = migrations.migrate_tensors(version, header.config, tensors, state)
    return Checkpoint(header, tensors, state)


def read_header(path: Path) -> Header:
    """Reads only a checkpoint's header. This is quick, but does not verify the checksum."""
    with retry_on_windows(lambda: path.open("rb")) as file:
        metadata, shapes = _read_index(file, path)
    return _parse_header(metadata, shapes, path)


def _read_index(file: BinaryIO, path: Path) -> tuple[dict[str, Any], Shapes]:
    """Returns the metadata and the weights' shapes from a safetensors file's table of contents."""
    size = int.from_bytes(file.read(8), "little")  # The file starts with the size of that index.
    try:
        # An index that claims to be too long is not read, and so fails as empty JSON.
        index = json.loads(file.read(size) if size <= LONGEST_INDEX else b"")
        metadata = dict(index.pop("__metadata__", {}))
        names = [name for name in index if not name.startswith(STATE_PREFIX)]
        shapes = {name: list(index[name]["shape"]) for name in names}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise GptError(DAMAGED.format(path)) from error
    if (version := metadata.get("gpt_format")) is None:
        raise GptError(f"{path} is not a gpt checkpoint: another program wrote it.")
    if version not in [str(known) for known in range(1, FORMAT + 1)]:
        raise GptError(
            f"{path} has checkpoint format {version!r:.20}, newer than the format "
            f"{FORMAT} that this gpt reads. Upgrade gpt."
        )
    if not isinstance(metadata.get("header"), str):
        raise GptError(DAMAGED.format(path))
    return metadata, shapes


def _parse_header(metadata: dict[str, Any], shapes: Shapes, path: Path) -> Header:
    try:
        fields, version = json.loads(metadata["header"]), int(metadata["gpt_format"])
        if version < FORMAT:
            fields = migrations.migrate_header(version, fields, shapes)
        header = Header.model_validate(fields)
        header.config  # noqa: B018  (validates the settings)
    except (ValueError, KeyError, TypeError, GptError) as error:
        raise GptError(f"{path} has an invalid header. {error!s:.200}") from error
    return header


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode(errors="replace"))
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
