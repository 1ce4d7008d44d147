"""Turning the files of format 2 into today's."""

from pathlib import Path
from typing import Any

from gpt_cli.config.schema import Settings

CONFIG_HEADING = b"# The settings of this run. Continue it:"


def wrote(config_file: Path) -> bool:
    """Returns whether this is the config.yaml of a format 2 run, or a copy of one."""
    with config_file.open("rb") as file:
        return CONFIG_HEADING in file.readline()


def migrate_settings(settings: Settings) -> Settings:
    """What format 2 called the current way to read and split a text is now an earlier one."""
    if settings.get("data.rules") == "current":
        return settings | {"data.rules": "format-2"}
    return settings


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    return header | {"settings": migrate_settings(header["settings"])}


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Migrates the settings that a run.json holds."""

    def migrate_text(text: dict[str, Any]) -> dict[str, Any]:
        return text | {"settings": migrate_settings(text["settings"])}

    return record | {
        "written": migrate_settings(record["written"]),
        "text": migrate_text(record["text"]),
        "base_texts": [migrate_text(text) for text in record["base_texts"]],
    }
