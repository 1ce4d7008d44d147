"""Converts the files that earlier releases saved: from format 1 to 2, and from 2 to today's 3."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gpt_cli.config.choices import TABLE_SIZES
from gpt_cli.config.schema import Config, Settings
from gpt_cli.runs.legacy import format_1, format_2
from gpt_cli.runs.legacy.retired import RETIRED, without_retired

if TYPE_CHECKING:
    from gpt_cli.runs.checkpoint import Header

EPOCH_ROUNDING = 0.0005  # The metrics give epochs to three decimals.

Tensors = dict[str, Tensor]


def migrate_header(
    version: int, header: dict[str, Any], weight_shapes: dict[str, list[int]]
) -> dict[str, Any]:
    if version == 1:
        header = format_1.migrate_header(header, weight_shapes)
    return format_2.migrate_header(header, weight_shapes)


def migrate_tensors(
    version: int, config: Config, weights: Tensors, state: Tensors
) -> tuple[Tensors, Tensors]:
    if version == 1:
        weights, state = format_1.migrate_tensors(config, weights, state)
    return format_2.migrate_weights(weights), state


def migrate_config(
    path: Path, settings: Settings, metadata: dict[str, Any] | None = None
) -> Settings:
    """Converts the settings of a config file, if a run of an earlier format wrote it.

    `metadata` is None for a file outside a run folder. For a run's own config.yaml it is the
    run.json beside it, and is empty if there is none, as in format 1.
    """
    with path.open("rb") as file:
        heading = file.readline()  # This also tells the format of a copy of a run's config.yaml.
    looks_like_format_1 = metadata == {} or format_1.CONFIG_HEADING in heading
    has_format_2_metadata = metadata and "format" not in metadata
    if looks_like_format_1 and "data.rules" not in settings:  # Format 2 added that setting.
        # The run's folder is now wherever its config.yaml is, so the stored path is dropped.
        settings = format_1.migrate_settings(settings) | {"train.out_dir": None}
        return format_2.migrate_settings(settings)
    if has_format_2_metadata or format_2.CONFIG_HEADING in heading:
        return format_2.migrate_settings(settings)
    return settings


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Migrates the settings in the contents of a run's run.json."""
    if "format" in metadata:  # Format 3 added this key.
        return metadata

    def migrate_text(text: dict[str, Any]) -> dict[str, Any]:
        return text | {"settings": format_2.migrate_settings(text["settings"])}

    return metadata | {
        "written": format_2.migrate_settings(metadata["written"]),
        "given": [key for key in metadata["given"] if key not in RETIRED],
        "source_settings": without_retired(metadata["source_settings"]),
        "text": migrate_text(metadata["text"]),
        "base_texts": [migrate_text(text) for text in metadata["base_texts"]],
    }


def migrate_row(row: dict[str, Any], progress: dict[str, Any]) -> dict[str, Any]:
    """Adds to an old row of metrics the number of characters that had been trained on by then.

    That follows from the row's epochs, but those are rounded too coarsely for a large text. So they
    are estimated from a checkpoint's `progress`, as if all steps were of one size, and the estimate
    is kept within the rounding error of the row's value.
    """
    if "characters" in row:
        return row
    if not progress["step"]:
        return row | {"characters": 0}
    epochs = row["step"] * progress["epochs"] / progress["step"]
    epochs = min(max(epochs, row["epochs"] - EPOCH_ROUNDING), row["epochs"] + EPOCH_ROUNDING)
    return row | {"characters": round(progress["characters"] * epochs / progress["epochs"])}


def reusable_settings(header: "Header") -> Settings:
    """Returns the settings to resume with. An old model counted no n-grams, so it has fewer."""
    unchosen = (*TABLE_SIZES, "train.counted_characters") if header.learned_table else ()
    return {key: value for key, value in header.config.settings().items() if key not in unchosen}
