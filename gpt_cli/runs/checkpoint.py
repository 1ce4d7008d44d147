"""Checkpoints: weights, settings and vocabulary in one file."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel
from torch import Tensor

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import Config, Settings
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.errors import GptError
from gpt_cli.runs import tensor_file
from gpt_cli.runs.legacy import format_1, format_2
from gpt_cli.runs.legacy.learned_table import LearnedTable

NAMES = BEST, LAST = "best.safetensors", "last.safetensors"
STATE_PREFIX = "state/"


class Progress(BaseModel):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0  # spent in training steps
    epochs: float = 0.0  # passes over the training split
    most_epochs: float = 8.0  # that the recipe would ever choose for this text
    val_loss: float | None = None  # of these weights, if they were evaluated
    train_characters: int = 0
    val_characters: int = 0  # that evaluations during the run use
    frequency_loss: float | None = None  # on those, of guessing by character frequencies alone
    budget: tuple[float, int | None] | None = None  # the train.time and train.steps asked for

    def has_finished(self, steps: int) -> bool:
        return self.step >= steps and self.val_loss is not None


class Provenance(BaseModel):
    """What shaped the weights, besides the settings and the text."""

    code: str  # a fingerprint of the model's source
    training_code: str | None = None  # and of the source that trained it, from format 3
    base: str | None = None  # identifies the checkpoint that was fine-tuned
    changes: list[str] = []  # made while the run was under way


class Size(BaseModel):
    parameters: int
    table_parameters: int  # those of them that are entries of the n-gram table

    @property
    def outside_table(self) -> int:
        return self.parameters - self.table_parameters

    @property
    def is_small(self) -> bool:
        """So that a pass over one position is too little work to share out."""
        return self.outside_table < 2_000_000

    def __str__(self) -> str:
        rest, table = self.outside_table, self.table_parameters
        return f"{rest:,} parameters" + (f" and an n-gram table of {table:,}" if table else "")


class Header(BaseModel):
    settings: Settings  # the shareable ones
    vocabulary: str
    opening: str = ""  # what an unprompted sample is taken to follow
    categories: dict[str, int] = {}  # see data/categories.py
    raw_tables: bool = False  # whether it learnt tables as plain text, and so scores them so
    hashes: dict[str, str]  # of the text's splits
    split: StoredSplit | None = None  # None with data.val_path, and before format 3
    size: Size
    progress: Progress
    provenance: Provenance
    witness: float | None = None  # the weights' loss on fixed ids, which other code would change
    learned_table: LearnedTable | None = None  # of a modern model from before format 3

    @cached_property
    def config(self) -> Config:
        return validate(self.settings)


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: dict[str, Tensor]
    state: dict[str, Tensor] = field(default_factory=dict)  # the optimiser's, for resuming


def save(checkpoint: Checkpoint, path: Path) -> None:
    state = {STATE_PREFIX + name: tensor for name, tensor in checkpoint.state.items()}
    tensor_file.write(path, checkpoint.header.model_dump_json(), checkpoint.weights | state)


def locate(path: Path) -> Path:
    """A checkpoint file itself, or the best one of a run folder."""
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
    if version == 1:
        step = header.progress.step
        tensors, state = format_1.migrate_tensors(header.config, step, tensors, state)
    if version <= 2:
        tensors = format_2.migrate_weights(tensors)
    return Checkpoint(header, tensors, state)


def read_header(path: Path) -> Header:
    """Quick, but not checked against the checksum."""
    return _header(path, *tensor_file.peek(path))


def _header(path: Path, version: int, text: str, shapes: dict[str, list[int]]) -> Header:
    try:
        fields = json.loads(text)
        if version == 1:
            weights = {k: shape for k, shape in shapes.items() if not k.startswith(STATE_PREFIX)}
            fields = format_1.migrate_header(fields, weights)
        if version <= 2:
            fields = format_2.migrate_header(fields)
        header = Header.model_validate(fields)
        header.config  # noqa: B018  (validates the settings)
    except (ValueError, KeyError, TypeError, GptError) as error:
        raise GptError(f"{path} has an invalid header. {error!s:.200}") from error
    return header
