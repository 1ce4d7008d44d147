"""Runs an unchanged nanoGPT, our peer, in a scratch copy of its checkout."""

import re
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.process import Measured, python

SMALL = {"n_layer": 4, "n_head": 4, "n_embd": 128, "block_size": 64, "dropout": 0.0}
BABY = {"n_layer": 6, "n_head": 6, "n_embd": 384, "block_size": 256, "dropout": 0.2}
SHAPES = {"small": (SMALL, 12), "baby": (BABY, 64)}  # with their batch sizes
CPU_RECIPE = SMALL | {"batch_size": 12, "eval_iters": 20, "max_iters": 2000, "lr_decay_iters": 2000}
TUNED_RECIPE = CPU_RECIPE | {"learning_rate": 4e-3, "n_layer": 2, "batch_size": 24}


@dataclass(frozen=True)
class Run:
    process: Measured

    @property
    def curve(self) -> list[tuple[float, float]]:
        """Returns pairs of seconds and validation loss, by nanoGPT's own estimate."""
        return self._find(r"val loss ([\d.]+)")

    @property
    def loss(self) -> float:
        return min(loss for _, loss in self.curve)

    @property
    def seconds_to_best(self) -> float:
        return min(self.curve, key=lambda point: point[1])[0]

    @property
    def step_seconds(self) -> float:
        return statistics.median(ms for _, ms in self._find(r"time ([\d.]+)ms")[1:]) / 1000

    def _find(self, pattern: str) -> list[tuple[float, float]]:
        found = ((seconds, re.search(pattern, line)) for seconds, line in self.process.lines)
        return [(seconds, float(match[1])) for seconds, match in found if match]


class NanoGPT:
    def __init__(self, checkout: Path, scratch: Path, device: str) -> None:
        self.folder, self.device = scratch / "nanoGPT", device
        shutil.copytree(checkout, self.folder, ignore=shutil.ignore_patterns(".git", "out*"))

    def prepare(self, text: Path) -> Measured:
        data = self.folder / "data" / "shakespeare_char"
        shutil.copyfile(text, data / "input.txt")
        return python("-X", "utf8", data / "prepare.py")

    def train(self, settings: dict[str, Any]) -> Run:
        settings = {"device": self.device, "compile": self.device != "cpu"} | settings
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return Run(python("train.py", "config/train_shakespeare_char.py", *flags, cwd=self.folder))

    def sampling_speed(self, shape: dict[str, Any], length: int) -> float:
        """Returns characters per second, for any number of samples, as nanoGPT does not batch."""
        code = f"""
import contextlib, statistics, timeit, torch, model
net = model.GPT(model.GPTConfig(vocab_size=65, bias=False, **{shape!r})).eval().to({self.device!r})
start = torch.zeros(1, 1, dtype=torch.long, device={self.device!r})
sample = lambda length: net.generate(start, length, temperature=0.8, top_k=200).tolist()
with contextlib.nullcontext() if start.is_cpu else torch.autocast("cuda", torch.bfloat16):
    sample(8)
    repeat = 3 if net.config.n_embd < 256 else 1
    print(statistics.median(timeit.repeat(lambda: sample({length}), number=1, repeat=repeat)))
"""
        return length / float(python("-c", code, cwd=self.folder).lines[-1][1])
