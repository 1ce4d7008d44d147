"""Telling whether code has been edited."""

import ast
import hashlib
import textwrap


def fingerprint(*sources: str) -> str:
    """Comments and layout do not count."""
    code = "\n".join(ast.unparse(ast.parse(textwrap.dedent(source))) for source in sources)
    return hashlib.sha256(code.encode()).hexdigest()[:8]
