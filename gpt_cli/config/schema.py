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
    # The docstring under each setting is its description in docs/config.md.
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class DataConfig(Section):
    path: str | Annotated[list[str], Field(min_length=1)]
    """Names files, folders, archives or patterns, or else `builtin:python-docs`."""
    format: Literal["text", "lines", "paragraphs", "records"] = "text"
    """Reads running text or items. Tabular data or a `separator` implies `records`."""
    column: Names | None = None
    """Names a field of tabular data, or a list of them to join by line breaks."""
    separator: Name | None = None
    """This text ends a record."""
    separator_position: Literal["line", "anywhere"] | None = None
    """The `separator` fills a line, or may stand anywhere. If unset, the text decides."""
    by: Name | None = None
    """Categories come from this field, or from the `file` or `folder`."""
    encoding: EncodingName = "utf-8"
    """Files without a BOM have this encoding. It is never guessed."""
    errors: Literal["strict", "ignore"] = "strict"
    """Bytes that do not fit the encoding are refused or dropped."""
    split: Literal["spread", "tail"] = "spread"
    """Running text is validated on segments from all over it, or on its end."""
    val_fraction: Share = 0.1
    """This share is held out for validation. With 0, nothing is."""
    val_path: str | list[str] | None = None
    """This text is used for validation instead."""
    url: Annotated[str | None, Field(pattern=r"^https?://")] = None
    """A missing `path` is downloaded from here."""
    sha256: Annotated[str | None, Field(pattern=r"^[0-9a-fA-F]{64}$")] = None
    """The download must have this hash."""
    rules: Literal["current", "format-1", "format-2"] = "current"
    """Runs of an earlier checkpoint format read and split their text as they did then."""

    @property
    def has_validation(self) -> bool:
        return self.val_fraction > 0 or self.val_path is not None


class ModelConfig(Section):
    preset: Literal["modern", "classic"] = "modern"
    """The preset gives the other keys' defaults."""
    n_layer: Annotated[Whole, Field(le=256)] = 2
    """There are this many blocks. With 0, `classic` has no attention."""
    n_head: Count = 4
    """A block has this many attention heads. It must divide `n_embd`."""
    n_embd: Annotated[Count, Field(le=16384)] = 128
    """The residual stream has this many channels."""
    block_size: Annotated[Count, Field(le=8192)] = 256
    """The model sees this many characters: by default up to 1,024 with `alibi`."""
    dropout: Share = 0.0
    """Dropout acts on attention weights and sublayer outputs."""
    norm_position: Literal["pre", "post", "none"] = "pre"
    """Each sublayer's input is normalised, or the sum after it, or nothing."""
    residual: bool = True
    """Each sublayer's output is added to its input. Otherwise it replaces that input."""
    positions: Literal["alibi", "learned", "rope", "none"] = "alibi"
    """Positions enter as a distance penalty, embeddings, rotations, or not at all."""
    attention_scale: Literal["head", "width"] = "head"
    """Scores are divided by the square root of the head size or of `n_embd`."""
    bias: bool = False
    """Linear layers have biases, and norms a gain and a shift."""
    ff_ratio: Annotated[Whole, Field(le=16)] = 2
    """The feed-forward width is this times `n_embd`. With 0, there is no such layer."""
    activation: Literal["relu", "relu2", "gelu", "swiglu"] = "relu2"
    """The feed-forward layer uses this. `relu2` is ReLU squared."""
    small_embeddings: bool = True
    """Embeddings start with a standard deviation of 0.05, not 1."""
    token_shift: bool = True
    """Mixes the previous position into sublayer inputs."""
    ngram_order: Annotated[Count, Field(le=16)] = 5
    """N-gram contexts are the last 1, 2, ... this many characters. 1 is off."""
    ngram_longer: Annotated[Whole, Field(le=4)] = 1
    """Adds this many longer contexts, each 1.6 times the last: 8, 13, 20."""
    ngram_words: Annotated[Whole, Field(le=4)] = 3
    """Adds the last 1, 2, ... this many words, and with 3 or more a skip-gram."""
    ngram_outline: bool = False
    """Adds bracket n-grams, which skip closed brackets and note open ones."""
    ngram_entries: Annotated[Count, Field(le=2**28)] = 2**16
    """The n-gram table holds this many counts, of 4 bytes each."""
    base_ngram_entries: Annotated[Whole, Field(le=2**28)] = 0
    """A second table holds this many counts of the `init_from` model's text."""
    word_rows: Annotated[Whole, Field(le=2**22)] = 0
    """A word embedding, for long runs, has this many rows. 0 is off."""
    repeats: bool = True
    """Looks up what followed the same contexts earlier in the window."""
    recall: bool = True
    """Makes one head of the last block an induction head."""
    tally: bool = False
    """Counts each character in the window, which suits lists."""
    line_column: bool = False
    """Embeds how far each character is from the start of its line."""
    category: bool = False
    """With `data.by`, adds the category to every position, not only the first."""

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
    name: str = "muon"
    """Use `muon` (with AdamW outside the blocks), `adamw`, `sgd` or your own."""
    lr: Real = MUON_LR
    """Sets the peak learning rate, which others follow. All but `muon` default to 0.002."""
    weight_decay: Real = 0.1
    """Matrices decay by this; norms and biases never do."""
    distillation: Share = 0.0
    """This share of the loss follows a teacher, which averages recent weights."""
    teacher_steps: Count = 100
    """The teacher averages over this many steps."""
    head_loss: Real = 0.3
    """Weights a second loss, of the head's logits without the n-gram counts."""
    warmup_steps: Whole = 10
    """The learning rate rises for this many steps."""
    schedule: Literal["linear", "cosine"] = "linear"
    """The learning rate falls along a straight line, or along half a cosine."""
    cooldown: Annotated[Real, Field(le=1)] = 0.6
    """The learning rate falls to zero over this last share of the run, which is 1 for `cosine`."""
    rewarm_at: Whole = 0
    """Warm-up restarts at this step, as after `--more`."""
    grad_clip: Real = 1.0
    """Gradients are clipped to this norm. 0 is off."""

    @model_validator(mode="before")
    @classmethod
    def _follow_optimiser_and_schedule(cls, given: Settings) -> Settings:
        defaults = {"lr": default_lr(given.get("name", "muon"))}
        if given.get("schedule") == "cosine":  # As in most papers, it spans the whole run.
            defaults["cooldown"] = 1.0
        return defaults | given

    def is_cooling(self, step: int, steps: int) -> bool:
        """Returns whether the cool-down has begun within the first `step` of `steps` steps.

        From then on, the learning rate depends on the length of the run.
        """
        return step > (1 - self.cooldown) * steps


class TrainConfig(Section):
    steps: Whole = 650
    """A run takes this many steps, or fewer under `time`."""
    time: Duration | None = None
    """The whole process gets this long, such as `90s` or `10m`."""
    batch_size: Annotated[Count, Field(le=2**20)] = 24
    """A step has this many windows, over all processes."""
    micro_batch_size: Count | None = None
    """Gradients accumulate over micro-batches of this size.
    If unset, one fits a CPU's cache or half a GPU's memory."""
    window: Count | None = None
    """Trains on windows shorter than `block_size`, unless positions are learned."""
    eval_interval: Count = 250
    """Evaluations are this many steps apart."""
    first_eval: Whole = 0
    """An extra evaluation at this step saves a model early. 0 is off."""
    checkpoint_interval: Count | None = None
    """Saves `last.safetensors` every so many steps, or if unset every 45 s."""
    sample_length: Whole = 240
    """Samples for TensorBoard and the summary are this long. 0 is off."""
    seed: Whole = 1
    """The seed decides the initial weights, batches and dropout."""
    device: DeviceName = "auto"
    """Use `auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` uses 16 bits only where the hardware supports them."""
    compile: Switch = "auto"
    """`true` or `false` sets `torch.compile`. `auto` compiles long CUDA runs."""
    init_from: str | None = None
    """The run fine-tunes this checkpoint or run."""
    counted_characters: Count = 2**22
    """N-grams are counted in at most this many characters, from all over the text."""
    out_dir: str | None = None
    """Names the run folder, by default `runs/<name>`."""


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
