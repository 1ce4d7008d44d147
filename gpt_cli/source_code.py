"""A source hash is a short hash of source code, which shows whether the code has been edited."""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

# This matches a docstring or a comment. It also matches a string, which it captures, so that a `#`
# inside one is not taken for a comment. Parsing the code would add 0.2 s to the start of every run.
PROSE = re.compile(
    r'''^ *""".*?"""|(""".*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|#[^\n]*''', re.M | re.S
)


def source_hash(*sources: str) -> str:
    """Returns a short hash of Python source code, without comments, docstrings and blank lines."""
    code = PROSE.sub(r"\1", "\n".join(sources))
    lines = filter(None, map(str.rstrip, code.splitlines()))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]


@cache
def current_source_hash(*methods: Callable[..., Any]) -> str | None:
    """Returns the source hash of the methods, or None if their source cannot be read."""
    try:
        return source_hash(*map(inspect.getsource, methods))
    # For example, a replacement that was typed at a prompt has no source file.
    except (OSError, TypeError):
        return None
