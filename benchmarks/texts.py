"""`gpt train TEXT --time` on any UTF-8 texts, beside nanoGPT's CPU recipe; and on a list."""

import argparse
import random
import statistics
import tempfile
import timeit
from pathlib import Path

import gpt_cli
from benchmarks import ours
from benchmarks.nanogpt import CPU_RECIPE, NanoGPT
from benchmarks.process import machine, print_heading, print_row

HELD_OUT = 1000


def budgets(texts: list[Path], seconds: list[float], checkout: Path | None, scratch: Path) -> None:
    peer = checkout and NanoGPT(checkout, scratch, "cpu")
    print_heading("Text", "nanoGPT", *["gpt: loss, time of budget"] * (len(seconds) + bool(peer)))
    for text in texts:
        cells, allowed = [text.name, ""], seconds
        if peer:
            peer.prepare(text)
            theirs = peer.train(CPU_RECIPE)
            cells[1] = f"{theirs.loss:.3f} in {theirs.process.seconds:.0f} s"
            allowed = [round(theirs.process.seconds / 3), *seconds]
        for budget in allowed:
            run = ours.train(text, scratch, {"train.time": budget})
            cells.append(f"{run.loss:.3f} in {run.process.seconds:.1f} of {budget:g} s")
        print_row(cells)


def names(path: Path, scratch: Path) -> None:
    print_heading("configs/names.yaml, 1,000 random lines held out", "Loss", "Seconds")
    losses = []
    for split in range(3):
        lines = path.read_text("utf-8").splitlines()
        random.Random(split + 1).shuffle(lines)
        files = {"data.val_path": lines[:HELD_OUT], "data.path": lines[HELD_OUT:]}
        for key, part in files.items():
            (scratch / key).write_text("\n".join(part), "utf-8")
        run = ours.train(
            ours.CONFIGS / "names.yaml", scratch, {key: scratch / key for key in files}
        )
        losses.append(run.loss)
        print_row([f"Split {split + 1}", f"{run.loss:.4f}", f"{run.process.seconds:.1f}"])
    print_row(["Mean", f"{statistics.mean(losses):.4f}", ""])
    model = gpt_cli.load(run.folder)
    seconds = timeit.timeit(lambda: model.generate(num_samples=10_000), number=1)
    print_row(["Drawing 10,000 names", "", f"{seconds:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="*")
    parser.add_argument("--nanogpt", type=Path, help="adds a budget of a third of its time")
    parser.add_argument("--seconds", type=float, nargs="*", default=[60])
    parser.add_argument("--names", type=Path, help="makemore's names.txt")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        if options.texts:
            budgets(options.texts, options.seconds, options.nanogpt, Path(scratch))
        if options.names:
            names(options.names, Path(scratch))


if __name__ == "__main__":
    main()
