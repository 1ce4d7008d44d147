"""The `gpt serve` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from gpt_cli.cli.options import CheckpointOption, Device, expanded, print_lines
from gpt_cli.errors import require_extra
from gpt_cli.terminal import notify
from gpt_cli.web.address import address_of, is_loopback, listen


def serve(
    checkpoints: Annotated[
        list[Path] | None,
        Argument(metavar="CKPT...", help="Runs or checkpoints, or a folder of runs."),
    ] = None,
    ckpt: CheckpointOption = None,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    device: Device = "cpu",
) -> None:
    """Write with a model and look inside it, on a local web page."""
    if not (paths := expanded([*(checkpoints or []), *filter(None, [ckpt])])):
        raise BadParameter("name a run or checkpoint, such as runs/my.", param_hint="CKPT")
    require_extra("serve", "gpt serve", "starlette", "uvicorn")
    with listen(host, port) as listener:
        from gpt_cli.web.app import Server

        def announce() -> None:
            print_lines(address_of(listener))
            if not is_loopback(listener):
                notify("Anyone who can reach this machine can use these models, with no password.")
            notify("Open that in a browser. Ctrl-C stops the server.")

        Server(paths, device, host, listener, announce).run([listener])
