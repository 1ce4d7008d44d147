"""Writing a file so that it is either whole or absent, whenever the process dies."""

import os
from pathlib import Path

from gpt_cli.errors import GptError


def write_atomically(path: Path, content: bytes) -> None:
    # One fixed name, so that what a killed process leaves is replaced by the next write.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if os.name == "posix":  # the rename is only durable once the folder is
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise GptError(
            f"Could not write {path}: {error.strerror}. Earlier files there are whole."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
