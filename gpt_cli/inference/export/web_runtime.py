"""Finds the files of ONNX Runtime Web, which runs the model in an exported page."""

import hashlib
import os
from pathlib import Path

from gpt_cli.data.reading.download import download
from gpt_cli.errors import GptError, option
from gpt_cli.terminal import notify, show_path

PACKAGE = "onnxruntime-web@1.31.1"
URL = f"https://cdn.jsdelivr.net/npm/{PACKAGE}/"
SCRIPT, WASM = "dist/ort.wasm.bundle.min.mjs", "dist/ort-wasm-simd-threaded.wasm"
SHA256 = {
    SCRIPT: "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    WASM: "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
HOW_TO_GET = (
    f"Run `npm install {PACKAGE}`, and pass {option('runtime')} node_modules/onnxruntime-web."
)


def read_package(folder: Path) -> dict[str, bytes]:
    """Returns the runtime's files from an unpacked package, after checking their hashes."""
    for name in SHA256:
        if not _is_intact(folder, name):
            raise GptError(f"{show_path(folder)} does not hold {name} of {PACKAGE}. {HOW_TO_GET}")
    return {name: (folder / name).read_bytes() for name in SHA256}


def download_package() -> Path:
    """Returns the runtime's folder in the user's cache, after downloading any missing file."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpt-cli", PACKAGE)
    for name, sha256 in SHA256.items():
        if not _is_intact(folder, name):
            notify(f"Downloading {URL + name}")
            try:
                download(URL + name, sha256, folder / name)
            except GptError as error:
                raise GptError(f"{error.marked.splitlines()[0]}\n{HOW_TO_GET}") from None
    return folder


def _is_intact(folder: Path, name: str) -> bool:
    path = folder / name
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256[name]
