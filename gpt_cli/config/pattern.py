"""Compiles the regular expression of `gpt sample --match`, unless it would fill the memory."""

import re
import unicodedata

import regex

from gpt_cli.errors import GptError, option

# The library writes repeats out, so that `(a{1000}){1000}` has a million parts to keep in memory.
MAX_PATTERN_SIZE = 10**5

# These match the syntax of a regular expression: `\d`, `[a-z]`, `{2,5}`, `(?#note)` and `(?i)`.
ESCAPE = r"\\[pPN]\{[\w\s=:^&./-]*\}|\\."
CHARACTER_CLASS = r"\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*+\]"
REPEAT = r"(?:\{(?P<count>[0-9]+)(?:,[0-9]*)?\}|(?P<plus>\+)|[*?])[?+]?"
COMMENT = r"\(\?\#(?:\\.|[^)\\])*\)"
FLAGS = r"\(\?(?:[abefiLmprsuwx-]|V[01])*\)"
PART = re.compile(rf"(?s){ESCAPE}|{CHARACTER_CLASS}|{REPEAT}|(?P<skipped>{COMMENT}|{FLAGS})|.")
# After the flag (?x), spaces and the rest of a line from # on mean nothing.
VERBOSE_FLAG = re.compile(r"\(\?\w*x")
VERBOSE_SPACE = re.compile(rf"(?s)({ESCAPE}|{CHARACTER_CLASS}|{COMMENT})|\s|\#[^\n]*")


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compiles a pattern with the `regex` library, which can put a time limit on a match."""
    if _expanded_size(pattern) > MAX_PATTERN_SIZE:
        raise GptError(
            f"{option('match')} is too large: with its repeats written out, it would have over "
            f"{MAX_PATTERN_SIZE:,} parts. Lower its repeat counts, especially nested ones."
        )
    try:
        return regex.compile(unicodedata.normalize("NFC", pattern), regex.DOTALL)
    except Exception as error:  # The library raises many kinds besides its own `regex.error`.
        advice = " For any text, write .* and not *." if "nothing to repeat" in str(error) else ""
        raise GptError(f"{option('match')} is not a regular expression: {error}.{advice}") from None


def _expanded_size(pattern: str) -> int:
    """Estimates the size of the compiled pattern, which holds a copy for each required repeat.

    Repeats that follow each other add up, and repeats inside each other multiply.
    """
    if VERBOSE_FLAG.search(pattern):
        pattern = VERBOSE_SPACE.sub(r"\1", pattern)
    groups = [[0]]  # For each open bracket, this holds the sizes of the parts in it so far.
    for part in PART.finditer(pattern):
        if part["count"]:
            count = int(part["count"].lstrip("0")[:10] or 0)  # Ten digits are far too many already.
            groups[-1][-1] *= count + 1  # The optional repeats, if any, share one more copy.
        elif part["plus"]:
            groups[-1][-1] *= 2
        elif part[0] == "(":
            groups.append([0])
        elif part[0] == ")" and len(groups) > 1:
            size = sum(groups.pop())
            groups[-1].append(size)
        elif not part["skipped"]:
            groups[-1].append(1)
    return sum(map(sum, groups))
