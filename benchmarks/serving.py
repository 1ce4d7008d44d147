"""Times `gpt serve RUN` from a click to the first character, and with ten clients at once."""

import argparse
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.process import chromium, machine, print_heading, print_row

CLICKS, CLIENTS, LENGTH = 20, 10, 500
# Ends at the first frame that is drawn with new text in it.
CLICK = """() => new Promise((done) => {
  const output = document.getElementById("output"), started = performance.now();
  new MutationObserver((_, observer) => {
    if (!output.lastChild?.data) return;
    observer.disconnect();
    requestAnimationFrame(() => done(performance.now() - started));
  }).observe(output, { childList: true, subtree: true, characterData: true });
  document.getElementById("go").click();
})"""


@contextmanager
def served(run: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "gpt_cli", "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def complete(url: str, seed: int = 0) -> str:
    body = json.dumps({"seed": seed, "max_tokens": LENGTH}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/v1/completions", body) as response:
        return json.load(response)["choices"][0]["text"]


def clicks(url: str) -> list[float]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium()).new_page()
        page.goto(url)
        times = []
        for _ in range(CLICKS):
            page.wait_for_timeout(1000)
            times.append(page.evaluate(CLICK))
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of running text")
    run = parser.parse_args().run
    print(machine())
    print_heading("gpt serve", "")
    with served(run) as url:
        first, *later = clicks(url)
        print_row(["The first click", f"{first:.0f} ms"])
        print_row(
            ["Later ones", f"median {statistics.median(later):.0f} ms, most {max(later):.0f}"]
        )
        texts = []
        for at_once in (1, CLIENTS):
            started = time.perf_counter()
            with ThreadPoolExecutor(at_once) as clients:
                texts.append(list(clients.map(complete, [url] * CLIENTS, range(CLIENTS))))
            speed = CLIENTS * LENGTH / (time.perf_counter() - started)
            print_row([f"{CLIENTS} clients, {at_once} at once", f"{speed:,.0f} characters/s"])
        print_row(["The same texts both ways", texts[0] == texts[1]])


if __name__ == "__main__":
    main()
