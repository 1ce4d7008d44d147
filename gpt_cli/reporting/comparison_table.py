"""Formats a comparison as text or CSV. A row is a group of runs that differ only in their seed."""

import csv
import io
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpt_cli.config.defaults import XAxis
from gpt_cli.reporting.compare import Group
from gpt_cli.reporting.symbols import padded, width

# Up to this many settings are shown as columns. More go into a separate table, one on each line.
MAX_SETTING_COLUMNS = 5
# This matches text that a spreadsheet would run as a formula, or turn into a number or a date.
NOT_TEXT = re.compile(r"\s*[=+\-@].*|[\t\r].*|\d[\d\s.,:/eE+%-]*", re.DOTALL)


def as_text(groups: list[Group], x: XAxis = "seconds") -> list[str]:
    """Returns the table's lines. `x` names a measure of cost that must be among its columns."""
    keys = list(groups[0].settings)
    settings = [["-" if v is None else str(v) for v in group.settings.values()] for group in groups]
    results = [_results(group, x) for group in groups]
    headings, figures = list(results[0]), [list(each.values()) for each in results]
    if len(keys) <= MAX_SETTING_COLUMNS:
        lines = _aligned([keys + headings, *map(operator.add, settings, figures)])
    else:  # Each group gets a number, which names it in both tables.
        numbers = [[f"#{number}"] for number in range(1, len(groups) + 1)]
        lines = _aligned([["", *headings], *map(operator.add, numbers, figures)])
        columns = [["", *keys], *map(operator.add, numbers, settings)]
        lines += ["", *_aligned(list(zip(*columns, strict=True)))]
    if notes := list(caveats(groups)):
        lines += ["", *notes]
    return lines


def _results(group: Group, x: XAxis) -> dict[str, str]:
    """Returns a group's cells in the table, by the heading of their column."""
    cells = {
        "parameters": f"{group.parameters - group.table_parameters:,}",
        "n-gram table": f"{group.table_parameters:,}",
        "seconds": f"{group.seconds:.1f}",
    }
    if x not in cells:
        cells[x] = f"{group.flops:.2e}" if x == "flops" else f"{getattr(group, x):,}"
    loss = f"{group.best_loss:.4f}"
    if group.spread is not None:
        loss += f" ± {group.spread:.4f}"
    if not group.comparable:
        loss += " (not comparable)"
    return cells | {"best loss": loss, "runs": _names(group)}


def caveats(groups: list[Group]) -> Iterator[str]:
    """Yields warnings about ties, single seeds, and runs that were validated on another text."""
    for index, group in enumerate(groups):
        tied = [f"[{g.label}]" for g in groups[index + 1 :] if g.label in group.tied_with]
        if tied:
            others = ", ".join(tied) if len(tied) < 4 else f"{len(tied)} of the later rows"
            yield f"Too close to call: [{group.label}] and {others} differ by less than seeds do."
    if len(groups) > 1 and all(group.spread is None for group in groups):
        yield "Each row has one seed, so a small difference may be chance."
    if not all(group.comparable for group in groups):
        yield "The rows marked as not comparable were validated on another text."


def as_csv(groups: list[Group]) -> str:
    fields = ["parameters", "table_parameters", "seconds", "steps", "characters", "flops"]
    fields += ["best_loss", "spread", "comparable"]
    rows: list[list[object]] = [
        ["label", *groups[0].settings, *fields, "tied_with", "seeds", "runs"]
    ]
    for group in groups:
        cells = [group.label, *group.settings.values(), *(getattr(group, f) for f in fields)]
        rows.append([*cells, "; ".join(group.tied_with), group.seeds, "; ".join(group.runs)])
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_kept_as_text, row) for row in rows)
    # Without a byte order mark, Excel reads a file in the system's own encoding.
    return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def _kept_as_text(cell: object) -> object:
    """Prefixes an apostrophe to a string that a spreadsheet would not treat as text."""
    return f"'{cell}" if isinstance(cell, str) and NOT_TEXT.fullmatch(cell) else cell


def _names(group: Group) -> str:
    """Returns the names of a group's runs, joined by commas.

    A sweep's run names differ only after their last `=`, so the shared part is given only once.
    """
    first, *others = (Path(run).name for run in group.runs)
    shared = first[: first.rfind("=") + 1]
    return ", ".join([first, *(name.removeprefix(shared) for name in others)])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(padded, row, widths)).rstrip() for row in rows]
