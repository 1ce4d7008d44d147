"""The `gpt init` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt_cli.cli.options import print_lines
from gpt_cli.errors import GptError
from gpt_cli.terminal import command

PACKAGE = Path(__file__).parents[1]


def shipped_configs() -> dict[str, Path]:
    # A wheel has the configs inside the package, and a checkout has them beside it.
    files = [*PACKAGE.glob("shipped_configs/*.yaml")] or PACKAGE.parent.glob("configs/*.yaml")
    return {file.stem: file for file in sorted(files, key=lambda file: file.stem)}


def init(
    name: Annotated[
        str,
        Argument(
            help=f"One of: {', '.join(shipped_configs())}.",
            autocompletion=lambda: list(shipped_configs()),
        ),
    ] = "quickstart",
    out: Annotated[Path, Option(help="Where to write it.")] = Path("config.yaml"),
) -> None:
    """Write a commented config to start from."""
    configs = shipped_configs()
    if (source := configs.get(name.removesuffix(".yaml"))) is None:
        raise GptError(f"There is no config {name!r}. Choose from: {', '.join(configs)}.")
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise GptError(f"--out should end in .yaml, or gpt train would take {out} for a text.")
    if out.exists():
        raise GptError(f"{out} already exists. Name another file with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    # The copy keeps its corpus beside itself, not in the folder above.
    out.write_text(source.read_text("utf-8").replace("../data/", "data/"), encoding="utf-8")
    print_lines(f"Wrote {out}. Next:", f"  {command('gpt', 'train', out)}")
