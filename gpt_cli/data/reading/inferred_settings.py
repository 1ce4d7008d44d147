"""Looks into the files to choose the data settings that the user left unset.

`data.column` names the field of a tabular file (CSV, JSON...) that holds the text. `data.by` says
what gives each text its category, such as an author: another field, or the word "file" or "folder".
`data.separator` divides a plain file into records, such as poems with `%` between them.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpt_cli.config.schema import PATH_CATEGORIES, DataConfig, Settings
from gpt_cli.config.values import as_list
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.reader import EACH_LINE, ReadOptions
from gpt_cli.data.reading.tabular.cell_rows import CellRows
from gpt_cli.data.reading.tabular.file_types import TABULAR_SUFFIXES, detect_file_type, read_as_text
from gpt_cli.data.reading.tabular.rows import Rows, TabularText
from gpt_cli.data.reading.text import lines_of, read_text
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import GptError, option


def infer_settings(
    data: DataConfig,
    files: Sequence[File],
    options: ReadOptions,
    as_plain_text: bool,
    earlier: DataConfig | None,
    characters: str,
) -> Settings:
    """Returns values for the column, separator and category settings that `data` leaves unset.

    `earlier` has the settings of the run that is being fine-tuned or evaluated, if there is one.
    They are reused where they fit the files. `characters` is that run's vocabulary.
    """
    wants_column = not (as_plain_text or data.separator)
    # Apache Spark writes files without data, such as `_SUCCESS`, beside its Parquet files.
    data_files = [f for f in files if f.is_named_by_user or not f.path.name.startswith("_")]
    if data_files and all(file.is_binary for file in data_files):
        # A binary file has no plain text, so it is read as tabular data even if it is in a folder.
        files = [replace(file, is_named_by_user=True) for file in data_files]
        wants_column = True

    column, by = data.column, data.by
    tabular = [file for file in files if file.type]
    if tabular and (column or wants_column):
        column, by = _infer_fields(data, files, tabular, earlier)
    elif wants_column and not column and earlier and _has_earlier_column(files[0], data, earlier):
        column, by = earlier.column, by or earlier.by
    if not by and earlier and earlier.by in PATH_CATEGORIES:
        by = earlier.by

    found: Settings = {"column": column, "by": by}
    has_plain_files = not column or 0 < len(tabular) < len(files)
    if data.separator:
        if _separates_anywhere(data, files, options):
            found["separator_position"] = "anywhere"
    elif has_plain_files and earlier and earlier.format == data.format:
        found["separator"] = earlier.separator or separator_of_plain_text(earlier, characters)
        found["separator_position"] = earlier.separator_position if found["separator"] else None
    return {key: value for key, value in found.items() if value and not getattr(data, key)}


def separator_of_plain_text(trained_on: DataConfig, characters: str) -> str | None:
    """Returns `EACH_LINE` for a model whose records have no line break, such as a CSV's names."""
    return EACH_LINE if trained_on.format == "records" and "\n" not in characters else None


def is_tabular_with(columns: Sequence[str], file: File, data: DataConfig) -> bool:
    """Returns whether a file's contents show that it is tabular and has the first of `columns`."""
    rows = _open_rows(file, data, columns, errors="ignore")
    if isinstance(rows, CellRows) and rows.may_be_plain_text():
        return False
    return rows.has(columns[0])


def with_tabular_marked(files: Sequence[File], data: DataConfig) -> list[File]:
    """Returns the files, with `is_tabular` set on those that `data.column` is to be read from.

    They are the files of a known format. If there are none, they are the files that the user named
    or, in a folder, those that have the column.
    """
    if data.column is None:
        return list(files)
    if any(file.type for file in files):
        return [replace(file, is_tabular=file.type is not None) for file in files]
    if any(file.is_named_by_user for file in files):
        return [replace(file, is_tabular=file.is_named_by_user) for file in files]
    columns = as_list(data.column)
    marked = [replace(file, is_tabular=is_tabular_with(columns, file, data)) for file in files]
    if not any(file.is_tabular for file in marked):
        raise GptError(
            f"{option('data.column')} needs tabular data, but no file has a field {columns[0]!r} "
            f"or ends in {', '.join(TABULAR_SUFFIXES)}."
        )
    return marked


def _has_earlier_column(file: File, data: DataConfig, earlier: DataConfig) -> bool:
    """Returns whether a file such as a `.txt` has the earlier run's column among several fields."""
    columns = as_list(earlier.column)
    if not (columns and file.can_be_read_again and is_tabular_with(columns, file, data)):
        return False
    fields = _open_rows(file, data, columns, errors="ignore").fields()
    return sum(bool(field.examples) for field in fields) > 1


def _separates_anywhere(data: DataConfig, files: Sequence[File], options: ReadOptions) -> bool:
    """Returns whether the separator divides the text even in the middle of a line.

    That is so for a token such as `<|endoftext|>`, and for a separator that never fills a line.
    """
    separator = normalise(data.separator or "").strip()
    if data.separator == EACH_LINE or data.column:
        return False
    if options.tokens_separate_anywhere and separator.startswith("<") and separator.endswith(">"):
        return True
    for file in files:
        if not file.can_be_read_again:
            return False
        if not file.is_binary:
            lines = lines_of(read_text(file, data))
            # A line of `---` counts for `--` too: the user has mistyped a whole-line separator.
            if any(separator in line and set(line.strip()) <= set(separator) for line in lines):
                return False
    return True


def _infer_fields(
    data: DataConfig, files: Sequence[File], tabular: list[File], earlier: DataConfig | None
) -> tuple[str | list[str] | None, str | None]:
    """Returns the fields that hold the text and the category, judging by the first tabular file."""
    column, by = data.column, data.by
    earlier_column = earlier.column if earlier else None
    earlier_by = earlier.by if earlier else None
    named_files = [file for file in tabular if file.is_named_by_user]
    # The files in a folder are plain text, unless there is a column to look for.
    may_find_column = not column and (earlier_column or named_files)
    may_find_by = column and not by and earlier_by
    if not (may_find_column or may_find_by):
        return column, by

    for file in named_files or tabular:
        rows = _open_rows(file, data, as_list(column or earlier_column), data.errors)
        if rows.fields():  # The first files of a data set may be empty.
            break
    # A run that read its text by other rules may have mistaken a row of data for a header.
    if earlier and earlier.rules != data.rules and rows.may_lack_header(earlier_by):
        earlier_column = None
    if not column and earlier_column and all(rows.has(name) for name in as_list(earlier_column)):
        column = earlier_column
    if not by and earlier_by and rows.has(earlier_by):
        by = earlier_by
    if column or not named_files:
        return column, by
    if len(named_files) < len(files):
        raise GptError(
            f"{file} is tabular data, but other files are not. Pass {option('data.column')} NAME "
            f"to read one of its fields, or {option('data.format')} text to read all the files as "
            "they are."
        )
    return detect_file_type(rows.source).default_column or _only_text_field(rows, besides=by), by


def _open_rows(file: File, data: DataConfig, columns: Sequence[str], errors: str) -> Rows:
    pieces = read_as_text(file, data.model_copy(update={"column": list(columns)}), notes=[])
    source = TabularText(file, pieces, columns, errors)
    return detect_file_type(source).read_rows(source)


def _only_text_field(rows: Rows, besides: str | None) -> str:
    """Returns the one field that could be the text, or raises an error that asks for it."""
    file, names = rows.source.file, [field.name for field in rows.fields()]
    if not names:
        raise GptError(f"{file} has no rows.")
    candidates = rows.candidates(besides)
    if len(candidates) != 1 or not candidates[0]:
        advice = f"Name the field to train on with {option('data.column')} NAME"
        if not file.is_binary:
            advice += f", or train on the raw file with {option('data.format')} text"
        raise rows.error(f"is tabular data. {advice}.")
    name = candidates[0]
    if rows.may_lack_header(besides):
        raise GptError(
            f"The first row of {file} has {name[:60]!r}, which could be a header or an item.\nIf "
            f"it is an item, pass {option('data.column')} {names.index(name) + 1}. If it is a "
            f"header, pass that name to {option('data.column')}."
        )
    return name
