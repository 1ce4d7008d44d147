"""The rows of a sweep: every combination of the grid's values, at each stage of `--then`."""

import itertools
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt_cli.arguments import checked
from gpt_cli.config.loading import Request, flatten, read_request, refuse
from gpt_cli.config.schema import PATH_KEYS, Settings, TrainConfig
from gpt_cli.errors import GptError

MOST_RUNS, LONGEST_NAME = 1000, 100
SEED = "train.seed"


@dataclass(frozen=True)
class Row:
    """One combination of settings in a sweep, with the seeds to train it with."""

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
    """Returns the rows of a sweep, after validating each setting of every row on its own."""
    axes = {key: _listed(key, values) for key, values in flatten(grid)}
    stages = [dict(flatten(stage)) for stage in then]
    fixed = dict(flatten(overrides))
    _check(axes, stages, fixed, seeds)
    given_seeds = axes.pop(SEED, None)
    rows: list[Row] = []
    for number, stage in enumerate([{}, *stages]):
        fixed |= stage
        step = [f"{number}-{_name(dict([*stage.items()][:1])) or 'start'}"] if stages else []
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            request = read_request(sources, fixed | point)
            first = request.asked(SEED)
            first = TrainConfig().seed if first is None else first
            numbers = [
                read_request(sources, fixed | {SEED: s}).asked(SEED) for s in given_seeds or ()
            ]
            name = _safe("_".join(filter(None, [*step, _name(point)])))
            if twin := next((row for row in rows if row.request == request), None):
                raise GptError(f"The rows {twin.name} and {name} have the same settings.")
            if any(row.name.casefold() == name.casefold() for row in rows):
                name += f"-{len(rows) + 1}"
            rows.append(
                Row(name, request, [*dict.fromkeys(numbers or range(first, first + seeds))])
            )
    return rows


def _listed(key: str, values: object) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    listed = list(values) if several else []  # type: ignore[call-overload]
    if not listed or "" in listed:
        raise GptError(f"The grid needs a list of values for {key}, with none left empty.")
    return listed


def _check(axes: dict[str, list[Any]], stages: list[Settings], fixed: Settings, seeds: int) -> None:
    problems = []
    if checked(seeds, int, "seeds") < 1:
        problems.append("--seeds should be 1 or more.")
    if not (axes or stages or seeds > 1):
        problems.append("There is nothing to vary. Pass --grid KEY=A,B or --seeds N.")
    if SEED in axes and seeds > 1:
        problems.append(f"The grid lists {SEED}, so it goes with no --seeds.")
    if any("train.out_dir" in part for part in (axes, *stages, fixed)):
        problems.append("A sweep names its runs' folders itself, inside --out.")
    for key in sorted(axes.keys() & {key for part in (*stages, fixed) for key in part}):
        problems.append(f"{key} is in the grid, and is also set outside it. Keep one.")
    if (runs := math.prod(map(len, axes.values())) * (len(stages) + 1) * seeds) > MOST_RUNS:
        problems.append(f"That would be {runs:,} runs, and the limit is {MOST_RUNS:,}.")
    refuse(problems)


def _name(settings: Settings) -> str:
    words = []
    for key, value in settings.items():
        value = Path(value).name if key in PATH_KEYS and isinstance(value, str | Path) else value
        if key == "data.column" and isinstance(value, list | tuple):
            value = "+".join(map(str, value))
        text = str(value).lower() if isinstance(value, bool) else value
        words.append(f"{key.rpartition('.')[2]}={'null' if value is None else text}")
    return "_".join(words)


def _safe(name: str) -> str:
    """Returns a form of the name that is a valid folder name on any system."""
    safe = re.sub(r"[^\w=.+-]+", "-", name)[:LONGEST_NAME]
    return safe if safe == name else f"{safe}-{zlib.crc32(ascii(name).encode()):08x}"
