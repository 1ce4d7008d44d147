"""The checkpoint file format: a safetensors file with a JSON header and a checksum.

The index is safetensors' own table of contents. The header, inside it, describes the run.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from gpt_cli.errors import GptError
from gpt_cli.files import retry_on_windows, write_atomically

FORMAT = 3
LONGEST_INDEX = 10**8  # safetensors' own limit


def write(path: Path, header: str, tensors: dict[str, Tensor]) -> None:
    storages = set[int]()
    stored = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, such as tied weights.
        shared = tensor.untyped_storage().data_ptr() in storages
        stored[name] = tensor.clone() if shared else tensor
        storages.add(tensor.untyped_storage().data_ptr())
    metadata = {"gpt_format": str(FORMAT), "header": header, "sha256": _checksum(header, stored)}
    write_atomically(path, safetensors.torch.save(stored, metadata))


def read(path: Path) -> tuple[int, str, dict[str, Tensor]]:
    """Returns a file's format version, header and tensors, after verifying its checksum."""
    # The file is opened once and not memory-mapped, because training may replace it at any moment.
    with retry_on_windows(lambda: path.open("rb")) as file:
        metadata, _ = _read_index(file, path)
        file.seek(0)
        try:
            tensors = safetensors.torch.load(file.read())
        except (safetensors.SafetensorError, KeyError) as error:
            raise _damaged(path) from error
    if metadata.get("sha256") != _checksum(metadata["header"], tensors):
        raise GptError(f"{path} is damaged: its checksum does not match.")
    return int(metadata["gpt_format"]), metadata["header"], tensors


def peek(path: Path) -> tuple[int, str, dict[str, list[int]]]:
    """Returns the format version, header and tensor shapes. The rest is not read or checked."""
    with retry_on_windows(lambda: path.open("rb")) as file:
        metadata, shapes = _read_index(file, path)
    return int(metadata["gpt_format"]), metadata["header"], shapes


def _read_index(file: BinaryIO, path: Path) -> tuple[dict[str, Any], dict[str, list[int]]]:
    """Returns the metadata and the tensors' shapes, after checking the format version."""
    size = int.from_bytes(file.read(8), "little")  # The file starts with the size of its index.
    try:
        # An index that claims to be too long is not read, and so fails as empty JSON.
        index = json.loads(file.read(size) if size <= LONGEST_INDEX else b"")
        metadata = dict(index.pop("__metadata__", {}))
        shapes = {name: list(entry["shape"]) for name, entry in index.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise _damaged(path) from error
    if (version := metadata.get("gpt_format")) is None:
        raise GptError(f"{path} is not a gpt checkpoint: another program wrote it.")
    if version not in [str(known) for known in range(1, FORMAT + 1)]:
        raise GptError(
            f"{path} has checkpoint format {version!r:.20}, newer than the format "
            f"{FORMAT} that this gpt reads. Upgrade gpt."
        )
    if not isinstance(metadata.get("header"), str):
        raise _damaged(path)
    return metadata, shapes


def _damaged(path: Path) -> GptError:
    return GptError(f"{path} is truncated, damaged or not a gpt checkpoint.")


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode(errors="replace"))
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
