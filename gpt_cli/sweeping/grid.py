"""Lists the combinations of settings that a sweep trains. Each is one row in its table of results.

The first stage has the settings as given, and each `--then` adds a stage, with its changes on top
of the stage before. Every stage has a row for each combination of the grid's values.
"""

import itertools
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt_cli.arguments import check_type
from gpt_cli.config.loading import flatten, refuse
from gpt_cli.config.schema import PATH_KEYS, Settings, TrainConfig
from gpt_cli.errors import GptError, option
from gpt_cli.planning.request import Request, read_request

MAX_RUNS = 1000
MAX_NAME_LENGTH = 100
SEED = "train.seed"


@dataclass(frozen=True)
class Row:
    """A row is one combination of settings in a sweep, with the seeds to train it with."""

    name: str
    request: Request
    seeds: list[int]

    def folder(self, out: Path, seed: int) -> Path:
        return out / f"{self.name}_seed={seed}".removeprefix("_")


def rows_of(
    sources: Sequence[Path],
    overrides: Mapping[str, Any],
    grid: Mapping[str, Any],
    then: Sequence[Mapping[str, Any]],
    seeds: int,
) -> list[Row]:
    """Returns the rows of a sweep. It validates each setting, but not how they fit together."""
    axes = {key: _as_list(key, values) for key, values in flatten(grid)}
    stages = [dict(flatten(stage)) for stage in then]
    base = dict(flatten(overrides))  # the settings that all the rows of a stage share
    _check(axes, stages, base, seeds)
    # Seeds in the grid make no rows: every row trains with them all. `read_request` validates them.
    grid_seeds = [read_request(sources, base | {SEED: s}).asked(SEED) for s in axes.pop(SEED, [])]
    rows: list[Row] = []
    for number, stage in enumerate([{}, *stages]):
        base |= stage
        # A stage is named after its number and its first change.
        stage_name = f"{number}-{_name(list(stage.items())[:1]) or 'start'}" if stages else ""
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            request = read_request(sources, base | point)
            name = _folder_name("_".join(filter(None, [stage_name, _name(point.items())])))
            for row in rows:
                if row.request == request:
                    raise GptError(f"The rows {row.name} and {name} have the same settings.")
            if any(row.name.casefold() == name.casefold() for row in rows):
                name += f"-{len(rows) + 1}"
            first_seed = request.asked(SEED)
            if first_seed is None:
                first_seed = TrainConfig().seed
            row_seeds = grid_seeds or range(first_seed, first_seed + seeds)
            rows.append(Row(name, request, list(dict.fromkeys(row_seeds))))
    return rows


def _as_list(key: str, values: object) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        listed = list(values)
        if listed and "" not in listed:
            return listed
    raise GptError(f"The grid needs a list of values for {key}, with none left empty.")


def _check(axes: dict[str, list[Any]], stages: list[Settings], base: Settings, seeds: int) -> None:
    """Raises a `GptError` that lists all that is wrong with the grid, the stages and the seeds."""
    problems = []
    outside_grid = set(base).union(*stages)
    if check_type(seeds, int, "seeds") < 1:
        problems.append(f"{option('seeds')} should be 1 or more.")
    if not (axes or stages or seeds > 1):
        problems.append(
            f"There is nothing to vary. Pass {option('grid')} KEY=A,B or {option('seeds')} N."
        )
    if SEED in axes and seeds > 1:
        problems.append(f"{option('seeds')} cannot be combined with a grid that lists {SEED}.")
    if "train.out_dir" in axes or "train.out_dir" in outside_grid:
        problems.append(
            f"train.out_dir cannot be set, because a sweep puts its runs inside {option('out')}."
        )
    for key in sorted(axes.keys() & outside_grid):
        problems.append(f"{key} is in the grid, and is also set outside it. Keep one.")
    runs = math.prod(map(len, axes.values())) * (len(stages) + 1) * seeds
    if runs > MAX_RUNS:
        problems.append(f"The sweep would have {runs:,} runs, and the limit is {MAX_RUNS:,}.")
    refuse(problems)


def _name(settings: Iterable[tuple[str, Any]]) -> str:
    """Returns a name such as `n_layer=2_lr=0.01` for pairs of keys and values."""
    words = []
    for key, value in settings:
        if value is None:
            value = "null"
        elif isinstance(value, bool):
            value = str(value).lower()
        elif key in PATH_KEYS and isinstance(value, str | Path):
            value = Path(value).name
        elif key == "data.column" and isinstance(value, list | tuple):
            value = "+".join(map(str, value))
        words.append(f"{key.rpartition('.')[2]}={value}")
    return "_".join(words)


def _folder_name(name: str) -> str:
    """Returns a form of the name that is a valid folder name on any system.

    A name that has to change gets a checksum of its original, so that different names stay apart.
    """
    safe = re.sub(r"[^\w=.+-]+", "-", name)[:MAX_NAME_LENGTH]
    return safe if safe == name else f"{safe}-{zlib.crc32(ascii(name).encode()):08x}"
