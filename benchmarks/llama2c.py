"""Times llama2.c, the fastest peer at sampling, on random weights of our shapes."""

import re
import statistics
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

VOCABULARY = 65


class Llama2c:
    def __init__(self, checkout: Path, scratch: Path) -> None:
        self.program, self.scratch = checkout.resolve() / "run", scratch
        if not self.program.is_file():
            sys.exit(f"{self.program} is missing. Build it as its README says, with `runfast`.")
        entries = (struct.pack("fic", 0, 1, bytes([48 + id_])) for id_ in range(VOCABULARY))
        (scratch / "tokenizer.bin").write_bytes(struct.pack("i", 1) + b"".join(entries))

    def speed(self, shape: dict[str, Any], samples: int, processes: int = 1) -> float:
        """Returns characters per second by llama2.c's clock, over whole windows and no start-up."""
        command = [self.program, self._weights(shape), "-t", "0.8", "-p", "1", "-n", "0"]

        def sample(_: int) -> float:
            done = (
                subprocess.run(command, cwd=self.scratch, capture_output=True, check=True)
                for _ in range(samples // processes)
            )
            speeds = [float(re.findall(rb"tok/s: (\S+)", each.stderr)[0]) for each in done]
            return statistics.harmonic_mean(speeds)

        with ThreadPoolExecutor(processes) as pool:
            return sum(pool.map(sample, range(processes)))

    def _weights(self, shape: dict[str, Any]) -> Path:
        width, layers, heads, block = (
            shape[k] for k in ("n_embd", "n_layer", "n_head", "block_size")
        )
        hidden = 8 * round(width / 3)  # its three matrices then have as many weights as our two
        header = struct.pack("7i", width, hidden, layers, heads, heads, -VOCABULARY, block)
        blocks = layers * width * (2 + 4 * width + 3 * hidden)
        # The stream stays positive, so that this head never samples id 1, which would end a sample.
        head = np.zeros((VOCABULARY, width))
        head[1] = -0.2
        parts = [np.ones(VOCABULARY * width), np.random.default_rng(0).normal(0, 0.02, blocks)]
        parts += [np.ones(width + block * width // heads), head.ravel()]
        path = self.scratch / "llama.bin"
        path.write_bytes(header + np.concatenate(parts).astype(np.float32).tobytes())
        return path
