"""Where a model runs, and in what precision."""

import ctypes
import math
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from gpt_cli.errors import GptError
from gpt_cli.terminal import notify
from gpt_cli.torch_internals import onednn_uses_bf16

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
NO_TENSOR_CORES = re.compile(r"GTX 16|MX[45]|\bT\d{3,4}\b")  # though of a generation that has them
CGROUP = Path("/sys/fs/cgroup")  # a container's limits, which the usual calls do not report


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
    asked = name
    if local_rank is not None and name not in ("auto", "cuda"):
        raise GptError(f"Several processes cannot share {name}. Use --device cuda, or cpu.")
    if name in ("auto", "cuda") and gpus and local_rank is not None:
        name = f"cuda:{local_rank}"
    elif name in ("auto", "cuda") and gpus:
        name = max(gpus, key=_free_memory) if len(gpus) > 1 else gpus[0]
    elif name == "auto":
        name = present[0] if local_rank is None else "cpu"  # MPS has no distributed backend
    if name not in present:
        raise GptError(f"There is no device {name} here. Present: {', '.join(present)}.")
    if name in gpus and (problem := _why_unusable(name)):
        if asked != "auto" or local_rank is not None:
            raise GptError(problem)
        notify(f"{problem} Using the CPU.")
        name = "cpu"
    return torch.device(name)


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


def _why_unusable(gpu: str) -> str | None:
    """A card that is too old for torch's kernels is listed all the same. Only running one tells."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        return f"This torch cannot run on {gpu}: {str(error).splitlines()[0]}."
    return None


def _free_memory(gpu: str) -> int:
    try:
        return torch.cuda.mem_get_info(gpu)[0]
    except RuntimeError:  # too full even to answer, or reserved by another process
        return 0


def _cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(has_instructions) and onednn_uses_bf16()
