"""Compares default runs on very little data with Kneser-Ney for lists and PPMd for texts."""

import argparse
import math
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import gpt_cli
from benchmarks.process import print_heading, print_row

DISCOUNT, ORDERS = 0.75, range(2, 7)
SAMPLES, MOST_SCORED_ITEMS = 500, 2000


def kneser_ney_loss(training: list[str], scored: list[str], order: int) -> float:
    """Returns the nats per character, ends included, of an interpolated Kneser-Ney model."""

    def ngrams(item: str) -> list[str]:
        padded = "\n" * (order - 1) + item + "\n"
        return [padded[at : at + order] for at in range(len(item) + 1)]

    followers: dict[str, Counter[str]] = defaultdict(Counter)
    counts = Counter(ngram for item in training for ngram in ngrams(item))
    for _ in range(order):
        for ngram, count in counts.items():
            followers[ngram[:-1]][ngram[-1]] = count
        # A shorter n-gram is counted once for each different character that came before it.
        counts = Counter(ngram[1:] for ngram in counts)

    losses = []
    for ngram in (ngram for item in scored for ngram in ngrams(item)):
        probability = 1 / len(followers[""])
        for start in reversed(range(order)):
            if seen := followers.get(ngram[start:-1]):
                kept = max(seen[ngram[-1]] - DISCOUNT, 0)
                probability = (kept + DISCOUNT * len(seen) * probability) / seen.total()
        losses.append(-math.log(probability))
    return statistics.mean(losses)


def small_list(path: Path, size: int, scratch: Path, settings: dict[str, Any]) -> list[float]:
    """Trains on the first items. Returns both losses on the others, and the share of copies."""
    items = list(filter(None, map(str.strip, path.read_text("utf-8").splitlines())))
    given, known = items[:size], set("".join(items[:size]))
    scored = [item for item in items[size:] if known.issuperset(item) and item not in given]
    scored = scored[:MOST_SCORED_ITEMS]
    model = _train("\n".join(given), scratch, settings | {"data.format": "lines"})
    baseline = min(kneser_ney_loss(given, scored, order) for order in ORDERS)
    copies = sum(sample in given for sample in model.generate(num_samples=SAMPLES, seed=0))
    return [model.evaluate("\n".join(scored)).loss, baseline, copies / SAMPLES]


def small_text(path: Path, size: int, scratch: Path, settings: dict[str, Any]) -> list[float]:
    """Trains on the start of a text. Returns our loss and PPMd's on the run's validation split."""
    score = _train(path.read_text("utf-8")[:size], scratch, settings).evaluate()
    assert score.baseline_bits_per_char
    return [score.loss, score.baseline_bits_per_char * math.log(2)]


def _train(text: str, scratch: Path, settings: dict[str, Any]) -> Any:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "text.txt").write_text(text, "utf-8")
    run = gpt_cli.train(folder / "text.txt", settings | {"train.out_dir": folder / "run"})
    return gpt_cli.load(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["lists", "texts"])
    parser.add_argument("files", nargs="+", type=Path, help="a list should be in random order")
    parser.add_argument("--sizes", nargs="+", type=int, required=True, help="items, or characters")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = dict(assignment.split("=", 1) for assignment in options.set)
    is_list = options.kind == "lists"
    columns = ["Kneser-Ney", "Copies"] if is_list else ["PPMd"]
    print_heading("File", "Size", "Loss", *columns, "Better by")
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.files:
            for size in options.sizes:
                measure = small_list if is_list else small_text
                loss, baseline, *copies = measure(path, size, Path(scratch), settings)
                cells = [f"{loss:.3f}", f"{baseline:.3f}", *(f"{each:.0%}" for each in copies)]
                print_row([path.stem, size, *cells, f"{baseline - loss:+.3f}"])


if __name__ == "__main__":
    main()
