"""Runs the benchmarks that others have published figures for: Penn Treebank, MOSES and names."""

import argparse
import random
import statistics
import tempfile
import timeit
from pathlib import Path

import gpt_cli
from benchmarks import ours
from benchmarks.process import machine, print_heading, print_row

HELD_OUT_NAMES, MOLECULES = 1000, 10_000


def treebank(folder: Path, budget: str | None, scratch: Path) -> None:
    print_heading("Penn Treebank", "Seconds", "Validation, bits", "Test, bits", "MB")
    settings = {"data.val_path": folder / "ptb.valid.txt"} | _timed(budget)
    run = ours.train(folder / "ptb.train.txt", scratch, settings)
    model = gpt_cli.load(run.folder)
    scores = model.evaluate(), model.evaluate_file(folder / "ptb.test.txt")
    bits = (f"{score.bits_per_char:.3f}" for score in scores)
    print_row([budget or "default", f"{run.process.seconds:.0f}", *bits, f"{run.megabytes:.1f}"])


def moses(path: Path, budget: str | None, scratch: Path) -> None:
    from rdkit import Chem, RDLogger

    RDLogger.DisableLog("rdApp.*")
    print_heading("MOSES, temperature 1", "Seconds", "Valid", "Distinct", "New", "MB")
    run = ours.train(path, scratch, {"data.format": "lines"} | _timed(budget))
    samples = gpt_cli.load(run.folder).generate(num_samples=MOLECULES, temperature=1, seed=0)
    # The file holds canonical spellings, so another spelling of one of its molecules is not new.
    valid = [Chem.MolToSmiles(found) for found in map(Chem.MolFromSmiles, samples) if found]
    distinct = set(valid)
    new = distinct - set(path.read_text("utf-8").split())
    shares = len(valid) / MOLECULES, len(distinct) / len(valid), len(new) / len(distinct)
    cells = [f"{run.process.seconds:.0f}", *(f"{share:.1%}" for share in shares)]
    print_row([budget or "default", *cells, f"{run.megabytes:.1f}"])


def names(path: Path, budget: str | None, scratch: Path) -> None:
    print_heading("configs/names.yaml, 1,000 random lines held out", "Loss", "Seconds", "MB")
    losses = []
    for split in range(3):
        lines = path.read_text("utf-8").splitlines()
        random.Random(split + 1).shuffle(lines)
        files = {"data.val_path": lines[:HELD_OUT_NAMES], "data.path": lines[HELD_OUT_NAMES:]}
        for key, part in files.items():
            (scratch / key).write_text("\n".join(part), "utf-8")
        settings = {key: scratch / key for key in files} | _timed(budget)
        run = ours.train(ours.CONFIGS / "names.yaml", scratch, settings)
        losses.append(run.loss)
        cells = f"{run.loss:.4f}", f"{run.process.seconds:.1f}", f"{run.megabytes:.1f}"
        print_row([f"Split {split + 1}", *cells])
    print_row(["Mean", f"{statistics.mean(losses):.4f}", "", ""])
    model = gpt_cli.load(run.folder)
    seconds = timeit.timeit(lambda: model.generate(num_samples=10_000), number=1)
    print_row(["Sampling 10,000 names", "", f"{seconds:.1f}", ""])


def _timed(budget: str | None) -> dict[str, str]:
    return {"train.time": budget} if budget else {}


def main() -> None:
    benchmarks = {"treebank": treebank, "moses": moses, "names": names}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=benchmarks, help="moses needs `pip install rdkit`")
    parser.add_argument(
        "path", type=Path, help="the folder of ptb.train.txt; or a file with an item on each line"
    )
    parser.add_argument("--time", help="a budget, instead of the default")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[options.which](options.path, options.time, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
