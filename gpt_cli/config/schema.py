"""Every setting: its type, its default and its line in docs/config.md."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gpt_cli.config.values import (
    Count,
    DeviceName,
    Duration,
    EncodingName,
    Name,
    Names,
    Real,
    Share,
    Switch,
    Whole,
)

Settings = dict[str, Any]  # by dotted key, such as "model.n_layer"

BUILTIN, STDIN = "builtin:", "-"
PLACES = ("file", "folder")  # Besides a field, an item's file or folder can give its category.
MUON_LR, OTHER_LR = 0.02, 2e-3

# The classic preset, the textbook model, differs in these values from the defaults below, which are
# those of the modern preset.
CLASSIC = {
    "positions": "learned",
    "attention_scale": "width",
    "bias": True,
    "ff_ratio": 4,
    "token_shift": False,
    "activation": "relu",
    "ngram_order": 1,
    "ngram_longer": 0,
    "ngram_words": 0,
    "repeats": False,
    "recall": False,
}


def default_lr(optimiser: str) -> float:
    return MUON_LR if optimiser == "muon" else OTHER_LR


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)


def about(text: str, **limits: Any) -> Any:
    """Returns a pydantic field with the description for docs/config.md and any limits."""
    return Field(description=text, **limits)


class DataConfig(Section):
    path: Annotated[
        str | Annotated[list[str], Field(min_length=1)],
        about("A file, folder, archive or pattern; a list of them; or `builtin:python-docs`."),
    ]
    format: Annotated[
        Literal["text", "lines", "paragraphs", "records"],
        about("Running text, or a list of items. For a table or a separator, `records` if unset."),
    ] = "text"
    column: Annotated[
        Names | None,
        about("The field of a CSV, TSV, JSON or JSONL file, or a list to join by line breaks."),
    ] = None
    separator: Annotated[Name | None, about("A line that holds only this ends a record.")] = None
    by: Annotated[Name | None, about("Categories: a field's name, `file` or `folder`.")] = None
    encoding: Annotated[EncodingName, about("For files without a BOM. Never guessed.")] = "utf-8"
    errors: Annotated[
        Literal["strict", "ignore"],
        about("Refuse bytes that do not fit the encoding, or drop them."),
    ] = "strict"
    split: Annotated[
        Literal["spread", "tail"],
        about("Hold out stretches from all over running text, or its end as benchmarks do."),
    ] = "spread"
    val_fraction: Annotated[Share, about("The share held out for validation.", gt=0)] = 0.1
    val_path: Annotated[str | list[str] | None, about("Validate on this text instead.")] = None
    url: Annotated[
        str | None, about("Fetched into `path` when that is missing.", pattern=r"^https?://")
    ] = None
    sha256: Annotated[
        str | None, about("What the download must hash to.", pattern=r"^[0-9a-fA-F]{64}$")
    ] = None
    rules: Annotated[
        Literal["current", "format-1", "format-2"],
        about("Runs of an earlier checkpoint format read and split their text as they did then."),
    ] = "current"


class ModelConfig(Section):
    preset: Annotated[
        Literal["modern", "classic"], about("Gives the defaults of the other keys here.")
    ] = "modern"
    n_layer: Annotated[
        Whole, about("Blocks. With 0, the classic model is a bigram model.", le=256)
    ] = 2
    n_head: Annotated[Count, about("Attention heads in a block. Must divide `n_embd`.")] = 4
    n_embd: Annotated[Count, about("Width of the residual stream.", le=16384)] = 128
    block_size: Annotated[
        Count,
        about(
            "Characters that the model sees at once. By default, up to 1,024 with `alibi`.", le=8192
        ),
    ] = 256
    dropout: Annotated[Share, about("On attention weights and each sublayer's output.")] = 0.0
    norm_position: Annotated[
        Literal["pre", "post"], about("Normalise each sublayer's input, or the sum after it.")
    ] = "pre"
    positions: Annotated[
        Literal["alibi", "learned", "rope"],
        about("Attention that fades with distance, embeddings, or rotated queries and keys."),
    ] = "alibi"
    attention_scale: Annotated[
        Literal["head", "width"], about("Divide scores by the root of a head's size or `n_embd`.")
    ] = "head"
    bias: Annotated[bool, about("Biases in linear layers; gain and shift in norms.")] = False
    ff_ratio: Annotated[Count, about("Feed-forward width over `n_embd`.", le=16)] = 2
    activation: Annotated[
        Literal["relu", "relu2", "gelu", "swiglu"],
        about("In the feed-forward layer. `relu2` is ReLU squared."),
    ] = "relu2"
    small_embeddings: Annotated[
        bool, about("Embeddings start with a deviation of 0.05, not 1.")
    ] = True
    token_shift: Annotated[bool, about("Mix the previous position into each sublayer's input.")] = (
        True
    )
    ngram_order: Annotated[
        Count,
        about(
            "Count what follows the last 1, 2, ... this many characters. 1 turns that off.", le=16
        ),
    ] = 5
    ngram_longer: Annotated[
        Whole, about("And this many longer n-grams, each 1.6 times the last: 8, 13, 20.", le=4)
    ] = 1
    ngram_words: Annotated[
        Whole,
        about("And the last 1, 2, ... this many words; from 3 on, also with one skipped.", le=4),
    ] = 3
    ngram_outline: Annotated[
        bool, about("And the last characters without closed brackets, with what is still open.")
    ] = False
    ngram_entries: Annotated[
        Count, about("Room in the n-gram table. An entry is a count, and takes 4 bytes.", le=2**28)
    ] = 2**16
    base_ngram_entries: Annotated[
        Whole, about("Room in a second table, for the text of the `init_from` model.", le=2**28)
    ] = 0
    word_rows: Annotated[
        Whole, about("Rows of a learned embedding of words, for long runs. 0 is off.", le=2**22)
    ] = 0
    repeats: Annotated[
        bool, about("Look up what followed the same n-grams and words earlier in the window.")
    ] = True
    recall: Annotated[
        bool, about("One head of the last block attends to what followed similar contexts.")
    ] = True
    tally: Annotated[bool, about("Count each character of the window so far. For lists.")] = False
    line_column: Annotated[
        bool, about("Embed how far each character is from its line's start.")
    ] = False
    category: Annotated[
        bool, about("Add the category to every position, not only the first. With `data.by`.")
    ] = False

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Settings) -> Settings:
        defaults = dict(CLASSIC) if given.get("preset") == "classic" else {}
        # An invalid value is ignored here, because its field's own validation reports it.
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            # If only one of `n_embd` and `n_head` is given, the other is chosen to fit it.
            if "n_embd" not in given:
                defaults["n_embd"] = 128 + -128 % abs(int(given["n_head"]))
            else:
                defaults["n_head"] = math.gcd(int(given["n_embd"]), 4)
        return defaults | given


class OptimConfig(Section):
    name: Annotated[
        str, about("`muon` (on block matrices; AdamW on the rest), `adamw`, `sgd`, or your own.")
    ] = "muon"
    lr: Annotated[
        Real,
        about(
            "Peak learning rate; 0.002 by default for all but `muon`. Other rates scale with it."
        ),
    ] = MUON_LR
    weight_decay: Annotated[Real, about("On matrices, never on norms and biases.")] = 0.1
    distillation: Annotated[
        Share, about("The share of the loss that follows an average of the model's recent weights.")
    ] = 0.0
    teacher_steps: Annotated[Count, about("How many steps that average reaches back.")] = 100
    head_loss: Annotated[
        Real, about("With n-gram counts, the weight of a second loss: the head's without them.")
    ] = 0.3
    warmup_steps: Annotated[Whole, about("Steps over which the rate rises to its peak.")] = 10
    cooldown: Annotated[
        Real, about("The last share of the run, over which the rate falls to zero.", le=1)
    ] = 0.6
    rewarm_at: Annotated[Whole, about("A step at which it rises again, as after `--more`.")] = 0
    grad_clip: Annotated[Real, about("The largest gradient norm. 0 is off.")] = 1.0

    @model_validator(mode="before")
    @classmethod
    def _follow_optimiser(cls, given: Settings) -> Settings:
        return {"lr": default_lr(given.get("name", "muon"))} | given

    def is_cooling(self, step: int, steps: int) -> bool:
        """Returns whether the cool-down has begun within the first `step` of `steps` steps.

        From then on, the learning rate depends on the length of the run.
        """
        return step > (1 - self.cooldown) * steps


class TrainConfig(Section):
    steps: Annotated[Whole, about("Optimiser steps. With `time`, the most to take.")] = 650
    time: Annotated[
        Duration | None, about("A budget for the whole process, such as `90s` or `10m`.")
    ] = None
    batch_size: Annotated[Count, about("Windows in a step, over all processes.", le=2**20)] = 24
    micro_batch_size: Annotated[
        Count | None,
        about(
            "Windows in one pass; gradients accumulate. "
            "Unset: what fits a CPU's cache, or half a GPU's memory."
        ),
    ] = None
    window: Annotated[
        Count | None,
        about("Train on windows shorter than `block_size`. Not with learned positions."),
    ] = None
    eval_interval: Annotated[Count, about("Steps between evaluations.")] = 250
    first_eval: Annotated[
        Whole,
        about("One more evaluation after this step, so that there soon is a model. 0 is off."),
    ] = 0
    checkpoint_interval: Annotated[
        Count | None, about("Steps between saves of `last.safetensors`. Unset: every 45 s.")
    ] = None
    sample_length: Annotated[
        Whole, about("Characters in the samples for TensorBoard and the summary. 0 is off.")
    ] = 240
    seed: Annotated[Whole, about("Decides the first weights, the batches and dropout.")] = 1
    device: Annotated[DeviceName, about("`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"],
        about("`auto` takes 16 bits only where the hardware has them."),
    ] = "auto"
    compile: Annotated[
        Switch, about("`torch.compile`: `true`, `false`, or `auto` for long runs on CUDA only.")
    ] = "auto"
    init_from: Annotated[str | None, about("Fine-tune this checkpoint or run.")] = None
    counted_characters: Annotated[
        Count, about("The most text to count n-grams in. Of more, a part from all over is taken.")
    ] = 2**22
    out_dir: Annotated[str | None, about("The run folder. Unset: `runs/<name>`.")] = None


class Config(Section):
    data: DataConfig
    model: ModelConfig
    optim: OptimConfig
    train: TrainConfig

    @property
    def window(self) -> int:
        """Returns the length of a training window."""
        return min(self.train.window or self.model.block_size, self.model.block_size)

    def conflicts(self) -> Iterator[str]:
        """Yields a message for each set of settings that are valid alone but not together."""
        model = self.model
        if self.data.url and not isinstance(self.data.path, str):
            yield "data has a url, so its path should be one file, not a list"
        if self.data.by and self.window < 2:
            yield "data.by takes a window's first place, so model.block_size should be 2 or more"
        if model.n_embd % model.n_head:
            yield f"model.n_embd ({model.n_embd}) should be a multiple of n_head ({model.n_head})"
        elif model.positions == "rope" and model.n_embd // model.n_head % 2:
            yield "model.positions: rope turns pairs of channels, so n_embd / n_head should be even"
        if model.positions == "learned" and self.window < model.block_size:
            yield "train.window would leave learned positions untrained: remove it"

    def with_steps(self, steps: int) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update={"steps": steps})})

    def settings(self) -> Settings:
        sections = self.model_dump().items()
        return {f"{name}.{key}": value for name, keys in sections for key, value in keys.items()}

    def shareable_settings(self) -> Settings:
        """Returns the settings without the paths and URL that could locate the text or its owner.

        A URL may also hold an access token.
        """
        settings = self.settings()
        blanked = {key: "" for key in PATH_KEYS if settings[key] is not None}
        return settings | blanked | {"data.url": None, "train.out_dir": None}


SECTIONS: dict[str, type[Section]] = {
    "data": DataConfig,
    "model": ModelConfig,
    "optim": OptimConfig,
    "train": TrainConfig,
}
PATH_KEYS = ("data.path", "data.val_path", "train.out_dir", "train.init_from")
# These settings are ignored when runs are compared. Each either does not change what a run learns,
# or is compared through the hash of the text.
INCIDENTAL = (
    *PATH_KEYS, "data.url", "data.sha256", "data.encoding", "data.errors", "data.rules",
    "data.column", "data.separator",
    "train.first_eval",
    "train.time", "train.eval_interval", "train.checkpoint_interval", "train.sample_length",
)  # fmt: skip
KEYS = {
    f"{name}.{key}": field
    for name, section in SECTIONS.items()
    for key, field in section.model_fields.items()
}
