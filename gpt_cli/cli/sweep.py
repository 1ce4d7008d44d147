"""The `gpt sweep` command."""

import csv
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpt_cli import api
from gpt_cli.cli import training_flags as flags
from gpt_cli.cli.compare import Csv, Plot, check_form, print_comparison
from gpt_cli.cli.options import By, Column, Errors, Json, Separator, exiting_on_a_signal
from gpt_cli.config.yaml_file import read_value
from gpt_cli.errors import GptError


def sweep(
    source: flags.Source,
    out: Annotated[Path, Option(help="The folder for the runs. Name it again to go on.")],
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Try each of these values. Several multiply."),
    ] = None,
    then: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE,...", help="One more row, with these changes on top of the last."
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Runs of each row, with seeds counted from --seed.")] = 1,
    jobs: Annotated[int, Option(help="Runs at once, each on its own cores or GPU.")] = 1,
    as_json: Json = False,
    as_csv: Csv = False,
    plot: Plot = None,
    data: flags.Texts = None,
    assignments: flags.Assignments = None,
    device: flags.Device = None,
    time: flags.Time = None,
    steps: flags.Steps = None,
    seed: flags.Seed = None,
    init_from: flags.InitFrom = None,
    text_format: flags.Format = None,
    column: Column = None,
    separator: Separator = None,
    by: By = None,
    encoding: flags.Encoding = None,
    errors: Errors = None,
) -> None:
    """Train a grid of settings over seeds, and compare the runs."""
    overrides = flags.overrides_of(locals())
    check_form(as_json, as_csv)
    # A comma starts another change only before a key, since a value may hold commas too.
    stages = [flags.assigned(re.split(r",\s*(?=[\w.]+=)", each), "--then") for each in then or []]
    with exiting_on_a_signal():
        groups = api.sweep(
            source,
            _axes(grid or []),
            overrides,
            out=out,
            then=stages,
            seeds=seeds,
            jobs=jobs,
            plot=plot,
        )
    print_comparison(groups, as_json, as_csv)


def _axes(grid: list[str]) -> dict[str, list[Any]]:
    """Parses the `--grid KEY=A,B` options into a list of values for each key."""
    axes = {}
    for key, listed in (flags.key_and_value(each, "--grid") for each in grid):
        if key in axes:
            raise GptError(f"--grid names {key} twice. List its values once: {key}=A,B.")
        listed = listed[1:-1] if listed.startswith("[") and listed.endswith("]") else listed
        values = [
            value.strip() for row in csv.reader([listed], skipinitialspace=True) for value in row
        ]
        axes[key] = [value and read_value(value, f"--grid {key}") for value in values]
    return axes
