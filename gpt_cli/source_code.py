"""A fingerprint is a hash of source code, which shows whether the code has been edited."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

MAY_HAVE_DOCSTRING = (ast.Module, ast.ClassDef, ast.FunctionDef)


def fingerprint(*sources: str) -> str:
    """Returns a short hash of Python source code, without its comments, docstrings and layout."""
    code = "\n".join(map(_bare_code, sources))
    return hashlib.sha256(code.encode()).hexdigest()[:8]


def _bare_code(source: str) -> str:
    tree = ast.parse(textwrap.dedent(source))
    for node in ast.walk(tree):
        if isinstance(node, MAY_HAVE_DOCSTRING) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


@cache
def current_fingerprint(*methods: Callable[..., Any]) -> str | None:
    """Returns the fingerprint of the methods' source, or None if the source cannot be read."""
    try:
        return fingerprint(*map(inspect.getsource, methods))
    # For example, a replacement that was typed at a prompt has no source file.
    except (OSError, TypeError, SyntaxError):
        return None
