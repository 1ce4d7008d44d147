"""The `gpt` command: its subcommands, and how it ends."""

import gc
import io
import os
import sys
import zlib
from pathlib import Path

import typer

from gpt_cli.cli import compare, evaluate, export, info, init, inspect, sample, serve, sweep, train
from gpt_cli.errors import GptError, explain_file_errors, explain_out_of_memory
from gpt_cli.terminal import notify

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


def run() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed: fill its place, or a run's file would take it
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):  # pipes get exact UTF-8, whatever the locale
            piped = {} if stream.isatty() else {"encoding": "utf-8", "newline": "\n"}
            stream.reconfigure(errors="backslashreplace", **piped)  # type: ignore[arg-type]
    # Importing torch makes a million lasting objects. Collecting rarely, and not at all on the
    # way out, takes a third off every start.
    gc.set_threshold(100_000)
    advice = "Close other programs. On a GPU, try --device cpu."
    try:
        with explain_file_errors(), explain_out_of_memory(advice):
            app(prog_name="gpt", windows_expand_args=False)
    except GptError as error:
        if _first_to_report(str(error)):
            notify(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()
        _drop_unwritable_output()


def _first_to_report(message: str) -> bool:
    """Under torchrun, most errors strike every process. The first to leave a note prints it."""
    if not (own_log := os.environ.get("TORCHELASTIC_ERROR_FILE")):
        return True
    try:  # in the folder that torchrun keeps for this attempt
        (Path(own_log).parents[1] / f"gpt-{zlib.crc32(ascii(message).encode())}").touch(
            exist_ok=False
        )
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def _drop_unwritable_output() -> None:
    """Otherwise Python complains, as it exits, about a pipe whose reader has left."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
