"""A run's two files of settings: config.yaml for people, and run.json for the program.

Both contain file paths, which is why their contents are not stored in the checkpoints.
"""

import json
import textwrap
from pathlib import Path

from pydantic import BaseModel

from gpt_cli.config.choices import FOR_KIND_OF_TEXT, PRESET, WINDOWS, present
from gpt_cli.config.loading import as_yaml, read_config
from gpt_cli.config.schema import PATH_KEYS, Config, Settings, default_lr
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import LAST, Provenance
from gpt_cli.runs.legacy import format_1, format_2
from gpt_cli.runs.metrics import METRICS
from gpt_cli.runs.tensor_file import FORMAT

CONFIG, RECORD = "config.yaml", "run.json"
PRIVATE_KEYS = (*PATH_KEYS, "data.url")


class TextRecord(BaseModel):
    """The information needed to read a run's text again, and to say how it has changed."""

    settings: Settings = {}  # the data section
    hashes: dict[str, str] = {}
    split: StoredSplit | None = None  # set for a base model; a run's own is in its checkpoints
    files: dict[str, int] = {}  # the checksum of each file, by path
    left_out: list[str] = []  # logs in the text's folder


class Record(BaseModel):
    """The contents of run.json."""

    gpt_run: bool = True
    format: int = FORMAT
    started: float = 0.0
    source: str = ""  # the config or text that the user last named, unless it was the run's own
    source_settings: Settings = {}  # what that config said then
    written: Settings = {}  # what config.yaml said when it was written
    given: list[str] = []  # the keys that the user set
    text: TextRecord = TextRecord()
    base_texts: list[TextRecord] = []  # of the models that this one was fine-tuned from


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds a run.json or a checkpoint that this program wrote.

    A metrics.jsonl is not enough, because other trainers write one too.
    """
    if _record_fields(folder):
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
    logged = (folder / METRICS).exists() or (folder / RECORD).exists()
    return (folder / CONFIG).is_file() and logged and is_run(folder)


def read_record(folder: Path) -> Record:
    """Reads a run's run.json, or reconstructs it from the checkpoint and config.yaml.

    The file may have been lost, and runs of format 1 never had one.
    """
    if fields := _record_fields(folder):
        is_old = "format" not in fields
        return Record.model_validate(format_2.migrate_record(fields) if is_old else fields)
    saved = folder / LAST if (folder / LAST).exists() else checkpoint.locate(folder)
    header, listed = checkpoint.read_header(saved), read_own_config(folder)
    written = header.settings | {key: listed.get(key) for key in PRIVATE_KEYS}
    written |= {"train.time": None, "train.out_dir": None}
    text = TextRecord(settings=section(written, "data"), hashes=header.hashes)
    return Record(written=written, given=sorted(presumably_given(written)), text=text)


def read_own_config(folder: Path) -> Settings:
    path = folder / CONFIG
    return migrated(path, read_config(path), is_own=True) if has_own_config(folder) else {}


def migrated(path: Path, settings: Settings, is_own: bool = False) -> Settings:
    """Returns a config file's settings, converted if a run of an earlier format wrote the file."""
    record = _record_fields(path.parent) if is_own else None
    unrecorded = is_own and "data.rules" not in settings and not record
    if unrecorded or format_1.wrote(path, settings):
        settings = format_1.migrate_settings(settings) | {"train.out_dir": None}
        return format_2.migrate_settings(settings)
    if (record and "format" not in record) or format_2.wrote(path):
        return format_2.migrate_settings(settings)
    return settings


def presumably_given(settings: Settings) -> set[str]:
    """Guesses which keys the user set in a config that has no run.json.

    A config that lists every key of the preset was written by a run, so the keys that a run chooses
    automatically are not counted.
    """
    given = set(present(settings))
    if given.issuperset(PRESET):
        given -= {*PRESET, *FOR_KIND_OF_TEXT, *WINDOWS}
        if settings.get("optim.lr") == default_lr(settings.get("optim.name", "muon")):
            given -= {"optim.lr"}
    return given


def write_record(folder: Path, record: Record, config: Config, provenance: Provenance) -> None:
    """Writes the run's config.yaml and run.json, and updates `record.written` to match."""
    # Two settings are cleared: the time budget has been converted into steps, and the run folder is
    # wherever this file is.
    record.written = config.settings() | {"train.time": None, "train.out_dir": None}
    # A text inside the run folder gets a relative path, so that the folder can be moved.
    listed = record.written | {"data.path": _inside(config.data.path, folder)}
    write_atomically(folder / CONFIG, (_heading(provenance) + as_yaml(listed)).encode())
    write_atomically(folder / RECORD, json.dumps(record.model_dump(), indent=1).encode())


def section(settings: Settings, name: str) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith(f"{name}.")}


def _inside(paths: str | list[str], folder: Path) -> object:
    """Returns the paths, with those directly inside `folder` shortened to their file names."""
    if isinstance(paths, list):
        return [_inside(path, folder) for path in paths]
    return Path(paths).name if Path(paths).parent == folder else paths


def _record_fields(folder: Path) -> dict[str, object] | None:
    try:
        fields = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    return fields if isinstance(fields, dict) and fields.get("gpt_run") is True else None


def _heading(provenance: Provenance) -> str:
    repeat = "Repeat it: gpt train config.yaml --out OTHER"
    if provenance.changes:
        repeat = (
            f"It was changed on the way ({'; '.join(provenance.changes)}). So training afresh "
            "from this file gives a run with these settings throughout, not this run again."
        )
    lines = [
        f"The settings of this run, in format {FORMAT}.",
        "Continue it: gpt train config.yaml --resume",
        repeat,
    ]
    if provenance.base:
        lines.append(
            f"It is fine-tuned from the checkpoint {provenance.base}, and a repeat is the same run "
            "only while train.init_from still holds that one."
        )
    return "".join(f"# {part}\n" for line in lines for part in textwrap.wrap(line, 98))
