"""Records a module's forward pass as an ONNX graph, which other programs can run without torch."""

import io
import logging
import warnings
from contextlib import redirect_stdout
from typing import Any

import torch
from onnxscript import opset20 as op
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.kernels.inference_copy import plain_copy
from gpt_cli.model.gpt import GPT


def exportable_copy(model: GPT) -> GPT:
    """Returns a copy of the model in plain PyTorch, without any layer that exports badly."""
    module = plain_copy(model)
    for layer in module.modules():
        if type(layer) is nn.EmbeddingBag:
            layer.__class__ = _GatheringBag  # It keeps its weights, and gets another `forward`.
    return module


def trace(
    module: nn.Module, example: tuple[Any, ...], sizes: Any, inputs: list[str], outputs: list[str]
) -> torch.onnx.ONNXProgram:
    """Returns the graph of `module(*example)`. `sizes` says which input dimensions may vary."""
    # The exporter warns about torchvision's operators and about its own use of torch.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module.eval(),
            example,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=sizes,
            opset_version=20,
            custom_translation_table={torch.ops.aten.__rshift__.Scalar: _shift_right},
            verbose=False,
        )
    assert program is not None
    # The nodes' metadata holds stack traces, which would reveal local file paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program


def _shift_right(x: Any, bits: int) -> Any:
    """Translates `x >> bits` into two ONNX operations, where the exporter would use seven."""
    # Div rounds towards zero, so it equals >> for a negative number only if that divides exactly.
    without_low_bits = op.BitwiseAnd(x, op.CastLike(-(2**bits), x))
    return op.Div(without_low_bits, op.CastLike(2**bits, x))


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
