"""The `gpt compare` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from gpt_cli import api
from gpt_cli.cli.options import Json, expanded, print_json, print_lines
from gpt_cli.terminal import notify, write_result

if TYPE_CHECKING:
    from gpt_cli.reporting.compare import Group

Csv = Annotated[bool, Option("--csv", help="Print the table as CSV.")]
Plot = Annotated[
    Path | None,
    Option(metavar="FILE", help="Also draw validation loss against time: .png, .pdf or .svg."),
]


def compare(
    runs: Annotated[list[Path], Argument(help="Run folders, or a folder of them.")],
    as_json: Json = False,
    as_csv: Csv = False,
    plot: Plot = None,
) -> None:
    """Set runs side by side, with mean and spread over seeds."""
    check_form(as_json, as_csv)
    print_comparison(api.compare(expanded(runs), plot=plot), as_json, as_csv)


def check_form(as_json: bool, as_csv: bool) -> None:
    """Raises a usage error if both `--json` and `--csv` are given."""
    if as_json and as_csv:
        raise BadParameter("it goes with no --json.", param_hint="--csv")


def print_comparison(groups: list["Group"], as_json: bool, as_csv: bool) -> None:
    from gpt_cli.reporting import comparison_table

    if as_json:
        for group in groups:
            print_json(asdict(group))
    elif as_csv:
        write_result(comparison_table.as_csv(groups))
        for remark in comparison_table.remarks(groups):
            notify(remark)
    else:
        print_lines(*comparison_table.table(groups))
