"""A training run keeps three files in its folder, besides its checkpoints.

config.yaml has its settings. run.json, its metadata, says which of them the user set and which
text was read. Both contain file paths, which checkpoints leave out so that they can be shared.
metrics.jsonl has the losses. A base model is the model that a fine-tuning run started from.
"""

import json
import textwrap
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from gpt_cli.config.choices import presumably_given
from gpt_cli.config.loading import as_yaml, convert_types, read_untyped, refuse
from gpt_cli.config.schema import PATH_KEYS, Config, DataConfig, Settings
from gpt_cli.config.values import as_list
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import FORMAT, LAST, Provenance
from gpt_cli.runs.legacy import migrations
from gpt_cli.runs.legacy.retired import without_retired

CONFIG, METADATA, METRICS, LOCK = "config.yaml", "run.json", "metrics.jsonl", ".lock"
PRIVATE_KEYS = (*PATH_KEYS, "data.url")

Metrics = dict[str, Any]  # one line of metrics.jsonl


class TextMetadata(BaseModel, frozen=True):
    """Holds what is needed to read a run's text again, and to say how it has changed."""

    settings: Settings = {}  # the settings whose keys begin with "data."
    hashes: dict[str, str] = {}  # of the training text and of the validation text
    split: StoredSplit | None = None  # what was held out; run.json has it only for a base model
    files: dict[str, int] = {}  # the checksum of each file, by path
    left_out: list[str] = []  # the logs and empty files in the text's folder

    @classmethod
    def of(cls, corpus: Corpus, data: DataConfig, logs: list[str]) -> Self:
        return cls(
            settings=data.settings(), hashes=corpus.hashes, files=corpus.files, left_out=logs
        )

    def has_trained_on(self, path: Path) -> bool:
        """Returns whether `path` is one of the training files, or a folder that holds some."""
        val_paths = as_list(self.settings.get("data.val_path"))
        for file in map(Path, [*self.files, *as_list(self.settings.get("data.path"))]):
            is_val = any(file.is_relative_to(val) or fnmatch(str(file), val) for val in val_paths)
            if file.is_relative_to(path) and not is_val:
                return True
        return False


class RunMetadata(BaseModel, frozen=True):
    """Holds the contents of run.json: where a run's settings and text came from."""

    gpt_run: bool = True  # tells this file from another program's run.json
    format: int = FORMAT  # the version of the run's file format
    started: float = 0.0
    source: str = ""  # the config file or text last given to `gpt train`, other than the run's own
    source_settings: Settings = {}  # what that config file said at the time
    written: Settings = {}  # what config.yaml said when it was written
    given: list[str] = []  # the keys that the user set
    text: TextMetadata = TextMetadata()
    base_texts: list[TextMetadata] = []  # the texts of the models that this one was fine-tuned from


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds a run.json or a checkpoint that this program wrote.

    A metrics.jsonl is not enough, because other trainers write one too.
    """
    if _metadata_fields(folder):
        return True
    for name in checkpoint.NAMES:
        try:
            checkpoint.read_header(folder / name)
        except (GptError, OSError):
            continue
        return True
    return False


def has_own_config(folder: Path) -> bool:
    """Returns whether the folder's config.yaml was written by the run in that folder.

    A checkpoint alone does not show that: it may have been copied next to an unrelated config.yaml.
    """
    logged = (folder / METRICS).exists() or (folder / METADATA).exists()
    return (folder / CONFIG).is_file() and logged and is_run(folder)


def read_metadata(folder: Path) -> RunMetadata:
    """Reads a run's run.json. If there is none, it is rebuilt from the checkpoint and config."""
    if fields := _metadata_fields(folder):
        return RunMetadata.model_validate(migrations.migrate_metadata(fields))
    saved = folder / LAST if (folder / LAST).exists() else checkpoint.locate(folder)
    header, own_config = checkpoint.read_header(saved), read_own_config(folder)
    written = header.settings | {key: own_config.get(key) for key in PRIVATE_KEYS}
    written |= {"train.time": None, "train.out_dir": None}
    text = TextMetadata(settings=data_settings(written), hashes=header.hashes)
    return RunMetadata(written=written, given=sorted(presumably_given(written)), text=text)


def read_own_config(folder: Path) -> Settings:
    """Returns what the run's config.yaml says now, which its user may have edited."""
    if not has_own_config(folder):
        return {}
    untyped, locations = read_untyped(folder / CONFIG)
    settings, problems = convert_types(without_retired(untyped), locations)
    refuse(problems)
    return migrations.migrate_config(folder / CONFIG, settings, _metadata_fields(folder) or {})


def read_metrics(folder: Path) -> list[Metrics]:
    rows = []
    with suppress(FileNotFoundError):
        for line in (folder / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # A killed process can leave the last line incomplete.
                rows.append(json.loads(line))
    return rows


def write_metadata(
    folder: Path, metadata: RunMetadata, config: Config, provenance: Provenance
) -> None:
    """Writes the run's config.yaml and run.json."""
    # Two settings are cleared: the time budget has been converted into steps, and the run folder is
    # wherever this file is.
    written = config.settings() | {"train.time": None, "train.out_dir": None}
    # A text inside the run folder gets a relative path, so that the folder can be moved.
    paths = [Path(p).name if Path(p).parent == folder else p for p in as_list(config.data.path)]
    movable = written | {"data.path": paths if isinstance(config.data.path, list) else paths[0]}
    write_atomically(folder / CONFIG, (_heading(provenance) + as_yaml(movable)).encode())
    fields = metadata.model_dump() | {"written": written}
    write_atomically(folder / METADATA, json.dumps(fields, indent=1).encode())


def data_settings(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith("data.")}


def _metadata_fields(folder: Path) -> dict[str, object] | None:
    try:
        fields = json.loads((folder / METADATA).read_bytes())
    except (OSError, ValueError):
        return None
    return fields if isinstance(fields, dict) and fields.get("gpt_run") is True else None


def _heading(provenance: Provenance) -> str:
    repeat = "Repeat it: gpt train config.yaml --out OTHER"
    if provenance.changes:
        repeat = (
            f"It was changed during training ({'; '.join(provenance.changes)}). So training afresh "
            "from this file gives a run with these settings throughout, not this run again."
        )
    lines = [
        f"The settings of this run, in format {FORMAT}.",
        "Continue it: gpt train config.yaml --resume",
        repeat,
    ]
    if provenance.base:
        lines.append(
            f"It is fine-tuned from the checkpoint {provenance.base}, and repeating it gives the "
            "same run only if train.init_from still names that checkpoint."
        )
    return "".join(f"# {part}\n" for line in lines for part in textwrap.wrap(line, 98))
