"""Reading the text that a run trains on."""

from pathlib import Path

from gpt_cli.config.loading import validate
from gpt_cli.config.schema import DataConfig
from gpt_cli.data.corpus import Corpus, WholeText
from gpt_cli.data.reading.download import download
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.runs import checkpoint
from gpt_cli.runs.record import CONFIG, has_own_config, read_record
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.runs.text import TextFiles
from gpt_cli.terminal import notify
from gpt_cli.training.distributed import Ranks

SPLIT_KEYS = {"format", "split", "val_fraction"}  # of the data settings


def read_text(start: StartingPoint, ranks: Ranks) -> tuple[StartingPoint, TextFiles, Corpus]:
    """Reads and splits the text. The starting point gains the settings that the files imply."""
    data = validate(start.choices.values).data
    ranks.on_leader(lambda: _fetch(data))
    files = ranks.on_leader(lambda: TextFiles(data, start.record.text.left_out))
    settled = ranks.on_each(lambda: start.reading(data, files.train))
    data = validate(settled.choices.values).data
    text = ranks.on_each(lambda: files.read_whole(start.header, data))
    # The leader chooses for all, because another machine may not have the base model's text.
    split = ranks.on_leader(lambda: _split(start, files, text))
    return settled, files, text.divide(split)


def _split(start: StartingPoint, files: TextFiles, text: WholeText) -> StoredSplit | None:
    """Returns the stored split of a run that is resumed or repeated, or else a new one."""
    if start.own is None:
        repeated = _split_of_repeated_run(start, files.data, text)
        return repeated or files.choose_split(text, start.record.base_texts, start.header)
    header = start.own.header
    before, now = (data.model_dump(include=SPLIT_KEYS) for data in (header.config.data, files.data))
    if header.split and before == now:
        return header.split
    # Formats 1 and 2 stored no split. If the settings now give another one, resuming is refused.
    return files.choose_split(text)


def _split_of_repeated_run(
    start: StartingPoint, data: DataConfig, text: WholeText
) -> StoredSplit | None:
    """Returns the stored split of the run whose config.yaml is being repeated, or else None.

    The split is reused only if the text, the data settings and the base model are the same.
    """
    source = Path(start.record.source)
    saved = source.with_name(checkpoint.LAST) if source.name == CONFIG else None
    if saved is None or not saved.is_file() or not has_own_config(source.parent):
        return None
    header, earlier = checkpoint.read_header(saved), read_record(source.parent).text
    same_settings = earlier.settings == {f"data.{key}": value for key, value in data}
    same_base = header.provenance.base == start.provenance.base
    return header.split if same_settings and same_base and earlier.files == text.files else None


def _fetch(data: DataConfig) -> None:
    if data.url and isinstance(data.path, str) and not Path(data.path).exists():
        notify(f"Downloading {data.url}")
        download(data.url, data.sha256, Path(data.path))
