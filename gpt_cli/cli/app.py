"""The `gpt` command runs a subcommand, reports any error, and exits."""

import gc
import io
import os
import sys
import zlib
from pathlib import Path
from typing import Annotated

import typer

from gpt_cli.cli import compare, evaluate, export, info, init, inspect, sample, serve, sweep, train
from gpt_cli.errors import GptError, as_flag, explain_file_errors, explain_out_of_memory
from gpt_cli.terminal import notify, print_lines

app = typer.Typer(
    help="Train a character-level GPT on any text, and sample from it. Try: gpt train my.txt",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.init)
app.command("train")(train.train)
app.command("sample")(sample.sample)
app.command("eval")(evaluate.evaluate)
app.command("inspect")(inspect.inspect)
app.command("serve")(serve.serve)
app.command("info")(info.info)
app.command("sweep")(sweep.sweep)
app.command("compare")(compare.compare)
app.command("export")(export.export)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print_lines(f"gpt {version('gpt-cli')}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


@app.callback()
def _options(version: Version = False) -> None:
    """Declares the options that come before any command."""


def run_command() -> None:
    for name in ("stdin", "stdout", "stderr"):
        # Replace a closed stream, or one of the run's files would take its file descriptor.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():  # A pipe gets exact UTF-8, whatever the locale.
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")
    # Importing torch creates 300,000 long-lived objects. Collecting no garbage meanwhile, and none
    # on exit, takes a third off the start-up time of every command.
    gc.set_threshold(500_000)
    advice = "Close other programs. On a GPU, try --device cpu."
    try:
        with explain_file_errors(), explain_out_of_memory(advice):
            app(prog_name="gpt", windows_expand_args=False)
    except GptError as error:
        if _is_first_to_report(str(error)):
            notify(f"Error: {error.message(as_flag)}")
        sys.exit(1)
    finally:
        gc.freeze()
        # Python would complain, as it exits, about a pipe that its reader has closed.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_first_to_report(message: str) -> bool:
    """Returns whether this process should print the error message.

    Under torchrun, most errors occur in every process. The first to create a marker file prints it.
    """
    error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if not error_file:
        return True
    # The marker goes in the folder that torchrun keeps for this attempt.
    marker = Path(error_file).parents[1] / f"gpt-{zlib.crc32(ascii(message).encode())}"
    try:
        marker.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
