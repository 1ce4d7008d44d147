"""Loads a run's best checkpoint when a request needs it, and again if training has replaced it.

Error messages about files contain paths, so they are printed to the terminal, and the client gets a
generic message instead.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from starlette.exceptions import HTTPException

from gpt_cli import api
from gpt_cli.device import device_of, tune_process
from gpt_cli.errors import GptError
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.sampling.decoding_model import LARGE
from gpt_cli.runs import checkpoint
from gpt_cli.terminal import notify
from gpt_cli.web.run_descriptions import version_of
from gpt_cli.web.served_runs import ServedRuns

MAX_LOADED_MODELS = 6
NO_CHECKPOINT = "The checkpoint of {} cannot be read. The server's terminal says why."
NO_TEXT = (
    "This needs the run's training text, which cannot be read. The server's terminal says why."
)


class ModelStore:
    def __init__(self, paths: list[Path], device: str) -> None:
        self.runs = ServedRuns(paths)
        self._device, self._lock = device, threading.Lock()
        self._load_cached = lru_cache(MAX_LOADED_MODELS)(self._load)
        headers = {}
        for path in self.runs.paths.values():
            with suppress(GptError, OSError):  # The page will list the run as unreadable.
                headers[path] = checkpoint.read_header(checkpoint.locate(path))
        self.all_small = all(header.size.outside_table < LARGE for header in headers.values())
        first_path = next(iter(headers or self.runs.paths.values()))
        tune_process(device_of(self._newest(first_path).module))

    def model(self, name: str | None, with_text: bool = False) -> LanguageModel:
        """Returns a run's model. `with_text` also reads the texts that it was trained on."""
        name = self.runs.default_name() if name is None else name
        path = self.runs.path(name)
        with _hide_file_errors(503, NO_CHECKPOINT.format(name)):
            model = self._newest(path)
        if with_text:
            with _hide_file_errors(400, NO_TEXT):
                model.corpora  # noqa: B018  (This property reads the texts on first use.)
        return model

    def _newest(self, path: Path) -> LanguageModel:
        """Returns a run's model, loading it again if its checkpoint file has changed."""
        file = checkpoint.locate(path)
        with self._lock:  # The lock makes simultaneous requests load the model only once.
            return self._load_cached(file, version_of(file))

    def _load(self, file: Path, version: str) -> LanguageModel:
        """Loads a checkpoint and warms the model up.

        `version` is only part of the cache key, so that a newer file is loaded again.
        """
        model = api.load(file, self._device)
        model.samples()  # The first forward pass is slow, and no request should wait for it.
        return model


@contextmanager
def _hide_file_errors(status: int, public: str) -> Iterator[None]:
    """Prints an error to the terminal, and gives the client only the `public` message."""
    try:
        yield
    except (GptError, OSError) as error:
        notify(str(error))
        raise HTTPException(status, public) from None
