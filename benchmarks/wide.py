"""`make bench-wide` times every operation, for both presets and texts of several sizes.

The texts have small and large vocabularies. They are invented words with a Zipf distribution, which
nothing was tuned on.
"""

import argparse
import csv
import gzip
import importlib
import itertools
import json
import shutil
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import csv as pyarrow_csv
from pyarrow import parquet

import gpt_cli
from benchmarks import ours, serving
from benchmarks.process import machine, print_heading, print_row

SIZES = {"20 KB": 2 * 10**4, "1 MB": 10**6, "100 MB": 10**8}
PRESETS = ["modern", "classic"]
STEPS = 20
SCORED = 20_000  # bytes, whatever the size of the text

Operation = tuple[str, Callable[[], Any]]


def write_text(path: Path, size: int, vocab_size: int) -> None:
    random = np.random.default_rng(size + vocab_size)
    letters = [chr((0x61 if vocab_size < 100 else 0x4E00) + n) for n in range(vocab_size - 2)]
    words = ["".join(random.choice(letters, random.integers(1, 7))) for _ in range(8000)]
    spelt = np.array([word + end for word in words for end in "    \n"], object)
    shares = np.repeat(1 / np.arange(1, len(words) + 1), 5)
    with path.open("wb") as file:
        file.write("".join(letters).encode()[: size // 2].decode(errors="ignore").encode())
        while (missing := size - file.tell()) > 3:
            text = "".join(random.choice(spelt, 200_000, p=shares / shares.sum()))
            file.write(text.encode()[:missing].decode(errors="ignore").encode())


def operations(text: Path, preset: str, scratch: Path) -> Iterator[Operation]:
    run, listed, scored = scratch / "run", scratch / "list", scratch / "scored.txt"
    with text.open("rb") as file:
        scored.write_text(file.read(SCORED).decode(errors="ignore"), "utf-8")
    brief = [f"--set=model.preset={preset}", f"--set=train.steps={STEPS}"]
    brief.append("--set=data.val_fraction=" + ("0.002" if text.stat().st_size > 10**7 else "0.1"))

    yield "train --dry-run", command("train", text, *brief, "--dry-run")
    yield "train, 20 steps", command("train", text, *brief, "--out", run)
    yield (
        "resume, 1 step",
        command("train", run / "config.yaml", "--resume", "--set=train.steps=21"),
    )
    tuning = ["--init-from", run, "--set=train.steps=1", "--out", scratch / "tuned"]
    yield "fine-tune, 1 step", command("train", scored, *tuning)
    yield (
        "train a list, 20 steps",
        command("train", text, *brief, "--format=lines", "--out", listed),
    )
    yield "sample", command("sample", "--ckpt", run)
    yield "sample --json", command("sample", run, "--json")
    if scored.read_text("utf-8").isascii():  # The option refuses a text in Chinese characters.
        yield "sample --known-words", command("sample", run, "--known-words")
    yield "sample 200 new items", command("sample", "--ckpt", listed, "-n", 200, "--new-only")
    yield "eval", command("eval", "--ckpt", run)
    yield "eval 20 KB, per line", command("eval", "--ckpt", run, scored, "--per-line")
    yield "info", command("info", "--ckpt", run)
    yield "inspect", command("inspect", run, "--prompt", scored.read_text("utf-8")[:200])
    yield "serve, to a first completion", lambda: first_completion(run)
    yield "compare", command("compare", run, listed)
    plot = ["--plot", scratch / "a.png", "--x=flops"]
    yield "compare --plot", command("compare", run, listed, "--csv", *plot)
    grid = ["--grid=model.n_layer=1,2", "--jobs=2", "--out", scratch / "sweep"]
    yield "sweep, 2 runs of 20 steps", command("sweep", text, *brief, *grid)
    if preset == "modern":
        yield from other_sources(text, brief, scratch)
    to = "hf" if preset == "classic" else "onnx"
    yield "export (onnx, hf)", command("export", "--ckpt", run, "--to", to, "--out", scratch / to)
    yield "export a page", command("export", run, "--to=web", "--out", scratch / "site")

    yield "API load", lambda: gpt_cli.load(run)
    model = gpt_cli.load(run)
    yield "API read the text", lambda: model.corpus
    yield "API generate 500", model.generate
    yield "API generate 500, accept", lambda: model.generate(accept=lambda sample: True)
    yield "API save", lambda: model.save(scratch / "saved")
    yield "API evaluate 20 KB", lambda: model.evaluate_file(scored)
    yield "API inspect 200", lambda: model.inspect(scored.read_text("utf-8")[:200])
    yield "API novelty", model.novelty
    yield (
        "API train, 1 step",
        lambda: gpt_cli.train(
            run / "config.yaml", {"train.steps": 1, "train.out_dir": scratch / "again"}
        ),
    )


def other_sources(text: Path, brief: list[str], scratch: Path) -> Iterator[Operation]:
    """Yields operations on tabular data, archives and stdin, then on a model with categories."""
    csv_file, lines, archive = (scratch / name for name in ("a.csv.gz", "a.jsonl", "a.zip"))
    with (
        text.open(encoding="utf-8") as source,
        lines.open("w", encoding="utf-8") as json_lines,
        gzip.open(csv_file, "wt", 1, "utf-8", newline="") as packed,
    ):
        rows = csv.DictWriter(packed, ["kind", "text"])
        rows.writeheader()
        for number, line in enumerate(source):
            rows.writerow(row := {"kind": "abc"[number % 3], "text": line.strip()})
            print(json.dumps(row, ensure_ascii=False), file=json_lines)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        zipped.write(text, "a.txt")
    columns = scratch / "a.parquet"
    parquet.write_table(pyarrow_csv.read_csv(csv_file), columns)

    def piped() -> None:
        with text.open("rb") as stream:
            ours.gpt("train", "-", *brief, "--out", scratch / "piped", stdin=stream)

    run, field = scratch / "kinds", ["--column", "text"]
    yield "train a zip", command("train", archive, *brief, "--out", scratch / "zip")
    yield "train from stdin", piped
    yield "train a JSONL", command("train", lines, *field, *brief, "--out", scratch / "lines")
    yield "train a Parquet file", command("train", columns, *field, *brief, "--out", scratch / "pq")
    yield (
        "train a CSV.gz, by",
        command("train", csv_file, *field, "--by=kind", *brief, "--out", run),
    )
    yield "sample 200 of a category", command("sample", run, "-n", 200, "--category=a")
    yield "sample 20 that match", command("sample", run, "-n", 20, "--match=.{4,9}")
    yield "eval by category", command("eval", run)
    yield "train --more 3s", command("train", scratch / "zip", "--more", "3s")


def first_completion(run: Path) -> None:
    with serving.served(run) as url:
        serving.complete(url)


def command(*arguments: object) -> Callable[[], Any]:
    return lambda: ours.gpt(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--vocabularies", nargs="+", type=int, default=[30, 4000])
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    options = parser.parse_args()
    print(machine())
    cases = list(itertools.product(options.sizes, options.vocabularies))
    importlib.import_module("gpt_cli.training.run")  # so that no API call pays for the import
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        text, scratch = Path(folder, "text.txt"), Path(folder, "scratch")
        for case in cases:
            write_text(text, SIZES[case[0]], case[1])
            for preset in options.presets:
                scratch.mkdir()
                for name, operation in operations(text, preset, scratch):
                    started = time.perf_counter()
                    operation()
                    seconds[name, case].append(f"{time.perf_counter() - started:.1f}")
                    print(*case, preset, name, seconds[name, case][-1], sep=" | ", file=sys.stderr)
                shutil.rmtree(scratch)
    print_heading(
        f"Seconds, {' / '.join(options.presets)}", *(f"{size}, {vocab:,}" for size, vocab in cases)
    )
    for name in dict.fromkeys(name for name, _ in seconds):
        print_row([name, *(" / ".join(seconds[name, case]) for case in cases)])


if __name__ == "__main__":
    main()
