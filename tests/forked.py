"""Runs Python programs in processes that are forked from one that has already imported torch.

A fresh Python would spend seconds on its imports, which is most of the time of a small command.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch

AVAILABLE = sys.platform == "linux"
PRELOADED = [
    __name__,
    "pytest",
    "torch._dynamo",  # DistributedDataParallel imports it.
    "gpt_cli.cli.app",
    "gpt_cli.inference.language_model",
    "gpt_cli.sweeping.sweep",
]


class Process:
    """Runs a forked Python, and offers as much of subprocess.Popen's interface as tests use.

    Its arguments start with `-m MODULE` or `-c CODE`. With `package`, it imports gpt_cli afresh
    from that folder.
    """

    def __init__(self, arguments, env=None, preexec_fn=None, package=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        readers, writers = zip(*(context.Pipe(duplex=False) for _ in range(3)), strict=True)
        ours, theirs = (writers[0], *readers[1:]), (readers[0], *writers[1:])
        environment = dict(env or os.environ)
        self._process = context.Process(
            target=_child, args=(arguments, environment, theirs, preexec_fn, package)
        )
        self._process.start()
        self.pid = self._process.pid
        self.stdin, self.stdout, self.stderr = (
            os.fdopen(os.dup(end.fileno()), mode, encoding="utf-8")
            for end, mode in zip(ours, "wrr", strict=True)
        )
        for end in (*ours, *theirs):
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()
        self.wait(120)

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            self.kill()
            raise TimeoutError(f"The command was still running after {timeout} s.")
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, input=None, timeout=None):
        with ThreadPoolExecutor() as threads:
            outputs = [threads.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
            with self.stdin:
                self.stdin.write(input or "")
            self.wait(timeout)
            return tuple(output.result() for output in outputs)


@contextmanager
def sweep_workers():
    """Makes the sweeps of this process fork their workers."""

    def popen(command, env, **_):
        process = Process(command[command.index("-c") :], env)
        process.stdin, process.stdout = process.stdin.detach(), process.stdout.detach()
        return process

    launcher = SimpleNamespace(Popen=popen, PIPE=subprocess.PIPE) if AVAILABLE else subprocess
    with mock.patch("gpt_cli.sweeping.worker.subprocess", launcher):
        yield


def _child(arguments, environment, pipes, preexec_fn, package):
    os.environ.clear()
    os.environ.update(environment)
    if threads := environment.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads))
    for number, pipe in enumerate(pipes):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    sys.stdin, sys.stdout, sys.stderr = (
        os.fdopen(number, mode, buffering=1, encoding="utf-8", closefd=False)
        for number, mode in enumerate("rww")
    )
    if preexec_fn:
        preexec_fn()
    if package:
        sys.path.insert(0, package)
        for name in [name for name in sys.modules if name.partition(".")[0] == "gpt_cli"]:
            del sys.modules[name]
    option, program = arguments[:2]
    sys.argv = arguments[1:]
    if option == "-c":
        exec(program, {})
    else:
        runpy.run_module(program, run_name="__main__")
