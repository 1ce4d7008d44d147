"""Several processes can share a run. Usually there is one, and `Ranks` has next to nothing to do.

torchrun, PyTorch's launcher, starts one for each GPU. Each trains a copy of the model on its share
of every batch, and DistributedDataParallel (DDP) averages their gradients.
"""

import gc
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import distributed

from gpt_cli.data.batches import Windows
from gpt_cli.errors import GptError
from gpt_cli.terminal import notify

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    """Holds this process's number, or rank, among the `size` processes that train together."""

    rank: int = 0
    size: int = 1
    local_rank: int | None = None  # its number on its own machine, which chooses its GPU

    @property
    def is_leader(self) -> bool:
        """Returns whether this is the leader, rank 0, which alone writes the run's files."""
        return self.rank == 0

    @classmethod
    @contextmanager
    def connect(cls) -> Iterator["Ranks"]:
        """Joins the other processes that torchrun started, if any, and yields this one's rank."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
            yield cls()
            return
        ranks = cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
        if distributed.is_initialized():
            yield ranks
            return
        # DDP imports this module, whose default arguments would keep an existing process group
        # alive. So it is imported before the group is created.
        importlib.import_module("torch.distributed.nn")
        # The library NCCL sends gradients between GPUs. Other messages go by the library gloo,
        # which works on the CPU, so they never wait for a GPU.
        nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
        try:
            yield ranks
        finally:
            # gloo's threads abort the process if they outlive Python. They are joined when the
            # last reference to the group goes, so garbage that refers to it is collected first.
            gc.collect()
            distributed.destroy_process_group()

    def notify(self, message: str) -> None:
        """Prints a notice once, however many processes there are."""
        if self.is_leader:
            notify(message)

    def share(self, windows: Windows) -> Windows:
        """Returns the windows that this process works on."""
        return windows[self.rank :: self.size]

    def sum(self, *values: float) -> list[float]:
        """Returns the sum of each value over all ranks."""
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(totals)
        return totals.tolist()

    def max(self, *values: int) -> list[int]:
        """Returns the maximum of each value over all ranks."""
        if self.size == 1:
            return list(values)
        maxima = torch.tensor(values, dtype=torch.int64)
        distributed.all_reduce(maxima, distributed.ReduceOp.MAX)
        return maxima.tolist()

    def on_leader(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on the leader only. Every rank gets its result, or raises its error."""
        if self.size == 1:
            return work()
        outcomes = [_result_or_error(work) if self.is_leader else None]
        distributed.broadcast_object_list(outcomes, src=0)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return cast(Result, outcomes[0])

    def on_each(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on every rank. If it fails on one, all raise that error, and none waits."""
        if self.size == 1:
            return work()
        outcome = _result_or_error(work)
        errors: list[Exception | None] = [None] * self.size
        distributed.all_gather_object(errors, outcome if isinstance(outcome, Exception) else None)
        for error in filter(None, errors):
            raise error
        return cast(Result, outcome)


def _result_or_error(work: Callable[[], object]) -> object:
    try:
        return work()
    except (GptError, OSError) as error:
        return error
