"""Where a model runs, and in what precision."""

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

from gpt_cli.errors import GptError, explain_out_of_memory
from gpt_cli.terminal import notify
from gpt_cli.torch_internals import onednn_uses_bf16

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
NO_TENSOR_CORES = re.compile(r"GTX 16|MX[45]|\bT\d{3,4}\b")  # though of a generation that has them
CGROUP = Path("/sys/fs/cgroup")  # a container's limits, which the usual calls do not report
# `auto` keeps an accelerator that takes up to this many times as long as the CPU. A short
# measurement is noisy, and waits for the accelerator more often than real work does.
ALLOWED_SLOWDOWN = 1.25


class UnfitDevice(GptError):
    """A device is absent, too small, too slow, fails, or computes wrong numbers."""


def present_devices() -> list[str]:
    # The count alone includes GPUs whose driver is too old for this torch.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
    return gpus + ["mps"] * torch.backends.mps.is_available() + ["cpu"]


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    """Resolves a device setting. Under torchrun, each process takes the GPU of its rank."""
    if name == "cpu":
        return torch.device(name)
    present = present_devices()
    gpus = [device for device in present if device.startswith("cuda")]
    if local_rank is not None and name not in ("auto", "cuda"):
        raise GptError(f"Several processes cannot share {name}. Use --device cuda, or cpu.")
    if name in ("auto", "cuda") and gpus and local_rank is not None:
        name = f"cuda:{local_rank}"
    elif name in ("auto", "cuda") and gpus:
        name = max(gpus, key=_free_memory) if len(gpus) > 1 else gpus[0]
    elif name == "auto":
        name = present[0] if local_rank is None else "cpu"  # MPS has no distributed backend
    if name not in present:
        raise UnfitDevice(f"There is no device {name} here. Present: {', '.join(present)}.")
    device = torch.device(name)
    if name in gpus:
        # A card that is too old for torch's kernels is listed all the same. Only running one tells.
        with explain_failure_of(device):
            torch.ones(1, device=name).add(1).item()
    return device


@contextmanager
def explain_failure_of(device: torch.device, memory_advice: str = "") -> Iterator[None]:
    """Turns any error in the block into a one-line `UnfitDevice`."""
    try:
        with explain_out_of_memory(memory_advice):
            yield
    except Exception as error:  # backends raise many kinds, such as TypeError for a missing dtype
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UnfitDevice(f"A trial on {device} failed: {cause}.") from error


@contextmanager
def cpu_as_fallback(name: str, quiet: bool = False) -> Iterator[None]:
    """Ends the block if `auto` meets an unfit device, so that the code after it can use the CPU.

    A device that was asked for by its name is refused instead.
    """
    try:
        yield
    except UnfitDevice as problem:
        if name != "auto":
            raise GptError(f"{problem} To use the CPU instead, pass --device cpu.") from problem
        if not quiet:
            notify(f"{problem} Using the CPU.")


def unused_gpu() -> str | None:
    """Why torch sees no GPU on a machine that has NVIDIA's driver."""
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
    """`auto` takes 16 bits only where the hardware has them: emulation is far slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        if capability >= (8, 0):
            return "bf16"
        lacking = capability < (7, 0) or NO_TENSOR_CORES.search(torch.cuda.get_device_name(device))
        return "fp32" if lacking else "fp16"
    return "bf16" if device.type == "cpu" and _cpu_has_bf16() else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else str(device)


def seed_generators(device: torch.device, seed: int) -> None:
    """Unlike torch.manual_seed, cheap enough for every step: it leaves other devices alone."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restores the random generators of the CPU and of the device when the block ends."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)


def synchronize(device: torch.device) -> None:
    torch.get_device_module(device).synchronize()


def total_memory(device: torch.device) -> float:
    """In bytes."""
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


def prepare(device: torch.device) -> None:
    """Settings that make many passes faster. They hold for the whole process."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if usable_cores() < torch.get_num_threads():  # the others would only wait for each other
        torch.set_num_threads(usable_cores())
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # By default glibc returns each large tensor to the system, and faults it in again.
        trim_threshold, mmap_threshold = -1, -3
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
    except RuntimeError:  # too full even to answer, or reserved by another process
        return 0


def _cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(has_instructions) and onednn_uses_bf16()
