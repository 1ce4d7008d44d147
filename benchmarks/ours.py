"""Runs and measures `gpt`, for our side of a comparison."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.process import Measured, python

CONFIGS = Path(__file__).parents[1] / "configs"


@dataclass(frozen=True)
class Run:
    folder: Path
    process: Measured
    metrics: list[dict[str, Any]]

    @property
    def loss(self) -> float:
        return min(row["val_loss"] for row in self.metrics if "val_loss" in row)

    def loss_at(self, context: int) -> float:
        score = f"gpt_cli.load({str(self.folder)!r}).evaluate(context={context})"
        return float(python("-c", f"import gpt_cli; print({score}.loss)").lines[-1][1])

    @property
    def megabytes(self) -> float:
        return (self.folder / "best.safetensors").stat().st_size / 1e6

    @property
    def step_seconds(self) -> float:
        pairs = zip(self.metrics, self.metrics[1:], strict=False)
        return statistics.median(
            (after["seconds"] - before["seconds"]) / (after["step"] - before["step"])
            for before, after in pairs
        )


def gpt(*arguments: object, **process: Any) -> Measured:
    return python("-m", "gpt_cli", *arguments, **process)


def train(source: Path, scratch: Path, settings: dict[str, Any]) -> Run:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    assignments = [f"--set={key}={value}" for key, value in settings.items()]
    process = gpt("train", source, "--out", folder, *assignments)
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return Run(folder, process, [json.loads(line) for line in lines])


def sampling_speed(run: Path, streams: int, length: int, device: str) -> float:
    """Returns the characters per second of generation alone, as a median of three after warm-up."""
    code = f"""
import gpt_cli, statistics, timeit
model = gpt_cli.load({str(run)!r}, {device!r})
options = dict(num_samples={streams}, temperature=0.8, top_k=200)
sample = lambda length: model.generate(length=length, **options)
sample(8)
print(statistics.median(timeit.repeat(lambda: sample({length}), number=1, repeat=3)))
"""
    return streams * length / float(python("-c", code).lines[-1][1])
