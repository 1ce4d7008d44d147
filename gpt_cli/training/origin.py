"""Where a run comes from: nothing, its own last checkpoint, or a model to fine-tune."""

import math
from dataclasses import dataclass
from pathlib import Path

from gpt_cli import checkpoint
from gpt_cli.checkpoint import BEST, LAST, Checkpoint, Progress
from gpt_cli.config.loading import PATH_KEYS
from gpt_cli.config.schema import Config, Settings
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify, shown

NOT_SHAPE = ("model.dropout", "model.ngram_dropout")
# Settings that belong to a machine or a command, and so are not taken from a saved run.
NOT_SAVED = (*PATH_KEYS, "train.time", "train.device", "train.compile")


@dataclass(frozen=True)
class Origin:
    settings: Settings  # the user's, over the saved ones
    progress: Progress
    own: Checkpoint | None = None
    base: Checkpoint | None = None
    best_loss: float = math.inf

    @property
    def vocabulary(self) -> str:
        source = self.own or self.base
        return source.vocabulary if source else ""


def find_origin(given: Settings, folder: Path, default_time: float | None) -> Origin:
    if (folder / LAST).exists():
        return _resumed(given, folder)
    if (folder / BEST).exists():
        raise GptError(
            f"{shown(folder)} has no {LAST} to resume from. "
            f"To go on from its best weights, start a new run with --init-from {shown(folder)}."
        )
    if default_time and "train.steps" not in given:
        given = {"train.time": default_time} | given
    progress = Progress(budget=_budget(given))
    if "train.init_from" not in given:
        return Origin(given, progress)
    base = checkpoint.load(checkpoint.locate(given["train.init_from"]))
    _check_same(given, _shape(base.config), "Cannot fine-tune a model of another shape")
    inherited = _shape(base.config) | {"data.format": base.config.data.format}
    return Origin(inherited | given, progress, base=base)


def _resumed(given: Settings, folder: Path) -> Origin:
    own = checkpoint.load(folder / LAST)
    config, progress = own.config, own.progress
    fixed = _shape(config) | {"optim.name": config.optim.name}
    _check_same(given, fixed, f"Cannot resume {shown(folder)} with other settings")
    saved = {key: value for key, value in config.settings().items() if key not in NOT_SAVED}

    if budget := _budget(given):
        cooling = progress.step > (1 - config.optim.cooldown) * config.train.steps
        if budget == progress.budget and (cooling or progress.step == config.train.steps):
            # The same command, run again, and its number of steps is settled.
            given = {k: v for k, v in given.items() if k not in ("train.time", "train.steps")}
        elif budget[0] <= progress.seconds:
            raise GptError(
                f"{shown(folder)} has trained for {progress.seconds:.0f} s already, and --time is "
                "the budget of the whole run. Raise it, or leave it out to finish as planned."
            )
        else:
            del saved["train.steps"]
            progress.budget = budget
    return Origin(saved | given, progress, own, best_loss=_best_loss(folder))


def _best_loss(folder: Path) -> float:
    try:
        loss = (
            checkpoint.load(folder / BEST).progress.val_loss if (folder / BEST).exists() else None
        )
    except GptError as error:
        notify(f"{error} The next evaluation will replace it.")
        loss = None
    return math.inf if loss is None else loss


def _budget(given: Settings) -> tuple[float, int | None] | None:
    return (given["train.time"], given.get("train.steps")) if "train.time" in given else None


def _shape(config: Config) -> Settings:
    settings = config.settings().items()
    return {k: v for k, v in settings if k.startswith("model.") and k not in NOT_SHAPE}


def _check_same(given: Settings, saved: Settings, refusal: str) -> None:
    differences = [
        f"{key} is {given[key]} here and {value} in the checkpoint"
        for key, value in saved.items()
        if given.get(key, value) != value
    ]
    if differences:
        raise GptError(f"{refusal}: {'; '.join(differences)}.")
