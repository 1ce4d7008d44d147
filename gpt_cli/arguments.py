"""Checking what Python callers pass, so that a mistake is a GptError and not a stray exception."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpt_cli.errors import GptError

PathName = str | os.PathLike[str]
Value = TypeVar("Value")


def checked(value: object, kind: type[Value], name: str) -> Value:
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
    return path.expanduser() if path.parts[:1] == ("~",) else path  # ~notes.txt names no user


def as_paths(value: object, name: str) -> list[Path]:
    """A lone path is a list of one."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [as_path(each, name) for each in (value if several else [value])]  # type: ignore[attr-defined]
