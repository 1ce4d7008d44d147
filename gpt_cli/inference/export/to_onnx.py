"""Exports to ONNX, a format for graphs of operations that other programs can run without torch.

One graph reads whole windows. The other is one step of sampling: from a character and a KV cache,
to logits and a new cache. A graph remembers nothing between calls, so each buffer of the cache is
an input (`past_N`) and an output (`present_N`). A buffer's owner is the layer that keeps it. Every
shape but the cache's length is fixed, which keeps the step fast.
"""

import io
import json
import logging
import warnings
from collections.abc import Hashable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from onnxscript import opset20 as op
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.probes import cache_works
from gpt_cli.kernels.install import plain_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT

EXAMPLE_LENGTH = 2  # The exporter would take a size of 0 or 1 to be fixed.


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


class ConcatenatingCache(Cache):
    """This cache appends by concatenating, because ONNX cannot write into a tensor in place."""

    def __init__(self, buffers: dict[Hashable, Tensor], length: int) -> None:
        super().__init__(capacity=0)
        self.buffers, self.length = buffers, length
        self.growing: set[Hashable] = set()  # The other buffers keep their size.

    def extend(self, owner: Hashable, x: Tensor) -> Tensor:
        self.growing.add(owner)
        self.buffers[owner] = torch.cat([self.buffers[owner], x], dim=-2) if self.length else x
        return self.buffers[owner]


class Step(nn.Module):
    def __init__(self, model: GPT) -> None:
        super().__init__()
        self.model, self.uses_cache = model, cache_works(model)
        # One forward pass shows which buffers the model's layers keep.
        self.example = ConcatenatingCache({}, length=0)
        if self.uses_cache:
            with torch.no_grad():
                model(torch.zeros(1, 1, dtype=torch.long), self.example)

    def forward(self, ids: Tensor, pasts: list[Tensor]) -> list[Tensor]:
        """Returns the logits [1, 1, V] after ids [1, 1], and then the next call's `pasts`."""
        past_ids, *buffers = pasts
        window = torch.cat([past_ids, ids], dim=1)
        if not self.uses_cache:  # An edit to the model has broken the cache.
            return [self.model(window)[:, -1:], window]
        by_owner = dict(zip(self.example.buffers, buffers, strict=True))
        cache = ConcatenatingCache(by_owner, length=past_ids.size(1))
        return [self.model(ids, cache), window, *cache.buffers.values()]


def trace_step(model: GPT) -> torch.onnx.ONNXProgram:
    """Returns the graph of a sampling step. Growing buffers start empty, and others as zeros."""
    step, length = Step(exportable_copy(model)), torch.export.Dim("past_length")
    pasts, past_sizes = [torch.zeros(1, EXAMPLE_LENGTH, dtype=torch.long)], [{1: length}]
    for owner, buffer in step.example.buffers.items():
        shape, varying = list(buffer.shape), {}
        if owner in step.example.growing:
            shape[-2], varying = EXAMPLE_LENGTH, {buffer.dim() - 2: length}
        pasts.append(buffer.new_zeros(shape))
        past_sizes.append(varying)

    numbers = range(len(pasts))
    return trace(
        step,
        example=(torch.zeros(1, 1, dtype=torch.long), pasts),
        sizes=({}, past_sizes),
        inputs=["input_ids", *(f"past_{number}" for number in numbers)],
        outputs=["logits", *(f"present_{number}" for number in numbers)],
    )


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
    """Computes an `EmbeddingBag` as a gather and then a sum or a mean.

    The exporter would turn the standard one into a loop over the positions.
    """

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if self.mode != "max" and offsets is None and per_sample_weights is None:
            rows = F.embedding(input, self.weight)
            return rows.sum(1) if self.mode == "sum" else rows.mean(1)
        return super().forward(input, offsets, per_sample_weights)
