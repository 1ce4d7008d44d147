"""`gpt train` turns its flags into settings, trains a model, and prints a summary of the run."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.clock import Clock
from gpt_cli.terminal import print_lines


def train(
    source: options.Source,
    out: Annotated[Path | None, Option(help="Save the run in this folder (train.out_dir).")] = None,
    more: Annotated[
        str | None, Option(help="Train a finished run for this much longer, such as 3m.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from the run folder's last checkpoint.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would be read and chosen, and train nothing.")
    ] = False,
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
    """Train a model, from a config or straight from a text."""
    overrides = options.overrides_of(locals())  # This reads the parameters from `data` onwards.
    if out:
        overrides["train.out_dir"] = out
    is_rank_0 = os.environ.get("RANK", "0") == "0"  # Under torchrun, only one process reports.
    with Clock() as clock, options.exit_on_interrupt(quiet=not is_rank_0):
        request = api.training_request(source, overrides, resume, more)

        # The imports are late, so that neither `--help` nor a mistake has to wait for torch.
        if dry_run:
            from gpt_cli.planning.dry_run import announce_dry_run

            return announce_dry_run(request, clock)
        from gpt_cli.reporting.summary import summary
        from gpt_cli.training import run

        outcome = run.train(request, clock)
    if is_rank_0:
        lines = summary(outcome)
        # The run is saved, so failing to print the summary is not an error.
        with suppress(OSError):
            print_lines(*lines)
