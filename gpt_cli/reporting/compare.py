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
from gpt_cli.runs.metrics import read_metrics
from gpt_cli.runs.status import runs_in
from gpt_cli.terminal import notify, shown

LABEL_SETTINGS = 3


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
    validation: str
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
            notify(f"Skipped: {error}")
    if not runs:
        raise GptError("There are no runs to compare.")

    differing = [key for key in runs[0].settings if len({run.settings[key] for run in runs}) > 1]
    usual = statistics.mode(run.validation for run in runs)
    alike = defaultdict(list)
    for run in runs:
        alike[run.validation, *run.settings.values()].append(run)
    groups: list[Group] = []
    for members in alike.values():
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
                comparable=first.validation == usual,
                label=_label(members, differing, [group.label for group in groups]),
                tied_with=[],
            )
        )
    groups.sort(key=lambda group: (not group.comparable, group.best_loss))
    for one, other in itertools.permutations(groups, 2):
        # Two single runs, one from each group, would differ by about this much by chance.
        chance = math.hypot(one.spread or 0, other.spread or 0)
        if one.comparable and other.comparable and abs(one.best_loss - other.best_loss) < chance:
            one.tied_with.append(other.label)
    return groups


def _label(members: list[_Run], differing: list[str], taken: list[str]) -> str:
    """Returns a label for a group that is not among those already `taken`.

    The label is the row's name if the runs come from a sweep. Otherwise it lists the differing
    settings if there are few, or else it is the name of the first run.
    """
    first = members[0]
    name = Path(first.name).name
    label, swept, _ = f"_{name}".rpartition("_seed=")
    if swept:
        label = re.sub(r"(=[^_=]*)_(?=[a-z_]+=)", r"\1, ", label[1:]) or "all seeds"
    elif 0 < len(differing) <= LABEL_SETTINGS:
        label = ", ".join(f"{key.rpartition('.')[2]}={first.settings[key]}" for key in differing)
    else:
        label = name
    if isinstance(steps := first.settings["train.steps"], str):
        label += f" (stopped at step {steps})"
    numbered = (f"{label} ({number})" for number in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)


def _read(path: Path) -> _Run:
    best = checkpoint.load(file := checkpoint.locate(path)).header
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
