"""Worker processes that train one run after another, so that each imports torch only once.

They do not use `multiprocessing`, which would import the caller's script again in each process, and
so start that script's sweep again.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from gpt_cli.clock import Clock
from gpt_cli.config.loading import Request
from gpt_cli.device import (
    CPU,
    choose_device,
    choose_precision,
    cpu_as_fallback,
    explain_failure_of,
    prepare,
)
from gpt_cli.errors import GptError, explain_file_errors
from gpt_cli.terminal import notify
from gpt_cli.training import run
from gpt_cli.training.time_budget import measure_speed

LOG = "train.log"
Result = TypeVar("Result")


class Worker:
    """A process with its own share of the cores or its own GPU. It is restarted if it dies."""

    def __init__(self, threads: int, gpu: int | None) -> None:
        self._environment = os.environ | {
            "OMP_NUM_THREADS": str(threads),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        if gpu is not None and (gpus := torch.cuda.device_count()):
            listed = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
            self._environment["CUDA_VISIBLE_DEVICES"] = listed.split(",")[gpu % gpus]
        self._stopped = False
        self._start()

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls the function in the worker process, and returns its result."""
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError):
            code = self.wait()
            if not self._stopped:
                self._start()
            raise GptError(f"Its process died, with code {code}. Is memory short?") from None
        if isinstance(result, GptError):
            raise result
        return result

    def stop(self) -> None:
        """Asks the worker to stop. Its run is saved after the current step."""
        self._stopped = True
        self._close()

    def wait(self) -> int:
        self._close()
        with suppress(OSError), self._process:  # Leaving this block closes the process's pipes.
            pass
        return self._process.wait()

    def _close(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _start(self) -> None:
        # The sweep handles Ctrl-C, so the worker ignores it from before it imports the package.
        code = f"import signal; signal.signal(2, signal.SIG_IGN); import {__name__} as w; w.main()"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
        )


def speed(device_name: str, precision: str) -> float:
    """Measures the device's speed, or the CPU's if `auto` finds no accelerator that works."""
    # The fallback is quiet here, because each run will report the reason itself.
    with cpu_as_fallback(device_name, quiet=True):
        device = choose_device(device_name)
        if device != CPU:
            with explain_failure_of(device):
                return _speed_of(device, precision)
    return _speed_of(CPU, precision)


def _speed_of(device: torch.device, precision: str) -> float:
    prepare(device)
    return measure_speed(device, choose_precision(precision, device))


def train(request: Request, folder: Path, cpu_speed: float | None) -> None:
    """Starts or resumes a run, and writes its messages to a log file in its folder."""
    with explain_file_errors():
        folder.mkdir(exist_ok=True)
        with (
            (folder / LOG).open("a", encoding="utf-8") as log,
            redirect_stderr(log),
            Clock() as clock,
        ):
            try:
                run.train(request, True, clock, cpu_speed)
            except (GptError, OSError) as error:
                notify(str(error))
                raise
            except Exception as error:  # An edit to the model, for example, can raise anything.
                traceback.print_exc()
                raise GptError(f"{type(error).__name__}: {error}. See its {LOG}.") from None


def main() -> None:
    """Runs the calls that arrive pickled on stdin, and writes their results to stdout."""
    answers = os.fdopen(os.dup(1), "wb")
    # Redirect stdout to stderr, so that a print in an edited model cannot garble the results.
    os.dup2(2, 1)
    calls = queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=[calls], daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while call := calls.get():
            try:
                result = call[0](*call[1])
            except GptError as error:
                result = error
            pickle.dump(result, answers)
            answers.flush()
    os._exit(0)  # A normal exit would wait for the listener thread to release stdin.


def _listen(calls: "queue.SimpleQueue[Any]") -> None:
    """Queues the calls from stdin, and stops this process when stdin is closed."""
    with suppress(EOFError):
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    calls.put(None)
    signal.raise_signal(signal.SIGTERM)  # The sweep has finished, been stopped or died.
