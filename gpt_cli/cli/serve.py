"""`gpt serve` starts a local web server for one or more trained models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from gpt_cli.cli import options
from gpt_cli.errors import require_extra
from gpt_cli.terminal import notify, print_lines
from gpt_cli.web.address import address_of, is_loopback, listen


def serve(
    checkpoints: Annotated[
        list[Path] | None,
        Argument(metavar="CKPT...", help="Serve these runs, checkpoints or folders of runs."),
    ] = None,
    ckpt: options.CheckpointOption = None,
    host: Annotated[
        str, Option(help="Listen on this address. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, help="Listen on this port. 0 picks a free one.")
    ] = 8000,
    device: options.Device = "cpu",
) -> None:
    """Generate text with a model and look inside it, on a local web page."""
    paths = list(checkpoints or [])
    if ckpt:
        paths.append(ckpt)
    if not paths:
        raise BadParameter("Name a run or checkpoint, such as runs/poems.", param_hint="CKPT")
    require_extra("serve", "gpt serve", "starlette", "uvicorn")
    with listen(host, port) as listener:
        from gpt_cli.web.app import Server

        def announce() -> None:
            print_lines(address_of(listener))
            if not is_loopback(listener):
                notify("Anyone who can reach this machine can use these models, with no password.")
            notify("Open that in a browser. Ctrl-C stops the server.")

        Server(options.expand_globs(paths), device, host, listener, announce).run([listener])
