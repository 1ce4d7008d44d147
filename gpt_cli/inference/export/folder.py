"""Writes an export to a folder. A failed export leaves no files, and none are overwritten."""

import importlib
import json
import shutil
import tempfile
from pathlib import Path

from gpt_cli.errors import GptError, require_extra
from gpt_cli.inference.language_model import LanguageModel

NEEDS = {"onnx": ("onnx", "onnxscript"), "hf": ("transformers",)}


def export(model: LanguageModel, to: str, out: Path) -> Path:
    if to not in NEEDS:
        raise GptError(f"--to should be onnx or hf, not {to!r}.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise GptError(f"{out} already holds files. Name a new or empty folder with --out.")
    require_extra("export", "Exporting", *NEEDS[to])
    writer = importlib.import_module(f"{__package__}.to_{to}")
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        writer.write(model, Path(scratch))
        if model.categories:
            categories = json.dumps(model.tokenizer.metadata()["categories"], indent=1)
            Path(scratch, "categories.json").write_text(categories, "ascii")
        target.mkdir(exist_ok=True)
        files = list(Path(scratch).iterdir())
        ordinary = Path(scratch, "ordinary")
        ordinary.touch()
        for file in files:
            # safetensors makes files that only their owner can read, so use the usual permissions.
            shutil.copymode(ordinary, file)
            file.rename(target / file.name)
    return out
