"""Exports to ONNX by tracing the model's own forward pass."""

import io
import json
import logging
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.kernels.inference_copy import plain_copy


class _GatheringBag(nn.EmbeddingBag):
    """An `EmbeddingBag` that is computed as a gather and a sum.

    The exporter would turn the standard one into a loop over the positions.
    """

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if self.mode != "max" and offsets is None and per_sample_weights is None:
            rows = F.embedding(input, self.weight)
            return rows.sum(1) if self.mode == "sum" else rows.mean(1)
        return super().forward(input, offsets, per_sample_weights)


def write(model: LanguageModel, folder: Path) -> None:
    block_size = model.config.model.block_size
    sizes = {0: torch.export.Dim("batch")}
    if block_size > 1:
        sizes[1] = torch.export.Dim("length", max=block_size)
    module = plain_copy(model.module)
    for layer in module.modules():
        if type(layer) is nn.EmbeddingBag:
            layer.__class__ = _GatheringBag
    # This hides the exporter's warnings about torchvision's operators.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    chatter = io.StringIO()  # This swallows the progress that onnxscript 0.6 prints.
    with warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stdout(chatter):
        program = torch.onnx.export(
            module,
            (torch.zeros(2, min(block_size, 3), dtype=torch.long),),
            input_names=["input_ids"],
            output_names=["logits"],
            dynamic_shapes=[sizes],
            verbose=False,
        )
    assert program is not None
    # The nodes' metadata holds stack traces, which would reveal local file paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    facts = model.tokenizer.metadata() | {"block_size": block_size}
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    program.model.metadata_props.update(metadata)
    program.save(folder / "model.onnx", external_data=False)
    (folder / "vocab.json").write_text(metadata["vocabulary"], encoding="ascii")
