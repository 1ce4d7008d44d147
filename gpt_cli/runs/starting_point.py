"""Where a run starts: from nothing, from a model to fine-tune, or from its own last checkpoint."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpt_cli.config.choices import LOOKUPS, TABLES, WINDOWS, Choices, differences, present
from gpt_cli.config.loading import Request, is_config
from gpt_cli.config.recipe import DEFAULT_SECONDS
from gpt_cli.config.schema import PLACES, Config, DataConfig, Settings
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.inferred_settings import infer_settings
from gpt_cli.errors import GptError
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import BEST, LAST, Checkpoint, Header, Progress, Provenance
from gpt_cli.runs.folder import own_run
from gpt_cli.runs.record import (
    PRIVATE_KEYS,
    Record,
    migrated,
    presumably_given,
    read_own_config,
    read_record,
    section,
)
from gpt_cli.runs.text import texts_behind
from gpt_cli.runs.weights import model_code
from gpt_cli.terminal import notify, shown

LENGTH = {"train.time", "train.steps"}
NOT_SHAPE = ("model.dropout", "model.category")


@dataclass(frozen=True)
class StartingPoint:
    """The settings, progress and weights that a run starts from.

    `own` is the run's last checkpoint when it resumes, and `base` is a checkpoint to fine-tune.
    """

    choices: Choices
    record: Record
    progress: Progress
    provenance: Provenance
    own: Checkpoint | None = None
    base: Checkpoint | None = None
    best_loss: float = math.inf
    # The keys that were asked for, not inherited from the base.
    stated: frozenset[str] = frozenset()

    @property
    def header(self) -> Header | None:
        """Returns the header of the checkpoint that training starts from, if there is one."""
        source = self.own or self.base
        return source.header if source else None

    @property
    def is_head_start(self) -> bool:
        """Returns whether the run resumes from a legacy model with a learned n-gram table.

        Counts replace that table, so only the model's other weights are reused.
        """
        return self.own is not None and self.own.header.learned_table is not None

    def reading(self, data: DataConfig, files: Sequence[File]) -> "StartingPoint":
        """Returns this starting point with the data settings that a new run's files imply."""
        if self.own:
            return self
        stated = "data.format" in self.choices.given
        earlier = self.base.header.config.data if self.base else None
        raw = stated and data.format != "records" and data.by in (None, *PLACES)
        known = self.base.header.vocabulary if self.base else ""
        found = infer_settings(data, files, raw, earlier, known)
        parts = found.keys() & {"column", "separator"} or data.column or data.separator
        if parts and data.format == "text" and not stated:
            found["format"] = "records"
        implied = {f"data.{key}": value for key, value in found.items()}
        return replace(self, choices=replace(self.choices, values=self.choices.values | implied))


def find_starting_point(request: Request, folder: Path) -> StartingPoint:
    if (folder / LAST).exists():
        return _resumed(request, folder)
    if (folder / BEST).exists():
        raise GptError(
            f"{shown(folder)} has no {LAST} to resume from. "
            f"To go on from its best weights, start a new run with --init-from {shown(folder)}."
        )
    if request.more:
        raise GptError(f"There is no run in {shown(folder)} for --more to continue.")
    return new_starting_point(request)


def new_starting_point(request: Request) -> StartingPoint:
    file = migrated(request.source, request.file) if is_config(request.source) else {}
    record = Record(started=time.time(), source=str(request.source), source_settings=file)
    if repeated := own_run(request):
        earlier = read_record(repeated)
        record.text.left_out = earlier.text.left_out
        choices = Choices(present(earlier.written), frozenset(earlier.given))
        choices = choices.changed(differences(earlier.written, read_own_config(repeated)))
    elif is_config(request.source):
        choices = Choices(present(file), frozenset(presumably_given(file)))
    else:
        timed = request.flags.get("train.steps") is None
        choices = Choices({"train.time": DEFAULT_SECONDS} if timed else {})
    choices = choices.changed(request.flags)

    asked = choices.values
    budget = (asked["train.time"], asked.get("train.steps")) if "train.time" in asked else None
    progress = Progress(budget=budget)
    if "train.init_from" not in asked:
        return StartingPoint(choices, record, progress, Provenance(code=model_code()))

    path = checkpoint.locate(Path(asked["train.init_from"]))
    base = checkpoint.load(path)
    shape, data = _without_tables(_shape(base.header.config)), base.header.config.data
    # Fine-tuning on another kind of text may choose new lookup settings. A repeat of such a run
    # states them in its config, so they may differ from the base's.
    fixed = {
        k: v for k, v in shape.items() if not (repeated and k.removeprefix("model.") in LOOKUPS)
    }
    _check_same(asked, fixed, "Cannot fine-tune a model of another shape")
    choices = choices.over(shape | {"data.format": data.format, "data.split": data.split})
    record.base_texts = texts_behind(path, base.header)
    name = hashlib.sha256(base.header.model_dump_json().encode()).hexdigest()[:8]
    provenance = Provenance(code=model_code(), base=name)
    return StartingPoint(choices, record, progress, provenance, base=base, stated=frozenset(asked))


def _resumed(request: Request, folder: Path) -> StartingPoint:
    """Returns the starting point of a run that resumes from its last checkpoint.

    Command-line flags take precedence over edits to a config file, and those take precedence over
    the saved settings.
    """
    own, record = checkpoint.load(folder / LAST), read_record(folder)
    header = own.header
    changes = _edits_to_own_config(folder, record)
    if is_config(request.source) and own_run(request) != folder:
        file = migrated(request.source, request.file)
        changes |= _edits_to_source(request.source, file, record)
        record.source, record.source_settings = str(request.source), file
    changes |= request.flags

    # Checkpoints hold no paths. Only a run that has lost its config.yaml needs the request's.
    placed = record.written if record.written.get("data.path") else request.file | request.flags
    private = {key: placed.get(key) for key in PRIVATE_KEYS}
    saved = present(header.config.settings() | private | {"train.time": None})
    fixed = _shape(header.config) | {key: saved[key] for key in ("model.category", "optim.name")}
    if header.learned_table:  # The new table's size is yet to be chosen.
        saved, fixed = _without_tables(saved), _without_tables(fixed)
        del saved["train.counted_characters"]
    _check_same(changes, fixed, f"Cannot resume {shown(folder)} with other settings")
    if changes.pop("train.init_from", None) and header.provenance.base is None:
        raise GptError(f"{shown(folder)} was not fine-tuned, and --init-from needs a new folder.")

    progress = header.progress.model_copy()
    budget = _budget(request, changes, header)
    if request.more:
        budget = progress.seconds + request.more, None
        progress.budget = None
        saved["optim.rewarm_at"] = progress.step
    cooling = header.config.optim.is_cooling(progress.step, header.config.train.steps)
    if budget:
        changes.pop("train.time", None)
        changes.pop("train.steps", None)
    keep = {*fixed, *WINDOWS, "data.path"}
    choices = Choices(saved, frozenset(record.given)).changed(changes, keep)
    settled = cooling or progress.step == header.config.train.steps
    if budget and not (budget == progress.budget and settled):
        if budget[0] <= progress.seconds:
            raise GptError(
                f"{shown(folder)} has trained for {progress.seconds:.0f} s already, and --time is "
                "the budget of the whole run. Raise it, or leave it out to finish as planned."
            )
        if budget == progress.budget:  # Keep the same plan, and choose only its length again.
            keep = set(saved) - {"train.steps"}
        choices = choices.changed({"train.time": budget[0], "train.steps": budget[1]}, keep)
        progress.budget = budget
    elif not budget and choices.values.get("train.steps") != header.config.train.steps:
        progress.budget = None
    if header.learned_table:
        choices = _with_schedule_restarted(choices, header, is_length_asked=bool(budget))
    provenance = header.provenance.model_copy(deep=True)
    return StartingPoint(choices, record, progress, provenance, own, best_loss=_best_loss(folder))


def _with_schedule_restarted(choices: Choices, saved: Header, is_length_asked: bool) -> Choices:
    """Returns the choices with a new warm-up, for a model whose learned table gives way to counts.

    The weights must learn to use the counts, so an unfinished run takes all of its planned steps
    again, unless the user asked for another length.
    """
    step, planned = saved.progress.step, saved.config.train.steps
    restarted: Settings = {"optim.rewarm_at": step}
    is_unchanged = not is_length_asked and choices.values.get("train.steps") == planned
    if is_unchanged and not saved.progress.has_finished(planned):
        restarted["train.steps"] = step + planned
    return replace(choices, values=choices.values | restarted)


def _without_tables(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in TABLES}


def _edits_to_own_config(folder: Path, record: Record) -> Settings:
    listed = read_own_config(folder)
    return {key: new for key, new in differences(record.written, listed).items() if key in listed}


def _edits_to_source(source: Path, file: Settings, record: Record) -> Settings:
    edits = differences(record.source_settings, file)
    if edits.keys() & LENGTH:  # If a file states both time and steps, neither replaces the other.
        edits |= present({key: file.get(key) for key in LENGTH})
    same_file = Path(record.source).name == source.name
    # A key that a different file omits does not count as an edit.
    return edits if same_file else present(edits)


def _budget(request: Request, changes: Settings, saved: Header) -> tuple[float, int | None] | None:
    """Returns the whole run's time budget and step limit, or None if this command has no budget."""
    seconds, most_steps = saved.progress.budget or (None, None)
    if changes.get("train.time") not in (None, seconds):
        return changes["train.time"], changes.get("train.steps")
    replaced = "train.steps" in changes and changes.get("train.time") is None
    if seconds is None or replaced or request.asked("train.time") is None:
        return None
    return seconds, changes.get("train.steps", most_steps)


def _best_loss(folder: Path) -> float:
    if not (folder / BEST).exists():
        return math.inf
    try:
        loss = checkpoint.load(folder / BEST).header.progress.val_loss
    except GptError as error:
        notify(f"{error} The next evaluation will replace it.")
        return math.inf
    return math.inf if loss is None else loss


def _shape(config: Config) -> Settings:
    settings = section(config.settings(), "model")
    return {key: value for key, value in settings.items() if key not in NOT_SHAPE}


def _check_same(asked: Settings, saved: Settings, refusal: str) -> None:
    problems = [
        f"{key} is {asked[key]} here and {value} in the checkpoint"
        for key, value in saved.items()
        if asked.get(key) not in (None, value)
    ]
    if problems:
        raise GptError(f"{refusal}: {'; '.join(problems)}.")
