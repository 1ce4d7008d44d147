"""Converts what an earlier release saved, in checkpoint format 2, to the current format.

Where models now have n-gram counts, those of format 2 had a learned table of vectors.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gpt_cli.config.schema import Settings
from gpt_cli.runs.legacy.retired import without_retired

CONFIG_HEADING = b"# The settings of this run. Continue it:"  # marks a config.yaml of format 2
CODES, SCALES = "/codes", "/scales"  # the suffixes of the two tensors that hold a quantised weight
LINEAR_LAYERS = ("qkv", "up", "gate", "out", "widen", "head")


def migrate_settings(settings: Settings) -> Settings:
    """Drops retired settings, and renames the data.rules value "current" to "format-2".

    The way of reading and splitting a text that format 2 called current is now an earlier one.
    """
    settings = without_retired(settings)
    if settings.get("data.rules") == "current":
        return settings | {"data.rules": "format-2"}
    return settings


def migrate_header(header: dict[str, Any], shapes: dict[str, list[int]]) -> dict[str, Any]:
    """Returns a checkpoint's header with the fields that format 2 lacked, and current settings."""
    settings, table = header["settings"], None
    if settings["model.ngram_order"] > 1 or settings["model.repeats"]:
        table = {"rows": settings["model.ngram_rows"], "width": settings["model.ngram_width"]}
    progress = header["progress"] | {"evaluated": header["progress"].get("val_loss") is not None}
    progress["characters"] = _trained_characters(header)
    endings = tuple(f"{layer}.weight" for layer in LINEAR_LAYERS)
    parameters = sum(math.prod(shape) for name, shape in shapes.items() if name.endswith(endings))
    return header | {
        "settings": migrate_settings(settings),
        "size": header["size"] | {"matrix_parameters": parameters},
        "progress": progress,
        "learned_table": table,
    }


def _trained_characters(header: dict[str, Any]) -> int:
    """Works out how many characters a checkpoint was trained on, which format 2 did not store."""
    settings, progress = header["settings"], header["progress"]
    if settings["data.format"] != "text" or header["provenance"].get("changes"):
        # With items of any length, or with changed settings, the steps may have differed in size.
        return round(progress["epochs"] * progress["train_characters"])
    window = min(settings["train.window"] or math.inf, settings["model.block_size"])
    if settings.get("data.by"):  # A category token takes one position.
        window -= 1
    return progress["step"] * settings["train.batch_size"] * window


def migrate_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Gives the weights their current names, and unpacks a learned table that was quantised."""
    weights = {name: t for name, t in tensors.items() if not name.endswith((CODES, SCALES))}
    for name in (name.removesuffix(CODES) for name in tensors if name.endswith(CODES)):
        codes, scales = tensors[name + CODES], tensors[name + SCALES]
        # Each byte holds two codes of 4 bits, and a code stands for (code - 7) * scale.
        weights[name] = torch.cat([codes & 15, codes >> 4], dim=1).float().sub_(7).mul_(scales)
    return {name.replace("embedding.lookups.", "lookups."): w for name, w in weights.items()}
