"""Converting the files of any earlier format, one format at a time, to the current one."""

from pathlib import Path
from typing import Any

from torch import Tensor

from gpt_cli.config.schema import Config, Settings
from gpt_cli.runs.legacy import format_1, format_2

Tensors = dict[str, Tensor]


def migrate_header(
    version: int, header: dict[str, Any], weight_shapes: dict[str, list[int]]
) -> dict[str, Any]:
    if version == 1:
        header = format_1.migrate_header(header, weight_shapes)
    return format_2.migrate_header(header)


def migrate_tensors(
    version: int, config: Config, step: int, weights: Tensors, state: Tensors
) -> tuple[Tensors, Tensors]:
    if version == 1:
        weights, state = format_1.migrate_tensors(config, step, weights, state)
    return format_2.migrate_weights(weights), state


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Converts the contents of a run.json. That of format 2 names no format."""
    return record if "format" in record else format_2.migrate_record(record)


def migrate_config(
    path: Path, settings: Settings, record: dict[str, Any] | None = None
) -> Settings:
    """Converts the settings of a config file, if a run of an earlier format wrote it.

    `record` is None for a file outside a run folder. For a run's own config.yaml it is the run.json
    beside it, and is empty if there is none, as in format 1.
    """
    if (record == {} and "data.rules" not in settings) or format_1.wrote(path, settings):
        settings = format_1.migrate_settings(settings) | {"train.out_dir": None}
        return format_2.migrate_settings(settings)
    if (record and "format" not in record) or format_2.wrote(path):
        return format_2.migrate_settings(settings)
    return settings
