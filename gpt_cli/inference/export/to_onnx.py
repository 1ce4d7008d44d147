"""Exports to ONNX: one graph for whole windows, and one that samples with a cache."""

import json
from pathlib import Path

import torch

from gpt_cli.inference.export.onnx_graph import exportable_copy, trace
from gpt_cli.inference.export.onnx_step import trace_step
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.model.gpt import GPT


def write(model: LanguageModel, folder: Path) -> None:
    facts = model.tokenizer.metadata() | {"block_size": model.config.model.block_size}
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    for name, trace_graph in {"model.onnx": _trace_window, "step.onnx": trace_step}.items():
        program = trace_graph(model.module)
        program.model.metadata_props.update(metadata)
        program.save(folder / name, external_data=False)
    # ONNX Runtime's JavaScript cannot read a model's metadata, so it is also saved as a file.
    (folder / "metadata.json").write_text(json.dumps(facts), encoding="ascii")
    (folder / "vocab.json").write_text(metadata["vocabulary"], encoding="ascii")


def _trace_window(model: GPT) -> torch.onnx.ONNXProgram:
    block_size = model.config.block_size
    sizes = {0: torch.export.Dim("batch")}
    if block_size > 1:
        sizes[1] = torch.export.Dim("length", max=block_size)
    ids = torch.zeros(2, min(block_size, 3), dtype=torch.long)
    return trace(exportable_copy(model), (ids,), [sizes], ["input_ids"], ["logits"])
