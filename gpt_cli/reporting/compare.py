"""Compares runs by their best loss. Runs that differ only in their seed form one group."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpt_cli.config.schema import INCIDENTAL, KEYS, Settings
from gpt_cli.errors import GptError
from gpt_cli.reporting.effective_settings import effective_settings
from gpt_cli.reporting.training_cost import Cost, newest_header, read_costs
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Size
from gpt_cli.runs.status import runs_in
from gpt_cli.terminal import notify, show_path

MAX_SETTINGS_IN_LABEL = 3


@dataclass(frozen=True)
class Group:
    """Holds the results of runs that differ only in their seed."""

    runs: list[str]
    seeds: int  # This is less than the number of runs if some of them repeat each other exactly.
    settings: Settings  # those on which the groups differ, with None where one had no effect
    parameters: int
    table_parameters: int  # how many of the parameters are in the n-gram table
    # The next five are means over the runs.
    seconds: float  # the time spent training
    steps: int
    characters: int  # the number that were trained on
    flops: float  # an estimate
    best_loss: float
    spread: float | None  # the standard deviation of the best loss over the runs
    comparable: bool  # whether it was validated on the same text as most of the runs
    label: str  # a short name that no other group has
    # These are the labels of the groups whose loss differs from this one's by less than seed noise.
    tied_with: list[str]


@dataclass(frozen=True)
class _Run:
    name: str
    settings: Settings  # only those that had an effect
    seed: int
    val_hash: str
    size: Size
    cost: Cost
    best_loss: float


def compare(paths: Iterable[Path]) -> list[Group]:
    """Groups the runs in `paths`, and returns the groups with the best first.

    A folder that holds no finished evaluation is skipped, with a notice.
    """
    runs = _read_all(paths)
    differing = _differing_keys(runs)
    usual_val_hash = statistics.mode(run.val_hash for run in runs)
    runs_by_settings = defaultdict(list)
    for run in runs:
        runs_by_settings[run.val_hash, *run.settings.items()].append(run)

    groups: list[Group] = []
    for members in runs_by_settings.values():
        label = _label(members, differing, taken=[group.label for group in groups])
        groups.append(_group(members, differing, label, members[0].val_hash == usual_val_hash))
    groups.sort(key=lambda group: (not group.comparable, group.best_loss))

    for one, other in itertools.permutations(groups, 2):
        # Two single runs, one from each group, would differ by about this much by chance.
        noise = math.hypot(one.spread or 0, other.spread or 0)
        if one.comparable and other.comparable and abs(one.best_loss - other.best_loss) < noise:
            one.tied_with.append(other.label)
    return groups


def _group(runs: list[_Run], differing: list[str], label: str, comparable: bool) -> Group:
    # Runs that differ only in a setting without effect repeat each other, and count once.
    losses = [loss for _, loss in {(run.seed, run.best_loss) for run in runs}]
    return Group(
        runs=[run.name for run in runs],
        seeds=len(losses),
        settings={key: runs[0].settings.get(key) for key in differing},
        parameters=runs[0].size.parameters,
        table_parameters=runs[0].size.table_parameters,
        seconds=statistics.mean(run.cost.seconds for run in runs),
        steps=round(statistics.mean(run.cost.steps for run in runs)),
        characters=round(statistics.mean(run.cost.characters for run in runs)),
        flops=statistics.mean(run.cost.flops for run in runs),
        best_loss=statistics.mean(losses),
        spread=statistics.stdev(losses) if len(losses) > 1 else None,
        comparable=comparable,
        label=label,
        tied_with=[],
    )


def _differing_keys(runs: list[_Run]) -> list[str]:
    """Returns the keys whose values differ among the runs on which they had an effect."""
    values: dict[str, set[object]] = {key: set() for key in KEYS}  # This gives the keys' order.
    for run in runs:
        for key, value in run.settings.items():
            values.setdefault(key, set()).add(value)
    return [key for key in values if len(values[key]) > 1]


def _label(members: list[_Run], differing: list[str], taken: list[str]) -> str:
    """Returns a label for a group that is not among those already `taken`.

    The label is the row's name if the runs come from a sweep. Otherwise it lists the differing
    settings if there are few, or else it is the name of the first run.
    """
    first = members[0]
    name = Path(first.name).name
    keys = [key for key in differing if key in first.settings]
    if "_seed=" in f"_{name}":
        rows = [_parts_of_row_name(run.name) for run in members]
        # A group may hold several rows of a sweep, which differ in a setting without effect.
        shared = [part for part in rows[0] if all(part in row for row in rows if row)]
        label = ", ".join(shared or rows[0]) or "all seeds"
    elif 0 < len(keys) <= MAX_SETTINGS_IN_LABEL:
        label = ", ".join(f"{key.rpartition('.')[2]}={first.settings[key]}" for key in keys)
    else:
        label = name
    steps = first.settings["train.steps"]
    if isinstance(steps, str):  # For an unfinished run, it is a text such as "10 of 30".
        label += f" (stopped at step {steps})"
    numbered = (f"{label} ({number})" for number in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)


def _parts_of_row_name(run: str) -> list[str]:
    """Turns the name of a sweep's run, `n_layer=2_lr=0.01_seed=1`, into [n_layer=2, lr=0.01]."""
    row_name = f"_{Path(run).name}".rpartition("_seed=")[0][1:]
    # An underscore between a value and the next key divides two parts. Any other is in a name.
    return re.sub(r"(=[^_=]*)_(?=[a-z_]+=)", r"\1\n", row_name).splitlines()


def _read_all(paths: Iterable[Path]) -> list[_Run]:
    runs = []
    for path in dict.fromkeys(run for named in paths for run in runs_in(named)):
        try:
            runs.append(_read(path))
        except GptError as error:
            if not path.exists():
                raise
            notify(f"A run was skipped. {error}")
    if not runs:
        raise GptError("There are no runs to compare.")
    return runs


def _read(path: Path) -> _Run:
    best = checkpoint.load(checkpoint.locate(path)).header
    if not best.config.data.has_validation:
        raise GptError(f"{path} trained on all of its text, so it has no loss to compare.")
    if best.progress.val_loss is None:
        raise GptError(f"The weights in {path} have no validation loss to compare.")
    # A time budget or an extension can change a run after its best step.
    newest = newest_header(path)
    config, provenance = newest.config, newest.provenance
    ignored = (*INCIDENTAL, "train.seed")
    settings = {k: v for k, v in effective_settings(config).items() if k not in ignored}
    settings |= {
        "data.text": best.hashes["train"][:8],
        "train.init_from": provenance.base,
        "model.code": provenance.code,
        "train.code": provenance.training_code,
        "changed": "; ".join(provenance.changes) or None,
    }
    cost, loss = read_costs(path)[-1], best.progress.val_loss
    if path.is_dir() and cost.steps < config.train.steps:
        settings["train.steps"] = f"{cost.steps} of {config.train.steps}"
    name = show_path(path)
    return _Run(name, settings, config.train.seed, best.hashes["val"], best.size, cost, loss)
