"""Writes an export to a folder. A failed export leaves no files, and none are overwritten."""

import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpt_cli.errors import GptError, option, require_extra
from gpt_cli.files import is_new_or_empty
from gpt_cli.inference.export import web_runtime
from gpt_cli.inference.language_model import LanguageModel

ONNX_PACKAGES = "onnx", "onnxscript"
PACKAGES_BY_FORMAT = {"web": ONNX_PACKAGES, "onnx": ONNX_PACKAGES, "hf": ("transformers",)}


def export(model: LanguageModel, to: str, out: Path, offline: bool, runtime: Path | None) -> Path:
    """Exports to the format `to`. `runtime` is the folder of the library that a web page needs."""
    if to not in PACKAGES_BY_FORMAT:
        raise GptError(f"The format in {option('to')} should be web, onnx or hf, not {to!r}.")
    if (offline or runtime) and to != "web":
        raise GptError(f"{option('offline')} and {option('runtime')} are only for a web page.")
    if not is_new_or_empty(out):
        raise GptError(
            f"{out} already holds files. Name a new or empty folder with {option('out')}."
        )
    require_extra("export", "Exporting", *PACKAGES_BY_FORMAT[to])
    write = _writer(to, offline, runtime)
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        write(model, Path(scratch))
        if model.categories and to != "web":
            categories = json.dumps(model.tokenizer.metadata()["categories"], indent=1)
            Path(scratch, "categories.json").write_text(categories, "ascii")
        target.mkdir(exist_ok=True)
        files = list(Path(scratch).iterdir())
        # safetensors makes files that only their owner can read, so copy a new file's permissions.
        new_file = Path(scratch, "ordinary")
        new_file.touch()
        for file in files:
            shutil.copymode(new_file, file)
            file.rename(target / file.name)
    return out


def _writer(to: str, offline: bool, runtime: Path | None) -> Callable[[LanguageModel, Path], None]:
    """Returns the function that writes a format. The imports are here because they take seconds."""
    if to == "hf":
        from gpt_cli.inference.export import to_hf

        return to_hf.write
    if to == "onnx":
        from gpt_cli.inference.export import to_onnx

        return to_onnx.write
    if offline and not runtime:
        runtime = web_runtime.download_package()
    runtime_files = web_runtime.read_package(runtime) if runtime else {}

    from gpt_cli.inference.export import to_web

    return partial(to_web.write, runtime=runtime_files)
