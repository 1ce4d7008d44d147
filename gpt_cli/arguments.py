"""Checks the Python API's arguments, so that a mistake raises a clear `GptError`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpt_cli.errors import GptError

PathName = str | os.PathLike[str]
Value = TypeVar("Value")


def check_type(value: object, kind: type[Value], name: str) -> Value:
    """Returns `value` if it has the type `kind`, and raises `GptError` otherwise."""
    if not isinstance(value, kind):
        raise GptError(f"{name} should be of type {kind.__name__}, not {value!r:.60}.")
    return value


def as_settings(value: object, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise GptError(f"{name} should be a dictionary of settings, not {value!r:.60}.")
    return value or {}


def as_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise GptError(f"{name} should be a path, not {value!r:.60}.")
    path = Path(value)
    # Only a bare ~ is expanded, because ~notes.txt names a file and not a user.
    return path.expanduser() if path.parts[:1] == ("~",) else path


def as_paths(value: object, name: str) -> list[Path]:
    """Converts one path or several to a list of paths."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [as_path(each, name) for each in value]
    return [as_path(value, name)]
