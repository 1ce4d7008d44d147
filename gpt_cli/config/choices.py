"""Tracks which settings the user gave, and which were chosen automatically.

The recipe (`planning/recipe.py`) chooses what the user leaves out. If the user later changes a
setting, such as `train.steps`, automatic values that depend on it, such as `optim.lr`, are dropped
and chosen again.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import CLASSIC, Config, Settings, default_lr
from gpt_cli.errors import GptError

PRESET = tuple(f"model.{key}" for key in CLASSIC)
MODEL_SIZE = ("model.n_layer", "model.n_head", "model.n_embd")
# These settings say which patterns in the preceding characters the model counts or looks up.
CONTEXT_KEYS = (
    "model.ngram_order", "model.ngram_longer", "model.ngram_words", "model.ngram_outline",
    "model.repeats", "model.tally",
)  # fmt: skip
# The recipe chooses `FOR_KIND_OF_TEXT` by the kind of text, and `FOR_LENGTH` by the run's length.
FOR_KIND_OF_TEXT = ("model.ngram_outline", "model.tally", "model.line_column", "model.word_rows")
TABLE_SIZES = ("model.ngram_entries", "model.base_ngram_entries")
LOOKUP_SIZES = ("model.ngram_entries", "model.word_rows")
FOR_LENGTH = (
    "optim.lr", "optim.cooldown", "model.dropout", "optim.weight_decay",
    "optim.distillation", "optim.teacher_steps",
    "train.eval_interval", "train.first_eval", "train.counted_characters",
)  # fmt: skip
BATCH_SHAPE_KEYS = ("model.block_size", "train.window", "train.batch_size")  # the shape of a batch

# A new value for a key drops the settings listed with it, even those that the user gave, because it
# makes them meaningless.
REPLACES = {
    "data.path": ("data.url", "data.sha256"),
    "data.val_fraction": ("data.val_path",),
    "train.steps": ("train.time",),
    "train.time": ("train.steps",),
}
# The automatic values listed with a key depend on it, and are recomputed when it changes.
DEPENDENTS = {
    "data.path": LOOKUP_SIZES,
    "data.separator": ("data.separator_position",),
    "data.by": ("model.category", *BATCH_SHAPE_KEYS),
    "data.format": (
        *FOR_KIND_OF_TEXT,
        "model.repeats",
        "model.recall",
        *BATCH_SHAPE_KEYS,
        *FOR_LENGTH,
    ),
    "model.preset": (*PRESET, *FOR_KIND_OF_TEXT, "model.category", *BATCH_SHAPE_KEYS, *FOR_LENGTH),
    "model.positions": (*BATCH_SHAPE_KEYS, *FOR_LENGTH),
    "model.block_size": (*BATCH_SHAPE_KEYS, *FOR_LENGTH),
    "model.n_embd": ("model.n_head",),
    "optim.name": ("optim.lr", "optim.weight_decay"),
    "optim.schedule": ("optim.cooldown",),
    "train.init_from": ("model.base_ngram_entries", "train.steps", "train.batch_size", *FOR_LENGTH),
    "train.eval_interval": ("train.first_eval",),
    "train.steps": FOR_LENGTH,
    "train.batch_size": FOR_LENGTH,
    "train.window": FOR_LENGTH,
    "train.time": (*MODEL_SIZE, *LOOKUP_SIZES, "train.batch_size", *FOR_LENGTH),
}


@dataclass(frozen=True)
class Choices:
    values: Settings = field(default_factory=dict)  # every setting that is decided so far
    given: frozenset[str] = frozenset()  # the keys of those that the user set

    @cached_property
    def config(self) -> Config:
        """Returns the validated settings, with defaults for those that are not decided yet."""
        return validate(self.values)

    def changed(self, changes: Settings, keep: Collection[str] = ()) -> "Choices":
        """Returns a copy with the user's changes applied, and without the values they make stale.

        A change to None unsets its key. Keys in `keep` stay, unless `REPLACES` drops them.
        """
        dropped = set[str]()
        for key, value in changes.items():
            if value is None:
                dropped |= {key} - set(keep)
            elif value != self.values.get(key):
                dropped |= set(REPLACES.get(key, ()))
                dropped |= set(DEPENDENTS.get(key, ())) - self.given - set(keep)
        new_values = {key: value for key, value in changes.items() if value is not None}
        values = {key: value for key, value in self.values.items() if key not in dropped}
        return Choices(values | new_values, (self.given - dropped) | set(new_values))

    def with_values(self, automatic: Settings) -> "Choices":
        """Returns the choices with some more values, which do not count as given by the user."""
        return Choices(self.values | automatic, self.given) if automatic else self


def presumably_given(settings: Settings) -> set[str]:
    """Guesses which keys the user set, for a config without the run.json that would record it.

    A config that lists every key in `PRESET` was written by a run, not by hand, so the keys that a
    run chooses automatically are not counted.
    """
    given = set(without_unset(settings))
    if given.issuperset(PRESET):
        given -= {*PRESET, *FOR_KIND_OF_TEXT, *BATCH_SHAPE_KEYS}
        if settings.get("optim.lr") == default_lr(settings.get("optim.name", "muon")):
            given -= {"optim.lr"}
    return given


def model_shape(settings: Settings) -> Settings:
    """Returns the model's settings that cannot change once it has been trained."""
    may_change = ("model.dropout", "model.category")
    return {k: v for k, v in settings.items() if k.startswith("model.") and k not in may_change}


def check_same(asked: Settings, saved: Settings, refusal: str) -> None:
    """Raises an error that begins with `refusal` if any asked value differs from the saved one."""
    problems = [
        f"{key} is {asked[key]} here and {value} in the checkpoint"
        for key, value in saved.items()
        if asked.get(key) not in (None, value)
    ]
    if problems:
        raise GptError(f"{refusal}: {'; '.join(problems)}.")


def differences(old: Settings, new: Settings) -> Settings:
    """Returns the changes that turn `old` into `new`. A removed key gets the value None."""
    return {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}


def without_unset(settings: Settings) -> Settings:
    """Returns the settings whose value is not None."""
    return {key: value for key, value in settings.items() if value is not None}
