"""Converting the files that earlier releases saved: from format 1 to 2, and from 2 to today's 3."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gpt_cli.config.choices import TABLE_SIZES
from gpt_cli.config.schema import Config, Settings
from gpt_cli.runs.legacy import format_1, format_2

if TYPE_CHECKING:
    from gpt_cli.runs.checkpoint import Header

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
    path: Path, settings: Settings, record: dict[str, Any] | None = None
) -> Settings:
    """Converts the settings of a config file, if a run of an earlier format wrote it.

    `record` is None for a file outside a run folder. For a run's own config.yaml it is the run.json
    beside it, and is empty if there is none, as in format 1.
    """
    with path.open("rb") as file:
        heading = file.readline()  # This also tells the format of a copy of a run's config.yaml.
    if "data.rules" not in settings and (record == {} or format_1.CONFIG_HEADING in heading):
        settings = format_1.migrate_settings(settings) | {"train.out_dir": None}
        return format_2.migrate_settings(settings)
    if (record and "format" not in record) or format_2.CONFIG_HEADING in heading:
        return format_2.migrate_settings(settings)
    return settings


def reusable_settings(header: "Header") -> Settings:
    """Returns the saved settings. For an old model, those of the counts are yet to be chosen."""
    unchosen = (*TABLE_SIZES, "train.counted_characters") if header.learned_table else ()
    return {key: value for key, value in header.config.settings().items() if key not in unchosen}
