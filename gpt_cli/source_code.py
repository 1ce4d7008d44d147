"""Fingerprints of source code, which show whether it has been edited."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any


def fingerprint(*sources: str) -> str:
    """Returns a short hash of the sources. It ignores comments and layout, but not docstrings."""
    code = "\n".join(ast.unparse(ast.parse(textwrap.dedent(source))) for source in sources)
    return hashlib.sha256(code.encode()).hexdigest()[:8]


@cache
def current_fingerprint(*methods: Callable[..., Any]) -> str | None:
    """Returns the fingerprint of the methods' source, or None if the source cannot be read."""
    try:
        return fingerprint(*map(inspect.getsource, methods))
    # For example, a replacement that was typed at a prompt has no source file.
    except (OSError, TypeError, SyntaxError):
        return None
