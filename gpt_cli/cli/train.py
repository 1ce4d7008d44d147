"""gpt train"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gpt_cli import api
from gpt_cli.cli.options import By, Column, Errors, Separator, print_lines
from gpt_cli.config.yaml_file import read_value
from gpt_cli.errors import GptError, Interrupted
from gpt_cli.terminal import notify


def train(
    source: Annotated[
        list[Path],
        Argument(
            help="A YAML config; text files, tables, folders or archives; - for stdin; or a run."
        ),
    ],
    data: Annotated[
        list[Path] | None, Option(help="Train on this text instead (data.path). Repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder (train.out_dir).")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, such as model.n_layer=4."),
    ] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda, cuda:N or mps.")] = None,
    time: Annotated[
        str | None, Option(help="A time budget, such as 30s or 10m. For a text: 1m by default.")
    ] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="A fixed length, in place of a budget.")
    ] = None,
    seed: Annotated[
        str | None, Option(metavar="S", help="Decides the first weights and the batches.")
    ] = None,
    more: Annotated[
        str | None, Option(help="Train a finished run for this much longer: 3m.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from the run folder's last checkpoint.")
    ] = False,
    init_from: Annotated[Path | None, Option(help="Fine-tune this run or checkpoint.")] = None,
    text_format: Annotated[
        str | None, Option("--format", help="text, or a list of: lines, paragraphs, records.")
    ] = None,
    column: Column = None,
    separator: Separator = None,
    by: By = None,
    encoding: Annotated[
        str | None, Option(help="Of the text, if not UTF-8: cp1252, gbk...")
    ] = None,
    errors: Errors = None,
) -> None:
    """Train a model, from a config or straight from a text."""
    overrides: dict[str, Any] = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise GptError(f"--set takes KEY=VALUE, such as train.steps=500, not {assignment!r}.")
        overrides[key.strip()] = read_value(value.strip(), f"--set {key}")
    flags = {
        "data.path": data[0] if data and len(data) == 1 else data or None,
        "data.format": text_format,
        "data.column": column,
        "data.separator": separator,
        "data.by": by,
        "data.encoding": encoding,
        "data.errors": errors,
        "train.out_dir": out,
        "train.device": device,
        "train.time": time,
        "train.steps": steps,
        "train.seed": seed,
        "train.init_from": init_from,
    }
    overrides |= {key: value for key, value in flags.items() if value is not None}
    leads = os.environ.get("RANK", "0") == "0"  # under torchrun, one process reports
    try:
        outcome = api.run_training(source, overrides, resume, more)
    except Interrupted as stopped:
        if leads:
            notify(str(stopped))
        raise Exit(128 + stopped.signal_number) from None
    if leads:
        from gpt_cli.reporting.summary import summary

        lines = summary(outcome)
        with suppress(OSError):  # the run is saved, whether or not anyone reads of it
            print_lines(*lines)
