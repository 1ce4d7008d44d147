"""The `gpt train` command."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli import training_flags as flags
from gpt_cli.cli.options import By, Column, Errors, Separator, exiting_on_a_signal, print_lines


def train(
    source: flags.Source,
    out: Annotated[Path | None, Option(help="The run folder (train.out_dir).")] = None,
    more: Annotated[
        str | None, Option(help="Train a finished run for this much longer: 3m.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from the run folder's last checkpoint.")
    ] = False,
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
    """Train a model, from a config or straight from a text."""
    overrides = flags.overrides_of(locals()) | ({"train.out_dir": out} if out else {})
    is_leader = os.environ.get("RANK", "0") == "0"  # under torchrun, one process reports
    with exiting_on_a_signal(speaks=is_leader):
        outcome = api.run_training(source, overrides, resume, more)
    if is_leader:
        from gpt_cli.reporting.summary import summary

        lines = summary(outcome)
        # The run is saved, so failing to print the summary is not an error.
        with suppress(OSError):
            print_lines(*lines)
