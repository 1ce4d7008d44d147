"""Converts runs of format 1, the oldest file format, and finds a text's files as they did."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from gpt_cli.config.encodings import REGIONAL_CODE_PAGES
from gpt_cli.config.schema import Config, Settings
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.text_files import Finder
from gpt_cli.source_code import source_hash

CONFIG_HEADING = b"# Every setting of this run."
# Format 1 lacked these settings, and behaved as if they had these values.
IMPLIED = {
    "data.split": "tail",
    "data.rules": "format-1",
    "model.activation": "relu",
    "model.ngram_longer": 0,
    "model.ngram_words": 0,
    "model.ngram_width": 0,
    "model.repeats": False,
    "model.recall": False,
    "model.tally": False,
    "model.ngram_outline": False,
}
TABLE, RENAMED_TABLE = "embedding.ngrams.weight", "embedding.lookups.ngrams.table.weight"
# Format 1 saved the optimiser's state by number, and numbered a block's parameters in this order.
BLOCK_PARAMETERS = (
    "norm1.weight", "norm1.bias", "shift1.share", "attention.qkv.weight", "attention.out.weight",
    "attention.out.bias", "norm2.weight", "norm2.bias", "shift2.share", "feed_forward.up.weight",
    "feed_forward.up.bias", "feed_forward.out.weight", "feed_forward.out.bias",
)  # fmt: skip


def migrate_settings(settings: Settings) -> Settings:
    window = settings.get("train.window") or settings.get("model.block_size")
    replaced = {"train.window": window}
    # Outside Windows, the code page that was meant is unknown, so assume cp1252. If that is wrong,
    # the text's hash will not match.
    if os.name != "nt" and str(settings.get("data.encoding")).lower() in REGIONAL_CODE_PAGES:
        replaced["data.encoding"] = "cp1252"
    implied_by_bias = {"model.small_embeddings": bool(settings.get("model.bias"))}
    return IMPLIED | implied_by_bias | settings | replaced


def migrate_header(header: dict[str, Any], shapes: dict[str, list[int]]) -> dict[str, Any]:
    size = {
        "parameters": sum(map(math.prod, shapes.values())),
        "table_parameters": math.prod(shapes.get(TABLE, [0])),
    }
    # Format 1 did not save which base model was fine-tuned, so each run gets a made-up one.
    tuned = header["settings"]["train.init_from"] is not None
    base = f"unknown-{source_hash(repr(header['progress']))}" if tuned else None
    # Format 1 did not save the text's size. This estimate is too low beyond a million characters.
    share = header["settings"]["data.val_fraction"]
    characters = int(header["progress"]["val_characters"] * (1 - share) / share)
    return header | {
        "progress": header["progress"] | {"train_characters": characters},
        "settings": migrate_settings(header["settings"]),
        "size": size,
        "raw_tables": True,
        "provenance": {"code": "format 1", "base": base},
    }


def migrate_tensors(
    config: Config, weights: dict[str, Tensor], state: dict[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Renames the n-gram table, and keys the optimiser's state by name instead of by number.

    The state of that table is dropped, since it is never trained again.
    """
    weights = {RENAMED_TABLE if name == TABLE else name: w for name, w in weights.items()}
    if not state:
        return weights, state
    layers = range(config.model.n_layer)
    in_blocks = [f"blocks.{n}.{name}" for n in layers for name in BLOCK_PARAMETERS]
    inner = [name for name in [*in_blocks, "norm.weight", "norm.bias"] if name in weights]
    embeddings = ["embedding.characters.weight", "embedding.positions.weight"]
    embeddings = [name for name in embeddings if name in weights]
    matrices = [name for name in inner if weights[name].dim() == 2]
    vectors = [name for name in inner if weights[name].dim() == 1]

    # An old key such as "1.4" means tensor 4 of parameter group 1.
    state_by_name = {key: tensor for key, tensor in state.items() if key == "loss_scale"}
    adamw_groups = {0: [*embeddings, *matrices, "head.weight"], 1: vectors}
    if config.optim.name == "muon":
        adamw_groups = {1: embeddings, 2: ["head.weight"], 3: vectors}
        by_shape = defaultdict(list)
        for name in matrices:
            by_shape[weights[name].shape].append(name)
        for index, names in enumerate(by_shape.values()):
            momenta = zip(names, state[f"0.{index}"], strict=True)
            state_by_name |= {f"{name}/momentum": momentum for name, momentum in momenta}
    for group, names in adamw_groups.items():
        keys = [f"{name}/{kind}" for kind in ("mean", "square", "step") for name in names]
        state_by_name |= {key: state[f"{group}.{index}"] for index, key in enumerate(keys)}
    return weights, state_by_name


def text_files(paths: str | list[str]) -> list[File]:
    finder = Finder(ReadOptions(file_types=(), utf8_zip_names=False), is_run=lambda folder: False)
    files = []
    for path in as_list(paths):
        # If no file is found, `Finder` handles the path and reports anything that is missing.
        files += [*map(File, _walk(Path(path)))] or finder.find(path)
    return sorted(files, key=lambda file: file.path)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if "metrics.jsonl" not in names:
            yield from (Path(parent, name) for name in names if not name.startswith("."))
