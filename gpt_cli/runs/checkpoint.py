"""Checkpoints: a model's weights, settings and vocabulary in one file.

A training run keeps two: the best, with the lowest validation loss, and the last, to resume from.
"Format 3" is the current version of the file. Older versions are converted as they are read.
"""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field
from torch import Tensor

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config, Settings
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.errors import GptError
from gpt_cli.runs import tensor_file
from gpt_cli.runs.legacy import migrations
from gpt_cli.runs.legacy.learned_table import LearnedTable

NAMES = BEST, LAST = "best.safetensors", "last.safetensors"
STATE_PREFIX = "state/"


class Progress(BaseModel, frozen=True):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0  # spent in training steps
    characters: int = 0  # how many have been trained on, not counting padding
    epochs: float = 0.0  # over the training split
    most_epochs: float = 8.0  # the most that automatic settings would choose for this text
    evaluated: bool = False  # whether the evaluation at this step is done
    val_loss: float | None = None  # of these weights, if they were evaluated on validation text
    train_characters: int = 0  # the size of the training split
    val_characters: int = 0  # how many are scored by each evaluation during the run
    # The validation loss of guessing by character frequencies alone.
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
    """What shaped the weights, besides the settings and the text."""

    code: str = ""  # a hash of the model's source code
    training_code: str | None = None  # a hash of the training source code, from format 3 on
    base: str | None = None  # identifies the checkpoint that was fine-tuned
    changes: list[str] = []  # changes to settings or code while the run was under way


class Size(BaseModel, frozen=True):
    parameters: int
    table_parameters: int  # how many are in the n-gram table, which counts what follows a context
    matrix_parameters: int = 0  # how many are weights of linear layers

    @property
    def outside_table(self) -> int:
        return self.parameters - self.table_parameters

    @property
    def is_small(self) -> bool:
        """Returns whether decoding one position is too little work to be worth parallelising."""
        return self.outside_table < 2_000_000

    def __str__(self) -> str:
        rest, table = self.outside_table, self.table_parameters
        with_table = f" and an n-gram table of {table:,} entries" if table else ""
        return f"{rest:,} parameters{with_table}"


class Header(BaseModel, frozen=True):
    """Everything in a checkpoint apart from its tensors."""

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
    tensor_file.write(path, checkpoint.header.as_json(), checkpoint.weights | state)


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
    version, text, tensors = tensor_file.read(path)
    header = _header(path, version, text, {name: list(t.shape) for name, t in tensors.items()})
    state = {
        name.removeprefix(STATE_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(STATE_PREFIX)
    }
    if version < tensor_file.FORMAT:
        tensors, state = migrations.migrate_tensors(version, header.config, tensors, state)
    return Checkpoint(header, tensors, state)


def read_header(path: Path) -> Header:
    """Reads only a checkpoint's header. This is quick, but does not verify the checksum."""
    return _header(path, *tensor_file.peek(path))


def _header(path: Path, version: int, text: str, shapes: dict[str, list[int]]) -> Header:
    try:
        fields = json.loads(text)
        if version < tensor_file.FORMAT:
            weights = {k: shape for k, shape in shapes.items() if not k.startswith(STATE_PREFIX)}
            fields = migrations.migrate_header(version, fields, weights)
        header = Header.model_validate(fields)
        header.config  # noqa: B018  (validates the settings)
    except (ValueError, KeyError, TypeError, GptError) as error:
        raise GptError(f"{path} has an invalid header. {error!s:.200}") from error
    return header
