"""Telling whether code has been edited."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any


def fingerprint(*sources: str) -> str:
    """Comments and layout do not count."""
    code = "\n".join(ast.unparse(ast.parse(textwrap.dedent(source))) for source in sources)
    return hashlib.sha256(code.encode()).hexdigest()[:8]


@cache
def current_fingerprint(*methods: Callable[..., Any]) -> str | None:
    try:
        return fingerprint(*map(inspect.getsource, methods))
    except (OSError, TypeError, SyntaxError):  # such as a replacement typed at a prompt
        return None
