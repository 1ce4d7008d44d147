"""`gpt sweep` trains with several settings and compares the results."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.cli.compare import Csv, Plot, X, check_output_format, print_comparison
from gpt_cli.config.yaml_file import read_value
from gpt_cli.errors import GptError

QUOTED = r'"(?:[^"]|"")*"'  # This matches "a,b". Inside it, "" stands for one quotation mark.
LIST = r"\[[^\[\]]*\]"  # This matches [a,b].


def sweep(
    source: options.Source,
    out: Annotated[Path, Option(help="Put the runs in this folder. Name it again to resume.")],
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Try each value. Repeat it to try all combinations."),
    ] = None,
    then: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE,...",
            help="Also try these changes. Each --then builds on the last.",
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Train each combination with this many seeds.")] = 1,
    jobs: Annotated[
        int, Option(help="Train this many runs at once, each on its own cores or GPU.")
    ] = 1,
    as_json: options.Json = False,
    as_csv: Csv = False,
    plot: Plot = None,
    x: X = "seconds",
    data: options.Texts = None,
    assignments: options.Assignments = None,
    device: options.TrainingDevice = None,
    time: options.Time = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    init_from: options.InitFrom = None,
    text_format: options.Format = None,
    column: options.Column = None,
    separator: options.Separator = None,
    by: options.By = None,
    encoding: options.Encoding = None,
    errors: options.Errors = None,
) -> None:
    """Train each combination of settings with several seeds, and compare the runs."""
    overrides = options.overrides_of(locals())  # This reads the parameters from `data` onwards.
    check_output_format(as_json, as_csv)
    # `--then a=1,b=2` is split only at a comma before KEY=, because a value may hold commas too.
    split_options = [re.split(r",\s*(?=[\w.]+=)", text) for text in then or []]
    changes = [options.parse_assignments(each, "--then") for each in split_options]
    with options.exit_on_interrupt():
        groups = api.sweep(
            source,
            parse_grid(grid or []),
            overrides,
            out=out,
            then=changes,
            seeds=seeds,
            jobs=jobs,
            plot=plot,
            x=x,
        )
    print_comparison(groups, as_json, as_csv, x)


def parse_grid(grid: list[str]) -> dict[str, list[Any]]:
    """Parses the `--grid KEY=A,B` options into a list of values for each key."""
    values_by_key: dict[str, list[Any]] = {}
    for assignment in grid:
        key, text = options.key_and_value(assignment, "--grid")
        if key in values_by_key:
            raise GptError(f"--grid names {key} twice. List its values once: {key}=A,B.")
        values = _split_values(text)
        values_by_key[key] = [read_value(each, f"--grid {key}") if each else "" for each in values]
    return values_by_key


def _split_values(text: str) -> Iterator[str]:
    """Divides a text at each comma outside quotes and lists. `a,"b,c",[d,e]` has three values."""
    # `[a,b]` means the same as `a,b`. But `[a,b],[c]` is two lists, so its brackets stay.
    if text.startswith("[") and text.endswith("]") and not re.match(rf"{LIST}\s*,", text):
        text = text[1:-1]
    value_and_comma = rf"\s*({QUOTED}|{LIST}|[^,]*)\s*,"
    for value in re.findall(value_and_comma, text + ","):
        is_quoted = re.fullmatch(QUOTED, value)
        yield (value[1:-1].replace('""', '"') if is_quoted else value).strip()
