"""Suggests an option if a text's beginning shows that it may not be read as the user meant."""

import re
import unicodedata
from collections.abc import Collection

from gpt_cli.config.schema import PATH_CATEGORIES, DataConfig
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular.cell_rows import CellRows
from gpt_cli.data.reading.tabular.file_types import detect_file_type
from gpt_cli.data.reading.tabular.javascript import ASSIGNMENT
from gpt_cli.data.reading.tabular.rows import NUMBER_LIKE, TabularText
from gpt_cli.terminal import quoted

WEB_PAGE = re.compile(r"(?is)(\s*(<\?xml[^>]*>|<!--.*?-->))*+\s*<(!doctype\s+html|html|head)\b")
ISO_2022_JP = re.compile("\x1b\\$[@B][!-~]+\x1b\\([BJ]")
SPECIAL_TOKEN = re.compile(r"<\|(endoftext|end_of_text)\|>")
ONE_LINE_LIST = re.compile(r"\s*([^,\n]{1,40},){9,}[^,\n]{0,40}\s*")
JSON_ROWS = re.compile(r'\[\s*\{\s*"')
SENTENCE_MARKS = re.compile("[。、，．！？「」]")  # Chinese and Japanese punctuation
MANY_CATEGORIES = 100


def suggestion_for_text(file: File, beginning: str, data: DataConfig) -> str | None:
    # The Japanese encoding ISO-2022-JP uses only ASCII bytes, so it passes for valid UTF-8.
    if escaped := ISO_2022_JP.search(beginning):
        example = escaped[0].encode().decode("iso-2022-jp", "replace")
        return (
            "This text has escape codes, which are being learnt as they are. With "
            f"--encoding iso-2022-jp it would read: {example:.40}"
        )
    if data.column or data.separator:  # The user has already said how the text is laid out.
        return None
    if WEB_PAGE.match(beginning):
        return (
            f"{file} is a web page, and is being learnt with its HTML markup. For its words "
            "alone, save the page as plain text."
        )
    if token := SPECIAL_TOKEN.search(beginning):
        flag = quoted(["--separator", token[0]])
        return f"This text has {token[0]} in it. To end an item at each one, pass {flag}."
    if ONE_LINE_LIST.fullmatch(beginning):
        return "This looks like a list on one line. To learn its items, pass --separator ','."
    if file.type:  # Another notice says that tabular data is being read as plain text.
        return None
    if (assignment := ASSIGNMENT.match(beginning)) and JSON_ROWS.match(beginning, assignment.end()):
        return (
            f"{file} starts like a data export, but is being learnt as plain text. Pass "
            "--column NAME to read a field, or to see where its JSON is invalid."
        )
    if column := _likely_column(file, beginning):
        flag = quoted(["--column", column])
        return f"This looks like tabular data. To learn one field as a list, pass {flag}."
    if data.format == "text" and looks_like_list(beginning):
        return "This looks like a list. To learn each line as a separate item, pass --format lines."
    return None


def suggestion_for_categories(names: Collection[str], by: str | None) -> str | None:
    """Returns a suggestion if `--by` names a field with many numbers, each of them a category."""
    numbers = [name for name in names if NUMBER_LIKE.fullmatch(name)]
    if by in PATH_CATEGORIES or len(numbers) < max(MANY_CATEGORIES, 0.9 * len(names)):
        return None
    return (
        f"The field {by!r} is numeric, and each of its {len(names):,} values is a separate "
        "category: the model is not told which are close. Group them into a few ranges, or "
        "leave out --by."
    )


def _likely_column(file: File, beginning: str) -> str | None:
    """Returns the field with the text, if what is being read as plain text is really tabular."""
    whole_lines = beginning[: beginning.rfind("\n") + 1]
    lines = [line for line in whole_lines.split("\n") if line.strip()]
    source = TabularText(file, iter([whole_lines]), [], "ignore")
    file_type = detect_file_type(source)
    rows = file_type.read_rows(source)
    if not isinstance(rows, CellRows):
        return file_type.default_column
    fields = rows.fields()
    filled = [field for field in fields if len(field.examples) >= max(3, 0.8 * len(rows.sample))]
    with_words = [field for field in filled if field.has_words]
    if len(filled) < 2 or not with_words or len(rows.sample) < min(len(lines) / 2, 100):
        return None
    has_numbers = any(all(map(NUMBER_LIKE.fullmatch, field.examples)) for field in filled)
    if not has_numbers and rows.looks_like_prose:
        return None
    if rows.may_lack_header(by=None):
        return str(fields.index(with_words[0]) + 1)
    return with_words[0].name


def looks_like_list(beginning: str) -> bool:
    """Returns whether a text starts with many short lines of a few words, and hardly any blanks."""
    lines = beginning.split("\n")[:-1]
    return len(lines) >= 20 and sum(map(_is_entry, lines)) >= 0.95 * len(lines)


def _is_entry(line: str) -> bool:
    """Returns whether a line looks like an entry in a list, rather than like a sentence."""
    if not 0 < len(line) <= 120 or len(line.split()) > 3 or SENTENCE_MARKS.search(line):
        return False
    # Chinese has no spaces to count words by, so letters without case ("Lo") are counted instead.
    return line.isascii() or sum(unicodedata.category(c) == "Lo" for c in line) <= 16
