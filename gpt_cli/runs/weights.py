"""Builds a model, loads saved weights into it, and notices if its code has been edited since.

A checkpoint stores the source hash of the model's code, and the probe loss, which is the model's
loss on some fixed ids. If both differ now, an edit has changed the results.
"""

import math
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.device import device_of
from gpt_cli.errors import GptError
from gpt_cli.kernels.install import plain_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.runs.checkpoint import Checkpoint, Header, Size
from gpt_cli.runs.legacy.learned_table import LearnedLookups, LearnedTable
from gpt_cli.source_code import source_hash
from gpt_cli.terminal import join_first, notify

# PyTorch's meta device has shapes but no data. It takes a second to start, so small models skip it.
LARGE_MODEL = 10**8  # parameters
PROBE_TOLERANCE = 0.02


def meta_model(
    config: ModelConfig, characters: str, learned: LearnedTable | None = None
) -> GPT | None:
    """Returns the model on the meta device, where it takes no memory, or None if it is small.

    This lets callers check a large model's size and shapes before they allocate it.
    """
    # This is a rough count of the parameters, most of which are in rows of n_embd numbers.
    rows = 16 * max(config.ff_ratio, 1) * config.n_layer * config.n_embd + 2 * len(characters)
    table = config.ngram_entries + config.base_ngram_entries
    if learned:
        table += learned.parameters(config.n_embd)
    if (rows + config.block_size) * config.n_embd + table < LARGE_MODEL:
        return None
    with torch.device("meta"):
        return _build(config, characters, learned)


def _build(config: ModelConfig, characters: str, learned: LearnedTable | None) -> GPT:
    model = GPT(config, characters)
    if learned:
        model.lookups = LearnedLookups(config, characters, learned)
    return model


def size_of(model: GPT) -> Size:
    entries = sum(model.lookups.table(name).entries.numel() for name in model.lookups.tables)
    weights = sum(weight.numel() for weight in model.parameters())
    matrices = sum(each.weight.numel() for each in model.modules() if isinstance(each, nn.Linear))
    return Size(parameters=weights + entries, table_parameters=entries, matrix_parameters=matrices)


def restore(saved: Checkpoint) -> GPT:
    """Builds the checkpoint's model, loads its weights and returns it in eval mode."""
    header = saved.header
    arguments = header.config.model, header.vocabulary, header.learned_table
    with torch.random.fork_rng(devices=[]):  # Loading must not use up random numbers.
        # Before allocating a large model, check that the file holds its weights.
        if empty := meta_model(*arguments):
            _check_fit(empty, saved.weights)
        model = _build(*arguments).eval()
        _check_fit(model, saved.weights)
        model.load_state_dict(saved.weights)
        if has_other_code(header) and not math.isclose(
            probe_loss(model), header.probe_loss or 0, abs_tol=PROBE_TOLERANCE
        ):
            notify(
                "The code in gpt_cli/model has changed since this checkpoint was saved, and now "
                "gives different results. Undo the edit, or train again."
            )
    return model


def has_other_code(header: Header) -> bool:
    """Returns whether the model's code has changed since this checkpoint was saved, if known."""
    return header.probe_loss is not None and header.provenance.code != model_source_hash()


@torch.inference_mode()
def probe_loss(model: GPT) -> float:
    ids = torch.arange(min(model.config.block_size, 16) + 1, device=device_of(model))
    ids = (7 * ids) % model.vocab_size
    return F.cross_entropy(plain_copy(model)(ids[None, :-1])[0], ids[1:]).item()


@cache
def model_source_hash() -> str:
    """Returns the source hash of the code that turns weights and ids into logits."""
    return _hash_of_files("model/**/*.py")


@cache
def training_source_hash() -> str:
    """Returns the source hash of the code that turns a text and settings into weights."""
    in_planning = "planning/initial_state.py", "planning/fine_tune.py"
    in_data = "data/batches.py", "data/folds.py"
    return _hash_of_files("training/**/*.py", "kernels/*.py", *in_planning, *in_data)


def _hash_of_files(*patterns: str) -> str:
    package = Path(__file__).parents[1]
    files = sorted((file for each in patterns for file in package.glob(each)), key=Path.as_posix)
    return source_hash(*(file.read_text("utf-8") for file in files))


def _check_fit(model: GPT, weights: dict[str, Tensor]) -> None:
    wanted = {name: list(weight.shape) for name, weight in model.state_dict().items()}
    held = {name: list(weight.shape) for name, weight in weights.items()}
    problems = {
        "The checkpoint lacks": [name for name in wanted if name not in held],
        "The model has no place for": sorted(held.keys() - wanted.keys()),
        "These have another shape": [
            f"{name} ({held[name]} in the file, {shape} in the model)"
            for name, shape in wanted.items()
            if held.get(name, shape) != shape
        ],
    }
    lines = [f"  {kind}: {join_first(names, 6)}" for kind, names in problems.items() if names]
    if lines:
        heading = (
            "The checkpoint does not fit the code in gpt_cli/model. A checkpoint needs the code "
            "that trained it, so restore that code, or train again."
        )
        raise GptError("\n".join([heading, *lines]))
