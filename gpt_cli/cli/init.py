"""`gpt init` copies one of the shipped configs, for the user to edit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpt_cli.errors import GptError
from gpt_cli.terminal import command, print_lines

PACKAGE = Path(__file__).parents[1]
# An installed package has the configs inside it, and a git clone has them beside the package.
CONFIG_FOLDER = PACKAGE / "shipped_configs"
if not CONFIG_FOLDER.is_dir():
    CONFIG_FOLDER = PACKAGE.parent / "configs"
NAMES = sorted(file.stem for file in CONFIG_FOLDER.glob("*.yaml"))


def init(
    name: Annotated[
        str,
        Argument(help=f"Choose from: {', '.join(NAMES)}.", autocompletion=lambda: NAMES),
    ] = "quickstart",
    out: Annotated[Path, Option(help="Write the config to this file.")] = Path("config.yaml"),
) -> None:
    """Write a commented config to start from."""
    stem = name.removesuffix(".yaml")
    if stem not in NAMES:
        raise GptError(f"There is no config {name!r}. Choose from: {', '.join(NAMES)}.")
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise GptError(f"--out should end in .yaml, or gpt train would take {out} for a text.")
    if out.exists():
        raise GptError(f"{out} already exists. Name another file with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    config = (CONFIG_FOLDER / f"{stem}.yaml").read_text("utf-8")
    # The shipped configs keep their texts in ../data/. The user's copy should use data/ beside it.
    out.write_text(config.replace("../data/", "data/"), encoding="utf-8")
    print_lines(f"Wrote {out}. Next:", f"  {command('gpt', 'train', out)}")
