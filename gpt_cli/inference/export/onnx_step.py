"""Exports one step of sampling to ONNX: from a character and a KV cache, to logits and a new cache.

An ONNX graph remembers nothing between calls, so each buffer of the cache is an input (`past_N`)
and an output (`present_N`). A buffer's owner is the layer that keeps it. Every shape but the
cache's length is fixed, which keeps the graph fast.
"""

from collections.abc import Hashable

import torch
from torch import Tensor, nn

from gpt_cli.inference.export.onnx_graph import exportable_copy, trace
from gpt_cli.inference.probes import cache_works
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT

EXAMPLE_LENGTH = 2  # The exporter would take a size of 0 or 1 to be fixed.


class ConcatenatingCache(Cache):
    """A cache that appends by concatenating, because ONNX cannot write into a tensor in place."""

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
    """Returns the step's graph. Buffers that grow start empty, and the others start as zeros."""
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
