"""An export's folder, which appears whole or not at all, and never in place of other files."""

import importlib
import json
import tempfile
from pathlib import Path

from gpt_cli.data.categories import Categories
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
            categories = Categories(model.header.categories)
            signs = dict(zip(categories.sizes, categories.signs, strict=True))
            listed = {
                name: {"character": signs[name], "id": model.encode(signs[name])[0], "size": size}
                for name, size in model.categories.items()
            }
            Path(scratch, "categories.json").write_text(json.dumps(listed, indent=1), "ascii")
        target.mkdir(exist_ok=True)
        for file in list(Path(scratch).iterdir()):
            file.rename(target / file.name)
    return out
