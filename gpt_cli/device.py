"""Chooses the device that a model runs on and its precision, and finds its memory and cores.

An accelerator is a GPU: NVIDIA's (cuda) or Apple's (mps). A precision is a format of numbers, with
32 bits (fp32) or 16 (bf16 and fp16).
"""

import ctypes
import math
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
import torch

from gpt_cli.errors import GptError, explain_out_of_memory, option
from gpt_cli.terminal import notify
from gpt_cli.torch_internals import onednn_uses_bf16

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# These GPUs have no tensor cores, which make fp16 fast, although others of their generation do.
NO_TENSOR_CORES = re.compile(r"GTX 16|MX[45]|\bT\d{3,4}\b")
# This folder holds a container's limits, which the usual system calls do not report.
CGROUP = Path("/sys/fs/cgroup")
# `auto` keeps an accelerator that takes up to this many times as long as the CPU. The margin is
# there because a short measurement is noisy, and synchronises more often than real work does.
ALLOWED_SLOWDOWN = 1.25


class UnfitDevice(GptError):
    """A device is unfit if it is absent, too small or too slow, or if it fails or miscalculates."""


def present_devices() -> list[str]:
    # `device_count` also counts GPUs whose driver is too old for this torch.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
    return [*gpus, "mps", "cpu"] if torch.backends.mps.is_available() else [*gpus, "cpu"]


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    """Returns the device for a name such as "auto". Under torchrun, `local_rank` picks the GPU."""
    if name == "cpu":
        return torch.device(name)
    present = present_devices()
    gpus = [device for device in present if device.startswith("cuda")]
    if local_rank is not None and name not in ("auto", "cuda"):
        raise GptError(
            f"Several processes cannot share {name}. Use {option('device')} cuda, or cpu."
        )
    if name in ("auto", "cuda") and gpus and local_rank is not None:
        name = f"cuda:{local_rank}"
    elif name in ("auto", "cuda") and gpus:
        name = max(gpus, key=_free_memory) if len(gpus) > 1 else gpus[0]
    elif name == "auto":
        name = present[0] if local_rank is None else "cpu"  # MPS has no distributed backend.
    if name not in present:
        raise UnfitDevice(f"There is no device {name} here. Choose from: {', '.join(present)}.")
    device = torch.device(name)
    if name in gpus:
        # torch also lists a GPU that is too old for it. Only computing something reveals that.
        with explain_failure_of(device):
            torch.ones(1, device=name).add(1).item()
    return device


@contextmanager
def explain_failure_of(device: torch.device, memory_advice: str = "") -> Iterator[None]:
    """Turns any error in the block into a one-line `UnfitDevice`."""
    try:
        with explain_out_of_memory(memory_advice):
            yield
    except Exception as error:  # Backends raise many kinds, such as TypeError for a missing dtype.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UnfitDevice(f"A trial on {device} failed: {cause}.") from error


@contextmanager
def cpu_as_fallback(name: str, quiet: bool = False) -> Iterator[None]:
    """Suppresses `UnfitDevice` if `name` is `auto`, so that the following code can use the CPU.

    If the user asked for the device by name, raises `GptError` instead.
    """
    try:
        yield
    except UnfitDevice as problem:
        if name != "auto":
            raise GptError(
                f"{problem} To use the CPU instead, pass {option('device')} cpu."
            ) from problem
        if not quiet:
            notify(f"{problem} Using the CPU.")


def unused_gpu_notice() -> str | None:
    """Returns a notice if the machine has NVIDIA's driver but torch sees no GPU, or else None."""
    hidden = "CUDA_VISIBLE_DEVICES" in os.environ
    if hidden or not shutil.which("nvidia-smi") or torch.cuda.is_available():
        return None
    cause = "its driver is too old for this torch, or it is not working"
    if torch.version.cuda is None:
        cause = "this torch is built for CPUs only, as pip's is on Windows"
    return f"This machine's NVIDIA GPU is not used: {cause}. See pytorch.org/get-started."


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device


def choose_precision(name: str, device: torch.device) -> str:
    """Turns `auto` into 16 bits if the hardware has them. Emulating them is slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        if capability >= (8, 0):
            return "bf16"
        if capability < (7, 0) or NO_TENSOR_CORES.search(torch.cuda.get_device_name(device)):
            return "fp32"
        return "fp16"
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return "bf16" if device.type == "cpu" and has_instructions and onednn_uses_bf16() else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' if threads > 1 else ''})" if device == CPU else str(device)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seeds the random generators of the CPU and of the device.

    Unlike `torch.manual_seed`, it leaves other devices alone, so it is cheap enough for every step.
    """
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restores the random generators of the CPU and of the device when the block ends."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)


def total_memory(device: torch.device) -> float:
    """Returns the total memory in bytes of a CUDA device, or else of the machine or container."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    memory = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory = min(memory, int((CGROUP / "memory.max").read_text()))
    return memory


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def tune_process(device: torch.device) -> None:
    """Tunes the whole process so that repeated forward and backward passes run faster."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Threads beyond the number of usable cores would only wait for each other.
    if usable_cores() < torch.get_num_threads():
        torch.set_num_threads(usable_cores())
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # By default glibc returns each large tensor's memory to the system, and the next tensor
        # then pays for page faults. Higher thresholds keep the memory in the process.
        trim_threshold, mmap_threshold = -1, -3  # These are glibc's codes for the two options.
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _free_memory(gpu: str) -> int:
    try:
        return torch.cuda.mem_get_info(gpu)[0]
    except RuntimeError:  # The GPU is too full to answer, or another process has reserved it.
        return 0
