"""Exports to one web page, which runs the model with the library ONNX Runtime Web (the runtime)."""

import base64
import gzip
import html
import json
from pathlib import Path
from string import Template
from typing import Any

from gpt_cli.config.defaults import TEMPERATURE
from gpt_cli.inference.export import web_runtime
from gpt_cli.inference.export.to_onnx import trace_step
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.sampling.sampler import LONGEST_ITEM, TEXT_LENGTH
from gpt_cli.runs import checkpoint
from gpt_cli.runs.metadata import has_own_config

PAGE = Path(__file__).parent / "page"
SERVED_PAGE = Path(__file__).parents[2] / "web" / "static"  # The style and icon come from here.
PIECE_BYTES = 2**19  # Files are embedded in pieces, so that the page can show its progress.


def write(model: LanguageModel, folder: Path, runtime: dict[str, bytes]) -> None:
    """Writes index.html. If `runtime` has no files, the page downloads them when it is opened."""
    step = trace_step(model.module).model_proto.SerializeToString()
    files = {"model": step} | runtime
    pieces = [piece for name, content in files.items() for piece in _embed(name, content)]
    facts = _facts(model) | {"pieces": len(pieces), "downloads": {} if runtime else _downloads()}
    page = Template(_read(PAGE / "index.html")).substitute(
        title=html.escape(_title(model.path)),
        runtime_url="" if runtime else web_runtime.URL,
        icon=_base64((SERVED_PAGE / "icon.svg").read_bytes()),
        style=_read(SERVED_PAGE / "style.css", PAGE / "page.css"),
        temperature=TEMPERATURE,
        length=TEXT_LENGTH,
        # Each "<" is escaped, so that a name such as "</script>" cannot close the script tag.
        facts=json.dumps(facts).replace("<", "\\u003c"),
        worker=_read(PAGE / "tokenizer.js", PAGE / "sampler.js", PAGE / "worker.js"),
        script=_read(PAGE / "tokenizer.js", PAGE / "page.js"),
        pieces="\n".join(pieces),
    )
    (folder / "index.html").write_text(page, encoding="utf-8", errors="replace", newline="\n")


def _facts(model: LanguageModel) -> dict[str, Any]:
    """Returns what the page's sampler needs to know about the model."""
    tokenizer = model.tokenizer
    metadata = tokenizer.metadata()
    return metadata | {
        "categories": [{"name": name, **each} for name, each in metadata["categories"].items()],
        "bannedIds": tokenizer.banned_ids,
        "hasOneLineItems": tokenizer.has_one_line_items,
        "blockSize": model.config.model.block_size,
        "longestItem": LONGEST_ITEM,
        "script": web_runtime.SCRIPT,
        "wasm": web_runtime.WASM,
    }


def _downloads() -> dict[str, dict[str, str]]:
    """Returns the address of each file of the runtime, and the hash that the browser checks."""
    return {
        name: {"url": web_runtime.URL + name, "integrity": f"sha256-{_base64(bytes.fromhex(sha))}"}
        for name, sha in web_runtime.SHA256.items()
    }


def _embed(name: str, content: bytes) -> list[str]:
    """Returns HTML elements that together hold a file, compressed and in base64."""
    packed = gzip.compress(content, compresslevel=6, mtime=0)
    pieces = (packed[start : start + PIECE_BYTES] for start in range(0, len(packed), PIECE_BYTES))
    return [f'<script type="text/plain" data-file="{name}">{_base64(p)}</script>' for p in pieces]


def _title(path: Path) -> str:
    """Returns the name of a checkpoint's run, or else the checkpoint's own name.

    A folder that is not a run may be named after the user, so its name stays out of the page.
    """
    folder = path.resolve().parent
    is_in_run = path.name in checkpoint.NAMES and has_own_config(folder)
    return folder.name if is_in_run else path.stem


def _read(*paths: Path) -> str:
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode("ascii")
