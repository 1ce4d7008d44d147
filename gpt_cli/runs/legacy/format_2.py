"""Converting the files of format 2 to the current format."""

from typing import Any

import torch
from torch import Tensor

from gpt_cli.config.schema import Settings
from gpt_cli.runs.legacy.retired import RETIRED, without_retired

CONFIG_HEADING = b"# The settings of this run. Continue it:"
CODES, SCALES = "/codes", "/scales"


def migrate_settings(settings: Settings) -> Settings:
    """Drops retired settings, and renames the data.rules value "current" to "format-2".

    The way of reading and splitting a text that format 2 called current is now an earlier one.
    """
    settings = without_retired(settings)
    if settings.get("data.rules") == "current":
        return settings | {"data.rules": "format-2"}
    return settings


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    settings, table = header["settings"], None
    if settings["model.ngram_order"] > 1 or settings["model.repeats"]:
        table = {"rows": settings["model.ngram_rows"], "width": settings["model.ngram_width"]}
    progress = header["progress"] | {"evaluated": header["progress"].get("val_loss") is not None}
    settings = migrate_settings(settings)
    return header | {"settings": settings, "progress": progress, "learned_table": table}


def migrate_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Renames the lookups' weights, and unpacks a large learned table from 4-bit quantisation."""
    weights = {name: t for name, t in tensors.items() if not name.endswith((CODES, SCALES))}
    for name in (name.removesuffix(CODES) for name in tensors if name.endswith(CODES)):
        codes, scales = tensors[name + CODES], tensors[name + SCALES]
        weights[name] = torch.cat([codes & 15, codes >> 4], dim=1).float().sub_(7).mul_(scales)
    return {name.replace("embedding.lookups.", "lookups."): w for name, w in weights.items()}


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Migrates the settings that a run.json holds. That of format 2 names no format."""
    if "format" in record:
        return record

    def migrate_text(text: dict[str, Any]) -> dict[str, Any]:
        return text | {"settings": migrate_settings(text["settings"])}

    return record | {
        "written": migrate_settings(record["written"]),
        "given": [key for key in record["given"] if key not in RETIRED],
        "source_settings": without_retired(record["source_settings"]),
        "text": migrate_text(record["text"]),
        "base_texts": [migrate_text(text) for text in record["base_texts"]],
    }
