"""Measures the size and speed of a run's exports, in ONNX Runtime and as a page in Chromium."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from playwright.sync_api import sync_playwright

import gpt_cli
from benchmarks import ours
from benchmarks.process import chromium, machine, print_heading, print_row

REPEATS, TIMED_STEPS = 5, 100
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
# This returns the milliseconds since the page was opened, once a sample has that many characters.
WAIT_FOR = """(length) => new Promise((done) => {
  const output = document.getElementById("output");
  const check = () => output.textContent.length >= length && done(performance.now());
  new MutationObserver(check).observe(output, { subtree: true, characterData: true });
  check();
})"""
# This returns the characters per second between two lengths of the next sample.
SPEED_BETWEEN = """([first, last]) => new Promise((done) => {
  const output = document.getElementById("output");
  let start;
  new MutationObserver(() => {
    const now = { time: performance.now(), length: output.textContent.length };
    if (now.length >= first) start ??= now;
    if (now.length >= last) done(1000 * (now.length - start.length) / (now.time - start.time));
  }).observe(output, { subtree: true, characterData: true });
  document.getElementById("go").click();
})"""


def one_thread_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def speed_with_cache(path: Path, ids: list[int]) -> float:
    """Returns the characters per second over the last steps of a full window."""
    session, speeds = one_thread_session(path), []
    for _ in range(REPEATS):
        cache, times = {}, []
        for past in session.get_inputs()[1:]:
            shape = [0 if size == "past_length" else size for size in past.shape]
            cache[past.name] = np.zeros(shape, TYPES[past.type])
        for id_ in ids:
            started = time.perf_counter()
            _, *presents = session.run(None, {"input_ids": np.array([[id_]]), **cache})
            cache = dict(zip(cache, presents, strict=True))
            times.append(time.perf_counter() - started)
        speeds.append(1 / statistics.mean(times[-TIMED_STEPS:]))
    return statistics.median(speeds)


def speed_without_cache(path: Path, ids: list[int]) -> float:
    session, times = one_thread_session(path), []
    for _ in range(REPEATS):
        started = time.perf_counter()
        session.run(None, {"input_ids": np.array([ids])})
        times.append(time.perf_counter() - started)
    return 1 / statistics.median(times)


def in_chromium(path: Path, block_size: int) -> tuple[float, float]:
    """Returns the seconds to the first character, and the speed in a window's last quarter."""
    waits, speeds = [], []
    for _ in range(REPEATS):
        with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium()) as app:
            page = app.new_page()
            page.goto(path.as_uri())
            page.fill("#length", str(block_size - 8))
            page.click("#go")
            waits.append(page.evaluate(WAIT_FOR, 1) / 1000)
            speeds.append(page.evaluate(SPEED_BETWEEN, [3 * block_size // 4, block_size - 8]))
    return statistics.median(waits), statistics.median(speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run on running text")
    parser.add_argument("--runtime", default=".venv/node_modules/onnxruntime-web")
    options = parser.parse_args()
    model = gpt_cli.load(options.run)
    block_size = model.config.model.block_size
    ids = model.encode(model.generate(length=block_size, seed=0)[0])
    print(machine())
    print_heading("Export", "")
    with tempfile.TemporaryDirectory() as scratch:
        onnx, web = Path(scratch, "onnx"), Path(scratch, "web")
        for folder, extra in {onnx: [], web: ["--runtime", options.runtime]}.items():
            done = ours.gpt("export", options.run, "--to", folder.name, "--out", folder, *extra)
            print_row([f"gpt export --to {folder.name}", f"{done.seconds:.0f} s"])
        for file in (model.path, onnx / "model.onnx", onnx / "step.onnx", web / "index.html"):
            print_row([file.name, f"{file.stat().st_size / 1e6:.1f} MB"])
        for name, measure in {"model": speed_without_cache, "step": speed_with_cache}.items():
            speed = measure(onnx / f"{name}.onnx", ids)
            print_row([f"{name}.onnx at full context", f"{speed:,.0f} characters/s"])
        wait, speed = in_chromium(web / "index.html", block_size)
        print_row(["Chromium at full context", f"{speed:,.0f} characters/s"])
        print_row(["From opening the page to its first character", f"{wait:.1f} s"])


if __name__ == "__main__":
    main()
