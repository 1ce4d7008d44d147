"""`make bench` measures gpt and its peers in turn, on one machine and in one run."""

import argparse
import statistics
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import ours
from benchmarks.llama2c import Llama2c
from benchmarks.nanogpt import CPU_RECIPE, SHAPES, TUNED_RECIPE, NanoGPT
from benchmarks.process import machine, print_heading, print_row, python

PARTS = ["loss", "best", "classic", "step", "sampling", "bulk", "stream", "start"]
SAMPLE_LENGTH, BULK = 500, 2000
LOSS_COLUMNS = "Whole process", "Loss", "At context 256", "Seconds", "Of T", "best.safetensors"


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.on_cpu = options.device == "cpu"
        self.precisions = options.precision
        self.peer = NanoGPT(options.nanogpt, scratch, options.device) if options.nanogpt else None
        self.llama = Llama2c(options.llama2c, scratch) if options.llama2c and self.on_cpu else None
        self.recipe_seconds: float | None = None
        self.curves: dict[str, list[tuple[float, float]]] = {"gpt": []}
        if self.peer:
            self.peer.prepare(options.corpus)

    def train(self, name: str, precision: str, settings: dict[str, Any]) -> ours.Run:
        common = {"data.path": self.options.corpus, "train.device": self.options.device}
        common["train.precision"] = precision
        return ours.train(ours.CONFIGS / f"{name}.yaml", self.scratch, common | settings)

    def loss(self) -> None:
        print_heading(*LOSS_COLUMNS)
        recipes = {"CPU recipe (T)": CPU_RECIPE, "tuned recipe": TUNED_RECIPE}
        for name, recipe in (recipes if self.on_cpu else {"to its best loss (T)": {}}).items():
            if self.peer:
                run = self.peer.train(recipe)
                seconds = run.process.seconds if self.on_cpu else run.seconds_to_best
                self.recipe_seconds = self.recipe_seconds or seconds
                self.curves[f"nanoGPT, {name.removesuffix(' (T)')}"] = run.curve[1:]
                print_row([f"nanoGPT, {name}", f"{run.loss:.3f}", "", *self._time(seconds), ""])
        if not self.on_cpu:
            self._time_to_loss("shakespeare-gpu")
            return
        self._time_to_loss("shakespeare-sprint")
        self._time_to_loss("shakespeare")

    def best(self) -> None:
        if "loss" not in self.options.parts:
            print_heading(*LOSS_COLUMNS)
        self._time_to_loss("shakespeare-best", seeds=self.options.best_seeds)

    def classic(self) -> None:
        if not {"loss", "best"} & set(self.options.parts):
            print_heading(*LOSS_COLUMNS)
        self._time_to_loss("shakespeare-classic", seeds=1)

    def step(self) -> None:
        print_heading("Classic model, AdamW", "nanoGPT", "gpt", "Ratio")
        for name, (shape, batch_size) in SHAPES.items():
            steps = 4 if self.on_cpu and name == "baby" else 300
            theirs = None
            if self.peer:
                brief = {"max_iters": steps - 1, "eval_iters": 1, "log_interval": 1}
                theirs = self.peer.train(shape | {"batch_size": batch_size} | brief)
            for precision in self.precisions:
                logged = {"train.checkpoint_interval": 1} if steps < 10 else {}
                run = self._classic(name, precision, {"train.steps": steps} | logged)
                milliseconds = theirs and theirs.step_seconds * 1000, run.step_seconds * 1000
                self._compare(f"One step, {name}, {precision} (ms)", *milliseconds)
                if name == "baby" and self.on_cpu:
                    memory = theirs and theirs.process.megabytes, run.process.megabytes
                    self._compare(f"Peak memory, {name}, {precision} (MB)", *memory)

    def sampling(self) -> None:
        print_heading("Sampling, characters/s", "nanoGPT", "gpt", "Ratio")
        device = self.options.device
        brief = {"train.steps": 40, "train.batch_size": 2}
        small, baby = (self._classic(name, "auto", brief) for name in SHAPES)
        modern = self._default_run
        for name, rounds, cases in [
            ("small", 3, [("", small, 1), ("", small, 10), (", against our default", modern, 1)]),
            ("baby", 1, [("", baby, 1), ("", baby, 10)]),
        ]:
            theirs, mine = [], []
            for _ in range(rounds):  # in turn, because a shared machine's speed drifts
                if self.peer:
                    theirs.append(self.peer.sampling_speed(SHAPES[name][0], SAMPLE_LENGTH))
                mine.append(
                    [
                        ours.sampling_speed(run.folder, n, SAMPLE_LENGTH, device)
                        for _, run, n in cases
                    ]
                )
            for (note, _, streams), speeds in zip(cases, zip(*mine, strict=True), strict=True):
                peer = statistics.median(theirs) if theirs else None
                label = f"{streams} x {SAMPLE_LENGTH}, {name}{note}"
                self._compare(label, peer, statistics.median(speeds), more=True)

    def bulk(self) -> None:
        """Times samples that fit one window, since llama2.c cannot go beyond it."""
        print_heading("Within a window, characters/s", "llama2.c", "gpt", "Ratio")
        brief = {"train.steps": 40, "train.batch_size": 2}
        runs = {name: self._classic(name, "auto", brief) for name in SHAPES}
        for name, run, streams, note in [
            ("small", runs["small"], 1, ""),
            ("baby", runs["baby"], 1, ""),
            ("small", runs["small"], BULK, ", against two processes"),
            ("baby", runs["baby"], 64, ", against two processes"),
            ("small", self._default_run, BULK, ", against our default"),
        ]:
            shape, theirs, mine = SHAPES[name][0], [], []
            length = shape["block_size"] - 1
            for _ in range(3):
                if self.llama:
                    samples = 200 if name == "small" else 2
                    theirs.append(self.llama.speed(shape, samples, min(streams, 2)))
                mine.append(ours.sampling_speed(run.folder, streams, length, self.options.device))
            medians = statistics.median(theirs) if theirs else None, statistics.median(mine)
            self._compare(f"{streams:,} x {length}, {name}{note}", *medians, more=True)

    def stream(self) -> None:
        run, device = self.train("shakespeare", "auto", {"train.steps": 100}), self.options.device
        print_heading("gpt sample, shakespeare.yaml", "")
        sample = ["sample", "--ckpt", run.folder, "--device", device, "--length"]
        first = statistics.median(ours.gpt(*sample, 1).lines[0][0] for _ in range(5))
        print_row(["First character", f"{first:.2f} s; import torch {_import_seconds():.2f} s"])
        for length in (1000, 10**6):
            print_row([f"Peak memory, {length:,}", f"{ours.gpt(*sample, length).megabytes:.0f} MB"])

    def start(self) -> None:
        print_heading(
            "100 MB text", "nanoGPT's prepare.py", "gpt, one step, imports aside", "Ratio"
        )
        text, large = self.options.corpus.read_bytes(), self.scratch / "large.txt"
        large.write_bytes(text * (10**8 // len(text) + 1))
        theirs = self.peer and self.peer.prepare(large)
        imports = python("-c", "import gpt_cli.training.run; print()")
        settings = {"data.path": large, "train.steps": 1}
        run = self.train("shakespeare", "auto", settings).process
        # An upper bound: the whole of a one-step run, with its evaluation and saves.
        self._compare("Seconds", theirs and theirs.seconds, run.seconds - imports.lines[0][0])
        self._compare("Peak MB", theirs and theirs.megabytes, run.megabytes - imports.megabytes)

    @cached_property
    def _default_run(self) -> ours.Run:
        return ours.train(self.options.corpus, self.scratch, {"train.device": self.options.device})

    def _classic(self, shape_name: str, precision: str, settings: dict[str, Any]) -> ours.Run:
        shape, batch_size = SHAPES[shape_name]
        model = {f"model.{key}": value for key, value in shape.items()}
        brief = {"train.batch_size": batch_size, "data.val_fraction": 0.005}
        return self.train("shakespeare-classic", precision, model | brief | settings)

    def _time_to_loss(self, name: str, seeds: int = 0) -> None:
        for precision in self.precisions:
            runs = [
                self.train(name, precision, {"train.seed": seed + 1})
                for seed in range(seeds or self.options.seeds)
            ]
            loss = statistics.median(run.loss for run in runs)
            seconds = statistics.median(run.process.seconds for run in runs)
            losses = [f"{loss:.4f}", ""]
            if "classic" not in name:  # the context of nanoGPT's best model
                losses[1] = f"{statistics.median(run.loss_at(256) for run in runs):.4f}"
            size = f"{runs[0].megabytes:.1f} MB"
            print_row([f"{name}, {precision}", *losses, *self._time(seconds), size])
            if precision == self.precisions[0] and "classic" not in name:
                self.curves["gpt"].append((seconds, loss))

    def _time(self, seconds: float) -> list[str]:
        share = f"{seconds / self.recipe_seconds:.3f}" if self.recipe_seconds else ""
        return [f"{seconds:.1f}", share]

    @staticmethod
    def _compare(label: str, theirs: float | None, mine: float, more: bool = False) -> None:
        cells = [f"{x:,.{0 if x >= 100 else 1}f}" if x else "" for x in (theirs, mine)]
        ratio = f"{mine / theirs if more else theirs / mine:.2f}x" if theirs else ""
        print_row([label, *cells, ratio])


def _import_seconds() -> float:
    return statistics.median(python("-c", "import torch; print()").lines[-1][0] for _ in range(5))


def plot(curves: dict[str, list[tuple[float, float]]], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 3.8), layout="constrained")
    for label, points in curves.items():
        label = "gpt (each point is a whole run)" if label == "gpt" else label
        axes.plot(*zip(*points, strict=True), "o-", label=label, markersize=4)
    axes.axhline(1.4697, color="grey", linestyle=":", label="nanoGPT's README: 3 minutes, A100")
    axes.set(xscale="log", xlabel="seconds since the command", ylabel="validation loss (nats)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="Tiny Shakespeare")
    parser.add_argument("--nanogpt", type=Path, help="a checkout; without it, our column alone")
    parser.add_argument("--llama2c", type=Path, help="a checkout, with its `run` built")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", nargs="+", default=["auto"], help="such as: auto fp32")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--best-seeds", type=int, default=1, help="for shakespeare-best")
    parser.add_argument("--plot", type=Path, help="write loss against time to this PNG")
    options = parser.parse_args()
    if not options.corpus.is_file():
        parser.error(f"{options.corpus} is missing: `gpt train configs/shakespeare.yaml` gets it")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for part in sorted(options.parts, key=PARTS.index):
            getattr(bench, part)()
    if options.plot:
        plot(bench.curves, options.plot)


if __name__ == "__main__":
    main()
