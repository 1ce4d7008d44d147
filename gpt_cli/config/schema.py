"""The schema gives each setting's type, its default and its description in docs/config.md."""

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
        about("Names files, folders, archives or patterns, or else `builtin:python-docs`."),
    ]
    format: Annotated[
        Literal["text", "lines", "paragraphs", "records"],
        about("Reads running text or items. Tabular data or a `separator` implies `records`."),
    ] = "text"
    column: Annotated[
        Names | None,
        about("Names a field of tabular data, or a list of them to join by line breaks."),
    ] = None
    separator: Annotated[Name | None, about("This text ends a record.")] = None
    separator_position: Annotated[
        Literal["line", "anywhere"] | None,
        about("The `separator` fills a line, or may stand anywhere. If unset, the text decides."),
    ] = None
    by: Annotated[
        Name | None, about("Categories come from this field, or from the `file` or `folder`.")
    ] = None
    encoding: Annotated[
        EncodingName, about("Files without a BOM have this encoding. It is never guessed.")
    ] = "utf-8"
    errors: Annotated[
        Literal["strict", "ignore"],
        about("Bytes that do not fit the encoding are refused or dropped."),
    ] = "strict"
    split: Annotated[
        Literal["spread", "tail"],
        about("Running text is validated on segments from all over it, or on its end."),
    ] = "spread"
    val_fraction: Annotated[
        Share, about("This share is held out for validation. With 0, nothing is.")
    ] = 0.1
    val_path: Annotated[
        str | list[str] | None, about("This text is used for validation instead.")
    ] = None
    url: Annotated[
        str | None, about("A missing `path` is downloaded from here.", pattern=r"^https?://")
    ] = None
    sha256: Annotated[
        str | None, about("The download must have this hash.", pattern=r"^[0-9a-fA-F]{64}$")
    ] = None
    rules: Annotated[
        Literal["current", "format-1", "format-2"],
        about("Runs of an earlier checkpoint format read and split their text as they did then."),
    ] = "current"

    @property
    def has_validation(self) -> bool:
        return self.val_fraction > 0 or self.val_path is not None


class ModelConfig(Section):
    preset: Annotated[
        Literal["modern", "classic"], about("The preset gives the other keys' defaults.")
    ] = "modern"
    n_layer: Annotated[
        Whole, about("There are this many blocks. With 0, `classic` is a bigram model.", le=256)
    ] = 2
    n_head: Annotated[
        Count, about("A block has this many attention heads. It must divide `n_embd`.")
    ] = 4
    n_embd: Annotated[Count, about("The residual stream has this many channels.", le=16384)] = 128
    block_size: Annotated[
        Count,
        about("The model sees this many characters: by default up to 1,024 with `alibi`.", le=8192),
    ] = 256
    dropout: Annotated[Share, about("Dropout acts on attention weights and sublayer outputs.")] = (
        0.0
    )
    norm_position: Annotated[
        Literal["pre", "post"], about("Each sublayer's input is normalised, or the sum after it.")
    ] = "pre"
    positions: Annotated[
        Literal["alibi", "learned", "rope"],
        about("Positions enter as a distance penalty, embeddings, or rotated queries and keys."),
    ] = "alibi"
    attention_scale: Annotated[
        Literal["head", "width"],
        about("Scores are divided by the square root of the head size or of `n_embd`."),
    ] = "head"
    bias: Annotated[bool, about("Linear layers have biases, and norms a gain and a shift.")] = False
    ff_ratio: Annotated[Count, about("The feed-forward width is this times `n_embd`.", le=16)] = 2
    activation: Annotated[
        Literal["relu", "relu2", "gelu", "swiglu"],
        about("The feed-forward layer uses this. `relu2` is ReLU squared."),
    ] = "relu2"
    small_embeddings: Annotated[
        bool, about("Embeddings start with a standard deviation of 0.05, not 1.")
    ] = True
    token_shift: Annotated[bool, about("Mixes the previous position into sublayer inputs.")] = True
    ngram_order: Annotated[
        Count,
        about("N-gram contexts are the last 1, 2, ... this many characters. 1 is off.", le=16),
    ] = 5
    ngram_longer: Annotated[
        Whole, about("Adds this many longer contexts, each 1.6 times the last: 8, 13, 20.", le=4)
    ] = 1
    ngram_words: Annotated[
        Whole,
        about("Adds the last 1, 2, ... this many words, and with 3 or more a skip-gram.", le=4),
    ] = 3
    ngram_outline: Annotated[
        bool, about("Adds bracket n-grams, which skip closed brackets and note open ones.")
    ] = False
    ngram_entries: Annotated[
        Count, about("The n-gram table holds this many counts, of 4 bytes each.", le=2**28)
    ] = 2**16
    base_ngram_entries: Annotated[
        Whole,
        about("A second table holds this many counts of the `init_from` model's text.", le=2**28),
    ] = 0
    word_rows: Annotated[
        Whole, about("A word embedding, for long runs, has this many rows. 0 is off.", le=2**22)
    ] = 0
    repeats: Annotated[
        bool, about("Looks up what followed the same contexts earlier in the window.")
    ] = True
    recall: Annotated[bool, about("Makes one head of the last block an induction head.")] = True
    tally: Annotated[bool, about("Counts each character in the window, which suits lists.")] = False
    line_column: Annotated[
        bool, about("Embeds how far each character is from the start of its line.")
    ] = False
    category: Annotated[
        bool, about("With `data.by`, adds the category to every position, not only the first.")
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
        str, about("Use `muon` (with AdamW outside the blocks), `adamw`, `sgd` or your own.")
    ] = "muon"
    lr: Annotated[
        Real,
        about("Sets the peak learning rate, which others follow. All but `muon` default to 0.002."),
    ] = MUON_LR
    weight_decay: Annotated[Real, about("Matrices decay by this; norms and biases never do.")] = 0.1
    distillation: Annotated[
        Share, about("This share of the loss follows a teacher, which averages recent weights.")
    ] = 0.0
    teacher_steps: Annotated[Count, about("The teacher averages over this many steps.")] = 100
    head_loss: Annotated[
        Real, about("Weights a second loss, of the head's logits without the n-gram counts.")
    ] = 0.3
    warmup_steps: Annotated[Whole, about("The learning rate rises for this many steps.")] = 10
    cooldown: Annotated[
        Real, about("The learning rate falls to zero over this last share of the run.", le=1)
    ] = 0.6
    rewarm_at: Annotated[Whole, about("Warm-up restarts at this step, as after `--more`.")] = 0
    grad_clip: Annotated[Real, about("Gradients are clipped to this norm. 0 is off.")] = 1.0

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
    steps: Annotated[Whole, about("A run takes this many steps, or fewer under `time`.")] = 650
    time: Annotated[
        Duration | None, about("The whole process gets this long, such as `90s` or `10m`.")
    ] = None
    batch_size: Annotated[
        Count, about("A step has this many windows, over all processes.", le=2**20)
    ] = 24
    micro_batch_size: Annotated[
        Count | None,
        about(
            "Gradients accumulate over micro-batches of this size. "
            "If unset, one fits a CPU's cache or half a GPU's memory."
        ),
    ] = None
    window: Annotated[
        Count | None,
        about("Trains on windows shorter than `block_size`, unless positions are learned."),
    ] = None
    eval_interval: Annotated[Count, about("Evaluations are this many steps apart.")] = 250
    first_eval: Annotated[
        Whole, about("An extra evaluation at this step saves a model early. 0 is off.")
    ] = 0
    checkpoint_interval: Annotated[
        Count | None, about("Saves `last.safetensors` every so many steps, or if unset every 45 s.")
    ] = None
    sample_length: Annotated[
        Whole, about("Samples for TensorBoard and the summary are this long. 0 is off.")
    ] = 240
    seed: Annotated[Whole, about("The seed decides the initial weights, batches and dropout.")] = 1
    device: Annotated[DeviceName, about("Use `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"],
        about("`auto` uses 16 bits only where the hardware supports them."),
    ] = "auto"
    compile: Annotated[
        Switch, about("`true` or `false` sets `torch.compile`. `auto` compiles long CUDA runs.")
    ] = "auto"
    init_from: Annotated[str | None, about("The run fine-tunes this checkpoint or run.")] = None
    counted_characters: Annotated[
        Count, about("N-grams are counted in at most this many characters, from all over the text.")
    ] = 2**22
    out_dir: Annotated[str | None, about("Names the run folder, by default `runs/<name>`.")] = None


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
            yield "data.url is set, so data.path should be one file, not a list"
        if self.data.by and self.window < 2:
            yield "data.by adds a category token, so model.block_size should be 2 or more"
        if model.n_embd % model.n_head:
            yield f"model.n_embd ({model.n_embd}) should be a multiple of n_head ({model.n_head})"
        elif model.positions == "rope" and model.n_embd // model.n_head % 2:
            yield "model.positions: rope rotates channel pairs, so n_embd / n_head should be even"
        if model.positions == "learned" and self.window < model.block_size:
            yield "train.window would leave some learned positions untrained, so remove it"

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
    "data.column", "data.separator", "data.separator_position",
    "train.first_eval",
    "train.time", "train.eval_interval", "train.checkpoint_interval", "train.sample_length",
)  # fmt: skip
KEYS = {
    f"{name}.{key}": field
    for name, section in SECTIONS.items()
    for key, field in section.model_fields.items()
}
