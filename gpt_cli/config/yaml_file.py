"""Reads a YAML config as dotted keys and text: `steps: 9` under `train:` is "train.steps", "9"."""

import re
from collections.abc import Iterator
from pathlib import Path

import webencodings
import yaml

from gpt_cli.errors import GptError

MAX_BYTES = 16 * 2**20  # The limit is high because a run's config lists every file that was named.
NESTING = "settings nest only as a section, a key, and a value or a list of values"
BACKSLASH = "in double quotes a backslash starts an escape: use single quotes or forward slashes"

Value = str | list[str] | None


def read_yaml(path: Path) -> Iterator[tuple[str, Value, str]]:
    """Yields each setting's key, its value, and its place for messages: "config.yaml, line 7"."""
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise GptError(f"{path} is over {MAX_BYTES // 2**20} MB, the limit for a config.")
    try:
        text, _ = webencodings.decode(raw, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise GptError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    root = _parse(text, str(path))
    if isinstance(root, yaml.MappingNode):
        yield from _settings(root, "", path, {})
    elif root is not None:
        raise GptError(f"{path} should hold sections such as 'data:'. `gpt init` writes one.")


def read_value(text: str, location: str) -> Value:
    """Parses the value of a `--set`, which is plain text unless it is a [list] or null."""
    if text.startswith("[") and text.endswith("]") and (node := _parse(text, location)):
        return _value(node, location)
    return None if text in ("", "~", "null") else text


def _parse(text: str, name: str) -> yaml.Node | None:
    try:
        # Composing nodes instead of loading objects keeps scalars as text, keeps repeated keys, and
        # does not expand aliases.
        return yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise GptError(f"{name} is nested too deeply: {NESTING}.") from None
    except yaml.MarkedYAMLError as error:
        lines = [*text.splitlines(), ""]
        line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        fences = [n for n, each in enumerate(lines) if each.lstrip().startswith("```")]
        no_break_spaces = [n for n, each in enumerate(lines[: line + 1]) if "\xa0" in each]
        if fences:
            line = fences[0]
            cause = "a code fence is not YAML: delete the ``` lines"
        elif no_break_spaces:
            line = no_break_spaces[-1]
            cause = "YAML does not allow a no-break space here: type an ordinary space"
        elif "\t" in lines[line]:
            cause = "YAML does not allow a tab here: use spaces"
        elif "\\" in lines[line] and '"' in lines[line]:
            cause = BACKSLASH
        else:
            cause = f"{error.problem}. Write 'key: value', indented under its section"
        raise GptError(f"{name}, line {line + 1}: {cause}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise GptError(f"{name}, line {line} has a control character. Save it as UTF-8.") from None


def _settings(
    mapping: yaml.MappingNode, prefix: str, path: Path, lines: dict[str, int]
) -> Iterator[tuple[str, Value, str]]:
    """Yields the settings of a mapping. `lines` collects the line of each key in the file."""
    for name, node in mapping.value:
        line = name.start_mark.line + 1
        location = f"{path}, line {line}"
        if not isinstance(name, yaml.ScalarNode):
            raise GptError(f"{location}: {NESTING}.")
        key = prefix + name.value
        if "\N{NO-BREAK SPACE}" in key:
            key = key.replace("\N{NO-BREAK SPACE}", " ").strip()
            raise GptError(f"{location}: {key} has no-break spaces. Type ordinary spaces instead.")
        if key in lines:
            raise GptError(f"{location}: {key} is a duplicate of line {lines[key]}. Keep one.")
        lines[key] = line
        if isinstance(node, yaml.MappingNode) and not prefix:
            yield from _settings(node, f"{key}.", path, lines)
        else:
            yield key, _value(node, location), location


def _value(node: yaml.Node, location: str) -> Value:
    if isinstance(node, yaml.SequenceNode):
        return [_scalar(item, location) for item in node.value]
    return None if node.tag.endswith(":null") else _scalar(node, location)


def _scalar(node: yaml.Node, location: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise GptError(f"{location}: {NESTING}.")
    # A Windows path in double quotes, such as "C:\new", gets a control character from its `\n`.
    if node.style == '"' and re.search("[\0-\x1f\x85\xa0\u2028\u2029]", node.value):
        raise GptError(f"{location}: {BACKSLASH}.")
    return node.value
