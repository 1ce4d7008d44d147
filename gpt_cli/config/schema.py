"""The schema gives each setting's type, its default and its description in docs/config.md."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gpt_cli.config.values import (
    DeviceName,
    Duration,
    EncodingName,
    Fraction,
    Name,
    Names,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Switch,
)

Settings = dict[str, Any]  # by dotted key, such as "model.n_layer"

BUILTIN, STDIN = "builtin:", "-"
# Besides a field, an item's file or folder can give its category.
PATH_CATEGORIES = ("file", "folder")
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
    """Train on these files, folders, archives or patterns, or on `builtin:python-docs`."""
    format: Literal["text", "lines", "paragraphs", "records"] = "text"
    """The data is running text, or a list of such items."""
    column: Names | None = None
    """Read this field of a CSV, JSON or other tabular file."""
    separator: Name | None = None
    """This text, such as `%`, ends each record."""
    separator_position: Literal["line", "anywhere"] | None = None
    """The separator stands on a `line` of its own, or `anywhere`."""
    by: Name | None = None
    """Take each category from this field, or from the `file` or `folder`."""
    encoding: EncodingName = "utf-8"
    """Read the files in this encoding, such as `cp1252`."""
    errors: Literal["strict", "ignore"] = "strict"
    """Undecodable bytes and broken rows stop the run, or are dropped."""
    split: Literal["spread", "tail"] = "spread"
    """Take validation text from throughout the text, or from its end."""
    val_fraction: Fraction = 0.1
    """Hold out this share for validation. 0 trains on everything."""
    val_path: str | list[str] | None = None
    """Validate on this separate text instead of a held-out share."""
    url: Annotated[str | None, Field(pattern=r"^https?://")] = None
    """Download the text from this address if `path` does not exist."""
    sha256: Annotated[str | None, Field(pattern=r"^[0-9a-fA-F]{64}$")] = None
    """The downloaded file must have this SHA-256 hash."""
    rules: Literal["current", "format-1", "format-2"] = "current"
    """Read and split the text as this checkpoint format did."""

    @property
    def has_validation(self) -> bool:
        return self.val_fraction > 0 or self.val_path is not None

    def settings(self) -> Settings:
        return {f"data.{key}": value for key, value in self}


class ModelConfig(Section):
    preset: Literal["modern", "classic"] = "modern"
    """The preset sets the defaults of the other `model` keys."""
    n_layer: Annotated[NonNegativeInt, Field(le=256)] = 2
    """The model has this many Transformer blocks."""
    n_head: PositiveInt = 4
    """Each block has this many attention heads. The number must divide `n_embd`."""
    n_embd: Annotated[PositiveInt, Field(le=16384)] = 128
    """The embeddings and the residual stream have this many channels."""
    block_size: Annotated[PositiveInt, Field(le=8192)] = 256
    """The model sees at most this many characters of context."""
    dropout: Fraction = 0.0
    """Attention weights and sublayer outputs are dropped with this probability."""
    norm_position: Literal["pre", "post", "none"] = "pre"
    """LayerNorm comes before each sublayer, after the residual sum, or nowhere."""
    residual: bool = True
    """Add each sublayer's output to its input, instead of replacing the input."""
    positions: Literal["alibi", "learned", "rope", "none"] = "alibi"
    """This method tells the model where each character is."""
    attention_scale: Literal["head", "width"] = "head"
    """Divide attention scores by the square root of the head size or `n_embd`."""
    bias: bool = False
    """Give linear layers a bias, and norms a gain and a shift."""
    ff_ratio: Annotated[NonNegativeInt, Field(le=16)] = 2
    """The feed-forward layer is this many times as wide as `n_embd`."""
    activation: Literal["relu", "relu2", "gelu", "swiglu"] = "relu2"
    """The feed-forward layer uses this activation. `relu2` is ReLU squared."""
    small_embeddings: bool = True
    """Initialise embeddings with a standard deviation of 0.05 instead of 1."""
    token_shift: bool = True
    """Add a learned share of the previous position to each sublayer's input."""
    ngram_order: Annotated[PositiveInt, Field(le=16)] = 5
    """Count contexts of up to this many characters. 1 turns the table off."""
    ngram_longer: Annotated[NonNegativeInt, Field(le=4)] = 1
    """Also count this many longer contexts of characters."""
    ngram_words: Annotated[NonNegativeInt, Field(le=4)] = 3
    """Also count contexts of up to this many words."""
    ngram_outline: bool = False
    """Also count bracket n-grams, which skip closed brackets and track open ones."""
    ngram_entries: Annotated[PositiveInt, Field(le=2**28)] = 2**16
    """The n-gram table holds this many counts, of 4 bytes each."""
    base_ngram_entries: Annotated[NonNegativeInt, Field(le=2**28)] = 0
    """In fine-tuning, a second table holds this many counts of the base model's text."""
    word_rows: Annotated[NonNegativeInt, Field(le=2**22)] = 0
    """A learned embedding of words has this many rows. 0 turns it off."""
    repeats: bool = True
    """Look up what followed the same context earlier in the window."""
    recall: bool = True
    """Make one attention head of the last block an induction head."""
    tally: bool = False
    """Tell the model how often each character has occurred in the window."""
    line_column: bool = False
    """Embed each character's distance from the start of its line."""
    category: bool = False
    """With `data.by`, add the category's embedding at every position, not only the first."""

    @property
    def has_counts(self) -> bool:
        """Returns whether the model has an n-gram table, with counts from the training text."""
        return self.ngram_order > 1

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Settings) -> Settings:
        defaults = dict(CLASSIC) if given.get("preset") == "classic" else {}
        # An invalid value is ignored here, because its field's own validation reports it.
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            # If only one of `n_embd` and `n_head` is given, the other is chosen to fit it.
            if "n_embd" not in given:
                n_head = abs(int(given["n_head"]))
                defaults["n_embd"] = n_head * math.ceil(128 / n_head)
            else:
                defaults["n_head"] = math.gcd(int(given["n_embd"]), 4)
        return defaults | given


class OptimConfig(Section):
    name: str = "muon"
    """The optimiser is `muon`, `adamw`, `sgd` or one that you add."""
    lr: NonNegativeFloat = MUON_LR
    """This is the peak learning rate."""
    weight_decay: NonNegativeFloat = 0.1
    """This weight decay applies to matrices, and never to norms or biases."""
    distillation: Fraction = 0.0
    """This share of the loss is the distillation loss. 0 turns it off."""
    teacher_steps: PositiveInt = 100
    """The teacher averages the model's weights over about this many steps."""
    head_loss: NonNegativeFloat = 0.3
    """The auxiliary loss, which leaves out the n-gram mixer, has this weight."""
    warmup_steps: NonNegativeInt = 10
    """The learning rate rises to its peak over this many steps."""
    schedule: Literal["linear", "cosine"] = "linear"
    """The learning rate falls along a straight line, or along half a cosine."""
    cooldown: Annotated[NonNegativeFloat, Field(le=1)] = 0.6
    """The learning rate falls to zero over this final share of the run."""
    rewarm_at: NonNegativeInt = 0
    """The warm-up starts again at this step. `--more` sets it."""
    grad_clip: NonNegativeFloat = 1.0
    """Clip the gradient to this norm. 0 turns clipping off."""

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
    steps: NonNegativeInt = 650
    """Train for this many steps, or for fewer if `time` runs out."""
    time: Duration | None = None
    """The whole command has this time budget, such as `90s` or `10m`."""
    batch_size: Annotated[PositiveInt, Field(le=2**20)] = 24
    """Each step trains on this many windows, summed over all processes."""
    micro_batch_size: PositiveInt | None = None
    """Accumulate gradients over micro-batches of this many windows."""
    window: PositiveInt | None = None
    """Train on windows of this many characters, at most `block_size`."""
    eval_interval: PositiveInt = 250
    """Measure the validation loss every this many steps."""
    first_eval: NonNegativeInt = 0
    """Also evaluate at this step, to save a model early. 0 turns this off."""
    checkpoint_interval: PositiveInt | None = None
    """Save `last.safetensors` every this many steps. If unset, save every 45 seconds."""
    sample_length: NonNegativeInt = 240
    """Samples for TensorBoard and the summary have this length. 0 turns them off."""
    seed: NonNegativeInt = 1
    """The seed decides the initial weights, the batches and dropout."""
    device: DeviceName = "auto"
    """Train on `auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` uses 16 bits only where the hardware supports them."""
    compile: Switch = "auto"
    """`true` or `false` turns `torch.compile` on or off. `auto` compiles long CUDA runs."""
    init_from: str | None = None
    """Fine-tune this checkpoint or run."""
    counted_characters: PositiveInt = 2**22
    """Count n-grams in at most this many characters, taken from throughout the text."""
    out_dir: str | None = None
    """Save the run in this folder. If unset, the folder is `runs/<name>`."""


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
