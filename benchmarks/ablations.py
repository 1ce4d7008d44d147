"""What each ingredient of the modern preset is worth, in runs of equal training time."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import ours
from benchmarks.process import machine, print_heading, print_row

ABLATIONS = {
    "Nothing": {},
    "N-gram table": {"model.ngram_order": 1},
    "Its decay": {"optim.ngram_decay": 0},
    "Token shift": {"model.token_shift": False},
    "ALiBi (learned positions, block 128)": {"model.positions": "learned", "model.block_size": 128},
    "Short training windows (256, not 128)": {"train.window": 256, "train.batch_size": 12},
    "Narrow feed-forward (4x, not 2x)": {"model.ff_ratio": 4},
    "Absence of biases and gains": {"model.bias": True},
    "Scaling by head size": {"model.attention_scale": "width"},
    "Muon (AdamW)": {"optim.name": "adamw", "optim.lr": 0.004},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print(machine())
    print_heading("Taken away", "Steps", "Loss")
    for name, changes in ABLATIONS.items():
        timed = {"data.path": options.corpus, "train.time": options.seconds, "train.steps": 10**6}
        with tempfile.TemporaryDirectory() as scratch:
            config = ours.CONFIGS / "shakespeare.yaml"
            runs = [
                ours.train(config, Path(scratch), timed | changes | {"train.seed": seed + 1})
                for seed in range(options.seeds)
            ]
        steps = statistics.mean(run.metrics[-1]["step"] for run in runs)
        print_row([name, f"{steps:.0f}", f"{statistics.mean(run.loss for run in runs):.3f}"])


if __name__ == "__main__":
    main()
