"""The `gpt` command: its subcommands, and how it ends."""

import gc
import io
import os
import sys

import typer

from gpt_cli.cli import compare, evaluate, export, info, init, sample, train
from gpt_cli.errors import GptError, explain_out_of_memory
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
app.command("info")(info.info)
app.command("compare")(compare.compare)
app.command("export")(export.export)


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # a locale that would garble paths and prompts
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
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
    try:
        with explain_out_of_memory("Try --device cpu, or lower -n or --length."):
            app(prog_name="gpt", windows_expand_args=False)
    except GptError as error:
        notify(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        notify(f"Error: {error.filename or 'output'}: {error.strerror or error}.")
        sys.exit(1)
    finally:
        gc.freeze()
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Otherwise Python complains, as it exits, about a pipe whose reader has left."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
