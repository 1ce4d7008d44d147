"""ONNX, traced from the model's one forward pass."""

import json
import logging
import warnings
from pathlib import Path

import onnxscript  # noqa: F401  (torch imports it late, and its absence should show first)
import torch

from gpt_cli.inference.language_model import LanguageModel


def write(model: LanguageModel, folder: Path) -> None:
    block_size = model.config.model.block_size
    sizes = {0: torch.export.Dim("batch")}
    if block_size > 1:
        sizes[1] = torch.export.Dim("length", max=block_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # notes on torchvision's operators
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.onnx.export(
            model.module,
            (torch.zeros(2, min(block_size, 3), dtype=torch.long),),
            folder / "model.onnx",
            input_names=["input_ids"],
            output_names=["logits"],
            dynamic_shapes=[sizes],
            external_data=False,
            verbose=False,
        )
    characters = json.dumps(list(model.vocabulary.characters))
    (folder / "vocab.json").write_text(characters, encoding="ascii")
