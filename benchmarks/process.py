"""Runs a command as a user would, and measures it from outside."""

import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # peak resident memory
    lines: list[tuple[float, str]]  # of output, each with the time at which it came


def python(*arguments: object, **options: Any) -> Measured:
    """Runs Python with these arguments and measures it. The `options` are passed to Popen."""
    command = [sys.executable, "-u", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
    ) as process:
        assert process.stdout
        lines = [(time.perf_counter() - started, line) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"Failed: {' '.join(command)}\n{''.join(line for _, line in lines[-20:])}")
    return Measured(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), lines)


def machine() -> str:
    code = (
        "import torch; from gpt_cli import device as d; cpu = torch.device('cpu');"
        "print(torch.cpu.get_capabilities()['cpu_name'], d.describe(cpu),"
        "d.choose_precision('auto', cpu), *map(torch.cuda.get_device_name,"
        "range(torch.cuda.device_count())), sep=', ')"
    )
    hardware = python("-c", code).lines[-1][1].strip()
    return f"{hardware}; Python {platform.python_version()}, torch {version('torch')}"


def chromium() -> str | None:
    return os.environ.get("GPT_CHROMIUM") or shutil.which("chromium")


def print_heading(*columns: str) -> None:
    print()
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Iterable[object] | Sequence[str]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
