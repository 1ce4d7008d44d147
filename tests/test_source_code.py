"""A source hash follows the code, and ignores its comments and docstrings."""

from gpt_cli.source_code import source_hash


def test_only_an_edit_to_the_code_itself_changes_its_source_hash():
    plain = source_hash("def double(x):\n    return 2 * x")
    assert source_hash('def double(x):\n    """Doubles."""\n    return 2 * x  # twice') == plain
    assert source_hash("def double(x):\n    return 3 * x") != plain
    assert source_hash("x = '#', 1") != source_hash("x = '#', 2")
    assert source_hash("if x:\n    a()\n    b()") != source_hash("if x:\n    a()\nb()")


def test_code_after_a_string_of_several_lines_still_counts():
    source = 'TEMPLATE = """a\n"""\nscale = 1\ndef f():\n    """Explains."""\n'
    assert source_hash(source) != source_hash(source.replace("scale = 1", "scale = 2"))
    assert source_hash(source) == source_hash(source.replace("Explains", "Describes"))
