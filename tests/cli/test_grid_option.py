"""`gpt sweep --grid` splits its values at the right commas."""

import pytest

from gpt_cli.cli.sweep import parse_grid


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a, b", ["a", "b"]),
        ("[a,b]", ["a", "b"]),
        ("a,[q,a]", ["a", ["q", "a"]]),
        ("[q, a], [a,q]", [["q", "a"], ["a", "q"]]),
        ("[[q,a],a]", [["q", "a"], "a"]),
        ('"[q,a]","x,""y""",null', [["q", "a"], 'x,"y"', None]),
        ("ch[12].txt,[x,y", ["ch[12].txt", "[x", "y"]),
    ],
)
def test_a_comma_inside_a_list_or_quotes_does_not_split_a_grid_value(text, values):
    assert parse_grid([f"data.column={text}"]) == {"data.column": values}
