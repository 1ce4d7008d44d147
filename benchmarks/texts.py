"""Trains on any UTF-8 texts, and measures each model's loss, use of context and samples."""

import argparse
import math
import tempfile
from dataclasses import astuple
from pathlib import Path

import gpt_cli
from benchmarks import ours
from benchmarks.measures import sample_quality, second_sight
from benchmarks.process import machine, print_heading, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--time", nargs="+", default=[None], help="budgets, instead of the default")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    print(machine())
    beside_real = (f"{name} (real)" for name in ("Known words", "Self-repeats", "Copied"))
    print_heading("Text", "Seconds", "Loss", "PPMd", "Second sight", *beside_real, "MB")
    with tempfile.TemporaryDirectory() as scratch:
        for text in options.texts:
            for budget in options.time:
                settings = {"train.time": budget} if budget else {}
                run = ours.train(text, options.keep or Path(scratch), settings)
                print_row([text.name, *row(run)])


def row(run: ours.Run) -> list[str]:
    model = gpt_cli.load(run.folder)
    score, gain = model.evaluate(), second_sight(model)
    pairs = zip(*map(astuple, sample_quality(model)), strict=True)
    return [
        f"{run.process.seconds:.0f}",
        f"{score.loss:.3f}",
        f"{(score.baseline_bits_per_char or math.nan) * math.log(2):.3f}",
        "" if gain is None else f"{-gain:.0%}",
        *(f"{sampled:.1%} ({real:.1%})" for sampled, real in pairs),
        f"{run.megabytes:.1f}",
    ]


if __name__ == "__main__":
    main()
