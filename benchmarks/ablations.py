"""Measures what each part of the modern preset is worth, at equal steps and over seeds."""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import ours
from benchmarks.process import machine, print_heading, print_row

ABLATIONS: dict[str, dict[str, object]] = {
    "nothing": {},
    "counts": {"model.ngram_order": 1, "model.ngram_longer": 0},
    "head": {"optim.head_loss": 0},
    "longer": {"model.ngram_longer": 0},
    "words": {"model.ngram_words": 0},
    "repeats": {"model.repeats": False},
    "recall": {"model.recall": False},
    "brackets": {"model.ngram_outline": False},
    "tally": {"model.tally": False},
    "column": {"model.line_column": False},
    "shift": {"model.token_shift": False},
    "relu2": {"model.activation": "relu"},
    "muon": {"optim.name": "adamw", "optim.lr": 0.004},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for all runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="at once; set OMP_NUM_THREADS to suit")
    options = parser.parse_args()
    common = {"train.sample_length": 0, "train.steps": 400, "train.eval_interval": 10**6}
    common |= dict(assignment.split("=", 1) for assignment in options.set)
    print(machine())
    print_heading("Without", "Loss", "Spread over seeds", "Seconds of training")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        train = partial(ours.train, options.text, Path(scratch))
        seeds = [common | {"train.seed": seed + 1} for seed in range(options.seeds)]
        rows = {
            name: pool.map(train, [seed | ABLATIONS[name] for seed in seeds])
            for name in options.without
        }
        for name, pending in rows.items():
            runs = list(pending)
            losses = [run.loss for run in runs]
            seconds = statistics.mean(run.metrics[-1]["seconds"] for run in runs)
            cells = f"{statistics.mean(losses):.3f}", f"{max(losses) - min(losses):.3f}"
            print_row([name, *cells, f"{seconds:.1f}"])


if __name__ == "__main__":
    main()
