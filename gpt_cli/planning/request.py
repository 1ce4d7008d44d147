"""A request is what one command asks for. It is checked without torch, so mistakes show at once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpt_cli.arguments import as_paths
from gpt_cli.config import loading
from gpt_cli.config.schema import BUILTIN, STDIN, Settings
from gpt_cli.config.values import as_list
from gpt_cli.errors import GptError, option
from gpt_cli.runs.legacy.retired import RETIRED, without_retired

STDIN_COPY = "stdin.txt"  # the file in a run's folder that keeps a copy of piped text


@dataclass(frozen=True)
class InSweep:
    """Marks a run as part of a sweep, which trains many runs to compare their settings.

    Such a run evaluates often, and writes no embeddings for TensorBoard. The device's speed decides
    a model's size, so the sweep measures it once and gives every run the same figure.
    """

    speed: float | None = None
    cpu_speed: float | None = None  # for a run that finds its GPU unfit, and uses the CPU


@dataclass(frozen=True)
class Request:
    source: Path  # a config or a text
    file: Settings  # the config's settings, which are empty if the source is a text
    flags: Settings  # the settings from the command line, which override the file's
    resume: bool = False
    more: float | None = None  # seconds of further training
    sweep: InSweep | None = None
    retired: tuple[str, ...] = ()  # the obsolete settings that were named, and are ignored

    @property
    def name(self) -> str:
        """Returns the default name of the run's folder."""
        if self.source.name == STDIN:
            return "stdin"
        stem = Path(re.sub(r"(?i)\.(gz|bz2|xz)$", "", self.source.name)).stem
        return re.sub(r"[*?]", "", stem).removeprefix(BUILTIN).strip(".") or "text"

    def asked(self, key: str) -> Any:
        """Returns the value that a flag, or else the file, gives for `key`, or None if unset."""
        return (self.file | self.flags).get(key)

    def with_flags(self, flags: Settings) -> "Request":
        return replace(self, flags=self.flags | flags)

    @property
    def reads_stdin(self) -> bool:
        return STDIN in as_list(self.asked("data.path"))

    def with_stdin_in(self, folder: Path) -> "Request":
        """Returns the request with stdin replaced by the path of its copy in the folder."""
        if not self.reads_stdin:
            return self
        paths, copy = self.asked("data.path"), str(folder / STDIN_COPY)
        if isinstance(paths, list):
            return self.with_flags({"data.path": [copy if p == STDIN else p for p in paths]})
        return self.with_flags({"data.path": copy})


def read_request(
    sources: Path | Sequence[Path],
    overrides: Mapping[str, Any],
    resume: bool = False,
    more: object = None,
) -> Request:
    """Builds a request from a config or from texts, with the overrides on top.

    It validates each setting on its own, and reports every problem at once.
    """
    paths = as_paths(sources, "source")
    if not paths:
        raise GptError("source should name a config, a text or a run.")
    source = paths[0]
    if len(paths) > 1 and any(map(loading.is_config, paths)):
        raise GptError("Name one config, or any number of texts. --data changes a config's text.")
    file: Settings = {}
    locations: dict[str, str] = {}  # where each setting stands in the file, for error messages
    flags = dict(loading.flatten(overrides))
    if loading.is_config(source):
        file, locations = loading.read_untyped(source)
    else:
        flags = {"data.path": paths if len(paths) > 1 else source} | flags
    flags = {key: loading.with_absolute_paths(key, value, Path()) for key, value in flags.items()}
    retired = tuple(key for key in RETIRED if key in file or key in flags)

    file, file_problems = loading.convert_types(without_retired(file), locations)
    flags, flag_problems = loading.convert_types(without_retired(flags), {})
    problems = file_problems + flag_problems
    seconds = None
    if more is not None:
        converted, more_problems = loading.convert_types({"train.time": more}, {})
        seconds = converted["train.time"]
        problems += [problem.replace("train.time", option("more")) for problem in more_problems]
        if flags.keys() & {"train.time", "train.steps"}:
            problems.append(
                f"{option('more')} cannot be combined with {option('train.time')} or "
                f"{option('train.steps')}."
            )
    if (file | flags).get("data.path") is None:
        problems.append(loading.NO_PATH)
    loading.refuse(problems)
    source = source.resolve() if file else loading.absolute(source)
    return Request(source, file, flags, resume or bool(seconds), seconds, retired=retired)
