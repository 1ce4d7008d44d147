"""Resuming a run from its last checkpoint, with any settings that the user has changed since.

A checkpoint's header holds its settings and progress. The record is the folder's run.json, which
remembers what the config files said, so that edits to them can be found.
"""

import math
from dataclasses import dataclass
from pathlib import Path

from gpt_cli.config.choices import (
    BATCH_SHAPE_KEYS,
    Choices,
    check_same,
    differences,
    model_shape,
    present,
)
from gpt_cli.config.loading import is_config
from gpt_cli.config.schema import INCIDENTAL, Config, Settings
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.errors import GptError, option
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.fine_tune import copy_weights
from gpt_cli.planning.request import Request
from gpt_cli.planning.run_folder import run_of_config
from gpt_cli.planning.starting_point import (
    StartingPoint,
    TrainingText,
    choose_new_split,
    find_files,
)
from gpt_cli.reporting.verdict import reason_to_refuse_more
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import BEST, LAST, Checkpoint, Header
from gpt_cli.runs.legacy import head_start
from gpt_cli.runs.legacy.migrations import migrate_config
from gpt_cli.runs.record import PRIVATE_KEYS, Record, read_own_config, read_record
from gpt_cli.runs.text import what_changed
from gpt_cli.terminal import notify, shown
from gpt_cli.training.distributed import Ranks

SPLIT_KEYS = {"format", "split", "val_fraction"}  # the data settings that decide the split
LENGTH_KEYS = {"train.time", "train.steps"}

Budget = tuple[float, int | None]  # the seconds of a whole run, and the most steps that it may take


@dataclass(frozen=True)
class Resumed(StartingPoint):
    last: Checkpoint

    def read_text(self, ranks: Ranks) -> TrainingText:
        """Reads the text again, and refuses it if it or its split has changed."""
        header, data = self.last.header, self.choices.config.data
        files = ranks.on_leader(lambda: find_files(self))
        text = ranks.on_each(lambda: files.read(data, header.tokenizer))
        split, notices = header.split, list[str]()
        saved_settings = header.config.data.model_dump(include=SPLIT_KEYS)
        if split is None or saved_settings != data.model_dump(include=SPLIT_KEYS):
            split, notices = ranks.on_leader(lambda: choose_new_split(self, files, text))
        corpus = text.divide(split)

        if corpus.hashes != header.hashes:
            side = "validation" if corpus.hashes["train"] == header.hashes["train"] else "training"
            raise GptError(
                f"Cannot resume with other data: the {side} text is not the one that the run "
                f"began with.\n{what_changed(self.record.text, corpus)}\nPut it back as it was, "
                f"or train on from this model with {option('train.init_from')}."
            )
        return TrainingText(
            corpus, self.choices, files.record(corpus), [*files.notices(), *notices]
        )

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
        changes += self._changes_of_model()
        if self.provenance.training_code not in (None, weights.training_code()):
            changes.append("the training code")
        return changes

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        changes = self.changes(config)
        changing = f", changing {', '.join(changes)}" if changes else ""
        return [f"Resuming from step {self.progress.step:,}{changing}."]

    def _changes_of_model(self) -> list[str]:
        return ["the model's code"] if weights.has_other_code(self.last.header) else []


class HeadStart(Resumed):
    """A resumed run of an old model with a learned n-gram table. Only its other weights go on."""

    def load_weights(self, model: GPT, text: TrainingText) -> None:
        copy_weights(model, weights.restore(self.last), base=None)

    def best_loss(self, validation: Windows) -> float:
        """Also saves the old model if it is the best so far, because it is about to be replaced."""
        best_loss = super().best_loss(validation)
        losses = window_losses(fast_copy(weights.restore(self.last)), validation)
        loss = float(losses.sum()) / validation.characters
        if loss < best_loss:
            progress = self.last.header.progress.changed(evaluated=True, val_loss=loss)
            header = self.last.header.model_copy(update={"progress": progress})
            checkpoint.save(Checkpoint(header, self.last.weights), self.folder / BEST)
        return min(best_loss, loss)

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        lost = [head_start.BASE_TEXT_IS_LOST] if self.provenance.base else []
        return super().describe(config, corpus) + lost

    def _changes_of_model(self) -> list[str]:
        return [head_start.CHANGE]


def resume(request: Request, folder: Path) -> Resumed:
    """Returns the starting point of the run in this folder.

    Flags take precedence over edits to a config file, and those over the saved settings.
    """
    last, record = checkpoint.load(folder / LAST), read_record(folder)
    header, is_head_start = last.header, head_start.is_needed(last.header)
    changes = _edits_to_own_config(folder, record)
    if is_config(request.source) and run_of_config(request) != folder:
        file = migrate_config(request.source, request.file)
        changes |= _edits_to_source(request.source, file, record)
        record = record.model_copy(update={"source": str(request.source), "source_settings": file})
    changes |= request.flags

    # Checkpoints hold no paths. Only a run that has lost its config.yaml needs the request's.
    paths = record.written if record.written.get("data.path") else request.file | request.flags
    saved = header.config.settings() | {key: paths.get(key) for key in PRIVATE_KEYS}
    saved = present(saved | {"train.time": None})
    if is_head_start:
        saved = head_start.reusable_settings(saved)
    fixed = model_shape(saved) | {key: saved[key] for key in ("model.category", "optim.name")}
    check_same(changes, fixed, f"Cannot resume {shown(folder)} with other settings")
    if changes.pop("train.init_from", None) and header.provenance.base is None:
        raise GptError(
            f"{shown(folder)} was not fine-tuned, and {option('train.init_from')} needs a new "
            "folder."
        )

    budget = _asked_budget(request, changes, header)
    if request.more:
        saved["optim.rewarm_at"] = header.progress.step
    if budget:
        changes = {key: value for key, value in changes.items() if key not in LENGTH_KEYS}
    kept = {
        *fixed,
        *BATCH_SHAPE_KEYS,
        "data.path",
    }  # These are not chosen again when other settings change.
    choices = Choices(saved, frozenset(record.given)).changed(changes, kept)
    if budget:
        choices = _with_budget(choices, budget, header, bool(request.more), kept, folder)
    # The old budget still describes the run, unless another number of steps has replaced it.
    has_same_steps = choices.values.get("train.steps") == header.config.train.steps
    old_budget = header.progress.budget if has_same_steps else None
    if is_head_start:
        choices = choices.with_values(head_start.new_schedule(choices.values, header, bool(budget)))
    if request.more and (reason := reason_to_refuse_more(folder)):
        raise GptError(reason)

    progress = header.progress.changed(budget=budget or old_budget)
    fields = request, folder, choices, record, progress, header.provenance, last
    return HeadStart(*fields) if is_head_start else Resumed(*fields, optimizer_state=last.state)


def _edits_to_own_config(folder: Path, record: Record) -> Settings:
    """Returns the values that the user has edited in the run folder's own config.yaml."""
    current = read_own_config(folder)
    return {key: new for key, new in differences(record.written, current).items() if key in current}


def _edits_to_source(source: Path, file: Settings, record: Record) -> Settings:
    """Returns how the config that the command names differs from the one that was last named."""
    edits = differences(record.source_settings, file)
    if edits.keys() & LENGTH_KEYS:  # If a file has both time and steps, neither replaces the other.
        edits |= present({key: file.get(key) for key in LENGTH_KEYS})
    same_file = Path(record.source).name == source.name
    # A key that a different file omits does not count as an edit.
    return edits if same_file else present(edits)


def _asked_budget(request: Request, changes: Settings, header: Header) -> Budget | None:
    """Returns the budget of the whole run, or None if this command does not ask for one."""
    if request.more:
        return header.progress.seconds + request.more, None
    seconds, most_steps = header.progress.budget or (None, None)
    if changes.get("train.time") not in (None, seconds):
        return changes["train.time"], changes.get("train.steps")
    has_only_steps = "train.steps" in changes and changes.get("train.time") is None
    if seconds is None or has_only_steps or request.asked("train.time") is None:
        return None
    return seconds, changes.get("train.steps", most_steps)


def _with_budget(
    choices: Choices, budget: Budget, header: Header, is_more: bool, kept: set[str], folder: Path
) -> Choices:
    """Returns the choices with this budget, and without the values that must be chosen again."""
    progress, steps = header.progress, header.config.train.steps
    if budget == progress.budget and not is_more:
        if progress.step == steps or header.config.optim.is_cooling(progress.step, steps):
            return choices  # The run's length is settled.
        kept = set(header.config.settings()) - {"train.steps"}  # Only its length is chosen again.
    if budget[0] <= progress.seconds:
        raise GptError(
            f"{shown(folder)} has trained for {progress.seconds:.0f} s already, and "
            f"{option('train.time')} is the budget of the whole run. Raise it, or leave it out to "
            "finish as planned."
        )
    return choices.changed({"train.time": budget[0], "train.steps": budget[1]}, kept)
