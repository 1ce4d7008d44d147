"""Resumes a run from its last checkpoint, with any settings that the user has changed since.

A checkpoint's header holds its settings and progress. The run's metadata, in run.json,
remembers what the config files said, so that edits to them can be found.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpt_cli.config.choices import (
    BATCH_SHAPE_KEYS,
    Choices,
    check_same,
    differences,
    model_shape,
    without_unset,
)
from gpt_cli.config.loading import is_config
from gpt_cli.config.schema import INCIDENTAL, Config, Settings
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, read_whole_text
from gpt_cli.errors import GptError, option
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.request import Request
from gpt_cli.planning.run_folder import run_of_config
from gpt_cli.planning.starting_point import StartingPoint, TrainingText
from gpt_cli.reporting.verdict import reason_to_refuse_more
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import BEST, LAST, Checkpoint, Header
from gpt_cli.runs.legacy.migrations import migrate_config, reusable_settings
from gpt_cli.runs.metadata import (
    PRIVATE_KEYS,
    RunMetadata,
    TextMetadata,
    read_metadata,
    read_own_config,
)
from gpt_cli.runs.text import what_changed
from gpt_cli.terminal import notify, show_path

SPLIT_KEYS = {"format", "split", "val_fraction"}  # the data settings that decide the split
LENGTH_KEYS = {"train.time", "train.steps"}


class Budget(NamedTuple):
    """A time budget covers the whole run, including the part that is already done."""

    seconds: float
    most_steps: int | None


@dataclass(frozen=True)
class Resumed(StartingPoint):
    last: Checkpoint
    is_timed: bool  # whether this command asks for a time budget

    def read_text(self) -> TrainingText:
        """Reads the text again, and refuses it if it or its split has changed."""
        header, data = self.last.header, self.choices.config.data
        files = self.text_files()
        text = read_whole_text(files, data, header.tokenizer)
        split, warnings = header.split, list[str]()
        is_split_alike = all(getattr(data, k) == getattr(header.config.data, k) for k in SPLIT_KEYS)
        if split is None or not is_split_alike:
            split, warnings = self.choose_split(text)
        corpus = text.divide(split)

        if corpus.hashes != header.hashes:
            side = "validation" if corpus.hashes["train"] == header.hashes["train"] else "training"
            raise GptError(
                f"Cannot resume with other data: the {side} text is not the one that the run "
                f"began with.\n{what_changed(self.metadata.text, corpus)}\nRestore the original, "
                f"or fine-tune this model on the new text with {option('train.init_from')}."
            )
        metadata = TextMetadata.of(corpus, data, files.logs)
        return TrainingText(corpus, self.choices, metadata, text.notices() + warnings)

    def load_weights(self, model: GPT, text: TrainingText) -> None:
        model.load_state_dict(weights.restore(self.last).state_dict())

    def best_loss(self, validation: Windows) -> float:
        loss = None
        try:
            if (self.folder / BEST).exists():
                loss = checkpoint.load(self.folder / BEST).header.progress.val_loss
        except GptError as error:
            notify(f"{error} The next evaluation will replace it.")
        return math.inf if loss is None else loss

    def changes(self, config: Config) -> list[str]:
        before, step = self.last.header.config, self.progress.step
        if step == 0:
            return []
        old = before.shareable_settings()
        changed = differences(old, config.shareable_settings())
        # Until the cool-down, the learning rate does not depend on the number of steps.
        if not before.optim.is_cooling(step, min(before.train.steps, config.train.steps)):
            changed.pop("train.steps", None)
        settings = [key for key in changed if key not in INCIDENTAL]
        changes = [f"{key} from {old[key]} to {changed[key]}" for key in settings]
        changes += self.changes_of_model()
        if self.provenance.training_code not in (None, weights.training_source_hash()):
            changes.append("the training code")
        return changes

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        changes = self.changes(config)
        changing = f", changing {', '.join(changes)}" if changes else ""
        return [f"Resuming from step {self.progress.step:,}{changing}."]

    def changes_of_model(self) -> list[str]:
        return ["the model's code"] if weights.has_other_code(self.last.header) else []


def resume(request: Request, folder: Path) -> Resumed:
    """Returns the starting point of the run in this folder.

    Flags take precedence over edits to a config file, and those over the saved settings.
    """
    last, metadata = checkpoint.load(folder / LAST), read_metadata(folder)
    header = last.header
    changes = _edits_to_own_config(folder, metadata)
    if is_config(request.source) and run_of_config(request) != folder:
        file = migrate_config(request.source, request.file)
        changes |= _edits_to_source(request.source, file, metadata)
        metadata = metadata.model_copy(
            update={"source": str(request.source), "source_settings": file}
        )
    changes |= request.flags

    choices, budget = _apply_changes(request, folder, header, metadata, changes)
    if request.more and (reason := reason_to_refuse_more(folder)):
        raise GptError(reason)
    progress = header.progress
    # The old budget still describes the run, unless another one or a number of steps replaces it.
    if budget or choices.values.get("train.steps") != header.config.train.steps:
        progress = progress.changed(budget=budget)
    return Resumed(
        request, folder, choices, metadata, progress, header.provenance, last,
        is_timed=budget is not None, optimizer_state=last.state,
    )  # fmt: skip


def _apply_changes(
    request: Request, folder: Path, header: Header, metadata: RunMetadata, changes: Settings
) -> tuple[Choices, Budget | None]:
    """Returns the saved settings with the user's changes, and any time budget that is asked for."""
    # Checkpoints hold no paths. Only a run that has lost its config.yaml needs the request's.
    paths = metadata.written if metadata.written.get("data.path") else request.file | request.flags
    saved = reusable_settings(header) | {key: paths.get(key) for key in PRIVATE_KEYS}
    saved = without_unset(saved | {"train.time": None})
    if request.more:
        saved["optim.rewarm_at"] = header.progress.step

    fixed = model_shape(saved) | {key: saved[key] for key in ("model.category", "optim.name")}
    check_same(changes, fixed, f"Cannot resume {show_path(folder)} with other settings")
    if changes.pop("train.init_from", None) and header.provenance.base is None:
        raise GptError(
            f"{show_path(folder)} was not fine-tuned, and {option('train.init_from')} needs a "
            "new folder."
        )
    # These are not chosen again when other settings change.
    kept = {*fixed, *BATCH_SHAPE_KEYS, "data.path"}
    choices = Choices(saved, frozenset(metadata.given))
    budget = _asked_budget(request, changes, header)
    if budget is None:
        return choices.changed(changes, kept), None

    choices = choices.changed({k: v for k, v in changes.items() if k not in LENGTH_KEYS}, kept)
    progress, steps = header.progress, header.config.train.steps
    if budget == progress.budget and not request.more:  # The run goes on as it was planned.
        if progress.step == steps or header.config.optim.is_cooling(progress.step, steps):
            return choices, budget  # Its length is settled.
        kept = set(header.config.settings()) - {"train.steps"}  # Only its length is chosen again.
    if budget.seconds <= progress.seconds:
        raise GptError(
            f"{show_path(folder)} has trained for {progress.seconds:.0f} s already, and "
            f"{option('train.time')} is the budget of the whole run. Raise it, or leave it out to "
            "finish as planned."
        )
    length = {"train.time": budget.seconds, "train.steps": budget.most_steps}
    return choices.changed(length, kept), budget


def _edits_to_own_config(folder: Path, metadata: RunMetadata) -> Settings:
    """Returns the values that the user has edited in the run folder's own config.yaml."""
    current = read_own_config(folder)
    return {
        key: new for key, new in differences(metadata.written, current).items() if key in current
    }


def _edits_to_source(source: Path, file: Settings, metadata: RunMetadata) -> Settings:
    """Returns how the config that the command names differs from the one that was last named."""
    edits = differences(metadata.source_settings, file)
    if edits.keys() & LENGTH_KEYS:  # If a file has both time and steps, neither replaces the other.
        edits |= without_unset({key: file.get(key) for key in LENGTH_KEYS})
    same_file = Path(metadata.source).name == source.name
    # A key that a different file omits does not count as an edit.
    return edits if same_file else without_unset(edits)


def _asked_budget(request: Request, changes: Settings, header: Header) -> Budget | None:
    """Returns the budget of the whole run, or None if this command does not ask for one."""
    if request.more:
        return Budget(header.progress.seconds + request.more, None)
    old_seconds, old_most_steps = header.progress.budget or (None, None)
    if changes.get("train.time") not in (None, old_seconds):
        return Budget(changes["train.time"], changes.get("train.steps"))
    # The old budget applies only if the command names it again, and sets no steps in its place.
    has_only_steps = "train.steps" in changes and changes.get("train.time") is None
    if old_seconds is None or has_only_steps or request.asked("train.time") is None:
        return None
    return Budget(old_seconds, changes.get("train.steps", old_most_steps))
