"""Patterns that would fill the memory, or that cannot be read, are refused."""

import pytest

from gpt_cli import GptError
from gpt_cli.config.sampling import Sampling


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r".{50}\n.{50}\n.{50}", "\n".join(["a" * 50] * 3)),
        (r"(a.){50}(b.){50}(c.){50}", "a-" * 50 + "b-" * 50 + "c-" * 50),
        (r"a{99}|b{99}|c{99}", "b" * 99),
        (r"(.{1,80}\n){4}[{999}]{500}\p{L}{500}", "a\n" * 4 + "9" * 500 + "é" * 500),
        (r"(?x) a{50} b{50} c{50}  # (three runs){999}", "a" * 50 + "b" * 50 + "c" * 50),
    ],
    ids=range(5),
)
def test_repeats_that_follow_each_other_are_accepted(pattern, text):
    assert Sampling.parse({"match": pattern}).pattern.fullmatch(text)


@pytest.mark.parametrize(
    "pattern",
    [
        "(a{400}){400}",
        "(a{400}[(]){400}",
        r"(a{400}\(){400}",
        "(a{400})(?#note){400}",
        "(?x)(a{4 0 0} # (\n) {400}",
        "(" * 17 + "a" + ")+" * 17,
        "a{" + "9" * 5000 + "}",
    ],
    ids=range(7),
)
def test_a_pattern_that_would_fill_the_memory_is_refused(pattern):
    with pytest.raises(GptError, match="too large"):
        Sampling.parse({"match": pattern})


@pytest.mark.parametrize(
    "pattern", ["(?a)(?u)a", "(?V0)(?V1)a", "a)", "[a", "{2}", "(" * 5000], ids=range(6)
)
def test_whatever_the_library_refuses_is_explained(pattern):
    with pytest.raises(GptError, match="not a regular expression"):
        Sampling.parse({"match": pattern})
