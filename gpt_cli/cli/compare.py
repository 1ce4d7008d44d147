"""`gpt compare` prints the results of several runs as a table, as CSV or as JSON."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.config.defaults import XAxis
from gpt_cli.terminal import notify, print_json, print_lines, write_result

if TYPE_CHECKING:
    from gpt_cli.reporting.compare import Group

Csv = Annotated[bool, Option("--csv", help="Print the table as CSV.")]
Plot = Annotated[
    Path | None,
    Option(metavar="FILE", help="Plot validation loss against --x as .png, .pdf or .svg."),
]
X = Annotated[XAxis, Option("--x", help="Plot the loss against this, and show it in the table.")]


def compare(
    runs: Annotated[list[Path], Argument(help="Compare these runs, or the runs in a folder.")],
    as_json: options.Json = False,
    as_csv: Csv = False,
    plot: Plot = None,
    x: X = "seconds",
) -> None:
    """Compare runs in a table, with the mean and standard deviation over seeds."""
    check_output_format(as_json, as_csv)
    groups = api.compare(options.expand_globs(runs), plot=plot, x=x)
    print_comparison(groups, as_json, as_csv, x)


def check_output_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise BadParameter("--csv cannot be combined with --json.")


def print_comparison(groups: list["Group"], as_json: bool, as_csv: bool, x: XAxis) -> None:
    """Prints a row for each group, which holds the runs that differ only in their seed."""
    from gpt_cli.reporting import comparison_table

    if as_json:
        for group in groups:
            print_json(asdict(group))
    elif as_csv:
        write_result(comparison_table.as_csv(groups))
        for caveat in comparison_table.caveats(groups):
            notify(caveat)
    else:
        print_lines(*comparison_table.as_text(groups, x))
