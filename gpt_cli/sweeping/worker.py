"""Worker processes train one run after another, so that each imports torch only once.

`multiprocessing` and `ProcessPoolExecutor` would import the caller's script again in each process,
and so start that script's sweep again. The library loky does not, but it warns of leaked semaphores
when the sweep is killed. So calls and results are pickled through plain pipes.

`Worker` and `start_workers` run in the sweep's process, and the functions after them in a worker's.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from gpt_cli.clock import Clock
from gpt_cli.device import CPU, choose_device, choose_precision, cpu_as_fallback, tune_process
from gpt_cli.errors import GptError, explain_file_errors
from gpt_cli.planning.device_trial import measure_speed
from gpt_cli.planning.request import Request
from gpt_cli.terminal import notify
from gpt_cli.training import run

LOG = "train.log"
# The sweep handles Ctrl-C, so a worker ignores it from the start. The high threshold makes garbage
# collection rare, which makes the import of torch much faster.
PROGRAM = f"""
import gc, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.set_threshold(500_000)
from {__name__} import main
main()
"""
Result = TypeVar("Result")


class Worker:
    """A worker is a process that runs one call at a time, on its share of the cores or its GPU."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._start()

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Starts a call in the process, which is restarted first if it has died."""
        if self._process.poll() is not None:
            self.join()
            self._start()
        return self._thread.submit(self._call, function, arguments)

    def stop(self) -> None:
        """Closes the process's stdin, which asks it to save its run and exit."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def join(self) -> None:
        self._thread.shutdown()
        with suppress(OSError), self._process:  # Leaving this block closes the pipes and waits.
            pass

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", PROGRAM],  # -P keeps the current folder off sys.path.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
        )
        self._thread = ThreadPoolExecutor(1)  # This thread waits for the process's results.

    def _call(self, function: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError):
            self.stop()
            code = process.wait()
            raise GptError(f"Its process died with code {code}. Memory may be short.") from None
        if isinstance(result, GptError):
            raise result
        return result


@contextmanager
def start_workers(count: int, threads: int, one_gpu_each: bool) -> Iterator[list[Worker]]:
    """Starts the workers. At the end of the block, it stops them and waits until they exit."""
    environment = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    gpus = torch.cuda.device_count() if one_gpu_each else 0
    gpu_ids = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
    workers = []
    try:
        for index in range(count):
            gpu = {"CUDA_VISIBLE_DEVICES": gpu_ids.split(",")[index % gpus]} if gpus else {}
            workers.append(Worker(environment | gpu))
        yield workers
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.join()


def speed(device_name: str, precision: str) -> float:
    """Measures the device's speed, or the CPU's if `auto` finds no accelerator that works."""
    # The fallback is quiet here, because each run will report the reason itself.
    with cpu_as_fallback(device_name, quiet=True):
        device = choose_device(device_name)
        tune_process(device)
        return measure_speed(device, choose_precision(precision, device))
    # This is reached only if `cpu_as_fallback` has suppressed an error from the block above.
    return measure_speed(CPU, choose_precision(precision, CPU))


def train(request: Request, folder: Path) -> None:
    """Starts or resumes a run, and writes its messages to a log file in its folder."""
    with explain_file_errors():
        folder.mkdir(exist_ok=True)
        with (
            (folder / LOG).open("a", encoding="utf-8") as log,
            redirect_stderr(log),
            Clock() as clock,
        ):
            try:
                run.train(request, clock)
            except (GptError, OSError) as error:
                notify(str(error))
                raise
            except Exception as error:  # An edit to the model, for example, can raise anything.
                traceback.print_exc()
                raise GptError(f"{type(error).__name__}: {error}. See its {LOG}.") from None


def main() -> None:
    """Runs the calls that arrive pickled on stdin, and writes their results to stdout."""
    results = os.fdopen(os.dup(1), "wb")
    # Redirect stdout to stderr, so that a print in an edited model cannot garble the results.
    os.dup2(2, 1)
    # A handler runs in the main thread. Without one, both threads could end the process at once,
    # which can hang on Windows.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    calls = queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=[calls], daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while call := calls.get():
            function, arguments = call
            try:
                result = function(*arguments)
            except GptError as error:
                result = error
            pickle.dump(result, results)
            results.flush()
    os._exit(0)  # A normal exit would wait for the listener thread to release stdin.


def _listen(calls: "queue.SimpleQueue[Any]") -> None:
    """Queues the calls from stdin, and stops this process when stdin is closed."""
    with suppress(EOFError):
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    calls.put(None)
    # The sweep has finished, been stopped or died. A run that is training saves itself on SIGTERM.
    signal.raise_signal(signal.SIGTERM)
