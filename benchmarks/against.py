"""Times this checkout and another in turns, to show whether anything has become slower."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks import ours
from benchmarks.nanogpt import SHAPES
from benchmarks.process import machine, print_heading, print_row

HERE = Path(__file__).parents[1]
# Each model generates this many samples in bulk.
BULK = {"shakespeare": 2000, "small": 2000, "baby": 64}


def timings(configs: Path, corpus: Path, scratch: Path) -> Iterator[tuple[str, float]]:
    def train(name: str, settings: dict[str, object]) -> ours.Run:
        return ours.train(configs / f"{name}.yaml", scratch, {"data.path": corpus} | settings)

    def sampling(name: str, run: ours.Run) -> Iterator[tuple[str, float]]:
        for streams, length in [(1, 500), (10, 500), (BULK[name], 63)]:
            speed = ours.sampling_speed(run.folder, streams, length, "cpu")
            yield f"Sampling, {name}, {streams} x {length} (ms)", 1000 * streams * length / speed
        first = ours.gpt("sample", "--ckpt", run.folder, "--length", 1)
        yield f"gpt sample, {name}, one character (s)", first.seconds

    yield "gpt --help (s)", ours.gpt("--help").seconds
    for name in ("shakespeare-sprint", "shakespeare"):
        run = train(name, {})
        yield f"{name}: loss", run.loss
        yield f"{name}: whole process (s)", run.process.seconds
    yield from sampling("shakespeare", run)
    for name, (shape, batch_size) in SHAPES.items():
        brief = {"train.steps": 150} if name == "small" else {"train.steps": 3}
        brief |= {"train.checkpoint_interval": 1} if name == "baby" else {}
        model = {f"model.{key}": value for key, value in shape.items()}
        sizes = {"train.batch_size": batch_size, "data.val_fraction": 0.005}
        run = train("shakespeare-classic", model | sizes | brief)
        yield f"One step, {name} (ms)", 1000 * run.step_seconds
        yield from sampling(name, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout, such as `git worktree add` makes")
    parser.add_argument("--corpus", type=Path, required=True, help="Tiny Shakespeare")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    checkouts, corpus = [options.other.resolve(), HERE], options.corpus.resolve()
    found: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        for checkout in checkouts * options.turns:
            os.chdir(checkout)  # `python -m gpt_cli` takes the package in the working folder
            for name, value in timings(checkout / "configs", corpus, Path(scratch)):
                found[name][checkout].append(value)
    print_heading("Median", "Other", "This", "Ratio")
    for name, values in found.items():
        other, this = (statistics.median(values[checkout]) for checkout in checkouts)
        print_row([name, f"{other:.4g}", f"{this:.4g}", f"{this / other:.3f}"])


if __name__ == "__main__":
    main()
