"""The comparison of runs, in which runs that differ only in their seed form one group."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpt_cli.config.schema import INCIDENTAL, Settings
from gpt_cli.errors import GptError
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Size
from gpt_cli.runs.record import read_metrics
from gpt_cli.runs.status import runs_in
from gpt_cli.terminal import notify, shown

MAX_SETTINGS_IN_LABEL = 3


@dataclass(frozen=True)
class Group:
    """The results of runs that differ only in their seed."""

    runs: list[str]
    settings: Settings  # only those on which the groups differ
    parameters: int
    table_parameters: int  # how many of the parameters are in the n-gram table
    seconds: float  # mean training time
    best_loss: float  # mean over the runs
    spread: float | None  # the standard deviation of the best loss over the runs
    comparable: bool  # whether it was validated on the same text as most of the runs
    label: str  # a short name that no other group has
    # These are the labels of the groups whose loss differs from this one's by less than seed noise.
    tied_with: list[str]


@dataclass(frozen=True)
class _Run:
    name: str
    settings: Settings
    val_hash: str
    size: Size
    seconds: float
    best_loss: float


def compare(paths: Iterable[Path]) -> list[Group]:
    """Groups the runs in `paths`, and returns the groups with the best first.

    A folder that holds no finished evaluation is skipped, with a notice.
    """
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

    differing = [key for key in runs[0].settings if len({run.settings[key] for run in runs}) > 1]
    common_val_hash = statistics.mode(run.val_hash for run in runs)
    runs_by_settings = defaultdict(list)
    for run in runs:
        runs_by_settings[run.val_hash, *run.settings.values()].append(run)
    groups: list[Group] = []
    for members in runs_by_settings.values():
        first, losses = members[0], [run.best_loss for run in members]
        groups.append(
            Group(
                runs=[run.name for run in members],
                settings={key: first.settings[key] for key in differing},
                parameters=first.size.parameters,
                table_parameters=first.size.table_parameters,
                seconds=statistics.mean(run.seconds for run in members),
                best_loss=statistics.mean(losses),
                spread=statistics.stdev(losses) if len(losses) > 1 else None,
                comparable=first.val_hash == common_val_hash,
                label=_label(members, differing, [group.label for group in groups]),
                tied_with=[],
            )
        )
    groups.sort(key=lambda group: (not group.comparable, group.best_loss))
    for one, other in itertools.permutations(groups, 2):
        # Two single runs, one from each group, would differ by about this much by chance.
        noise = math.hypot(one.spread or 0, other.spread or 0)
        if one.comparable and other.comparable and abs(one.best_loss - other.best_loss) < noise:
            one.tied_with.append(other.label)
    return groups


def _label(members: list[_Run], differing: list[str], taken: list[str]) -> str:
    """Returns a label for a group that is not among those already `taken`.

    The label is the row's name if the runs come from a sweep. Otherwise it lists the differing
    settings if there are few, or else it is the name of the first run.
    """
    first = members[0]
    name = Path(first.name).name
    row_name, seed_suffix, _ = f"_{name}".rpartition("_seed=")
    if seed_suffix:  # This turns `n_layer=2_lr=0.01` into `n_layer=2, lr=0.01`.
        label = re.sub(r"(=[^_=]*)_(?=[a-z_]+=)", r"\1, ", row_name[1:]) or "all seeds"
    elif 0 < len(differing) <= MAX_SETTINGS_IN_LABEL:
        label = ", ".join(f"{key.rpartition('.')[2]}={first.settings[key]}" for key in differing)
    else:
        label = name
    steps = first.settings["train.steps"]
    if isinstance(steps, str):  # For an unfinished run, it is a text such as "10 of 30".
        label += f" (stopped at step {steps})"
    unique, number = label, 1
    while unique in taken:
        number += 1
        unique = f"{label} ({number})"
    return unique


def _read(path: Path) -> _Run:
    file = checkpoint.locate(path)
    best = checkpoint.load(file).header
    if not best.config.data.has_validation:
        raise GptError(f"{path} trained on all of its text, so it has no loss to compare.")
    if best.progress.val_loss is None:
        raise GptError(f"{path} has not been evaluated yet.")
    # A time budget or an extension can change a run after its best step.
    last = file.with_name(checkpoint.LAST)
    newest = checkpoint.read_header(last) if path.is_dir() and last.exists() else best
    config, provenance = newest.config, newest.provenance
    settings = {k: v for k, v in config.settings().items() if k not in (*INCIDENTAL, "train.seed")}
    settings |= {
        "data.text": best.hashes["train"][:8],
        "train.init_from": provenance.base,
        "model.code": provenance.code,
        "train.code": provenance.training_code,
        "changed": "; ".join(provenance.changes) or None,
    }
    rows = read_metrics(path) if path.is_dir() else []
    if rows and rows[-1]["step"] < config.train.steps:
        settings["train.steps"] = f"{rows[-1]['step']} of {config.train.steps}"
    seconds = rows[-1]["seconds"] if rows else best.progress.seconds
    loss = best.progress.val_loss
    return _Run(shown(path), settings, best.hashes["val"], best.size, seconds, loss)
