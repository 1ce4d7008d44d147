"""gpt compare"""

import glob
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpt_cli import api
from gpt_cli.cli.options import Json, print_json, print_lines


def compare(
    runs: Annotated[list[Path], Argument(help="Run folders, such as runs/*.")],
    as_json: Json = False,
) -> None:
    """Set runs side by side, with mean and spread over seeds."""
    # Windows shells leave patterns to the program.
    groups = api.compare(path for run in runs for path in sorted(glob.glob(str(run))) or [str(run)])  # noqa: PTH207
    if as_json:
        for group in groups:
            print_json(asdict(group))
        return
    table = [[*groups[0].settings, "parameters", "n-gram table", "seconds", "best loss", "runs"]]
    for group in groups:
        loss = f"{group.best_loss:.4f}" + ("" if group.spread is None else f" ± {group.spread:.4f}")
        loss += "" if group.comparable else " (not comparable)"
        names = ", ".join(Path(run).name for run in group.runs)
        values = ("-" if value is None else str(value) for value in group.settings.values())
        sizes = f"{group.parameters - group.table_parameters:,}", f"{group.table_parameters:,}"
        table.append([*values, *sizes, f"{group.seconds:.1f}", loss, names])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print_lines(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
    if not all(group.comparable for group in groups):
        print_lines("", "Runs that are not comparable were validated on another text.")
