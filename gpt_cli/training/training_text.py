"""Reading the text that a run trains on."""

from pathlib import Path

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import DataConfig
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.reading.download import download
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.runs.text import TextFiles
from gpt_cli.terminal import notify
from gpt_cli.training.ranks import Ranks


def read_text(start: StartingPoint, ranks: Ranks) -> tuple[StartingPoint, TextFiles, Corpus]:
    """The files may imply further settings."""
    data = validate(start.choices.values).data
    ranks.on_leader(lambda: _fetch(data))
    files = ranks.on_leader(lambda: TextFiles(data, start.record.text.left_out))
    settled = ranks.on_each(lambda: start.reading(data, files.train))
    corpus = ranks.on_each(lambda: files.read(start.header, validate(settled.choices.values).data))
    return settled, files, corpus


def _fetch(data: DataConfig) -> None:
    if data.url and isinstance(data.path, str) and not Path(data.path).exists():
        notify(f"Downloading {data.url}")
        download(data.url, data.sha256, Path(data.path))
