"""Writes checkpoints, settings and metrics to a run's folder while the model trains."""

import json
from pathlib import Path

from torch import Tensor

from gpt_cli.config.schema import Config
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular.file_types import TABULAR_SUFFIXES
from gpt_cli.files import explain_write_errors, write_atomically
from gpt_cli.model.gpt import GPT
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import BEST, LAST, Checkpoint, Header, Progress, Provenance
from gpt_cli.runs.metadata import METRICS, RunMetadata, read_metrics, write_metadata
from gpt_cli.runs.weights import probe_loss, size_of


class RunWriter:
    def __init__(
        self,
        folder: Path,
        model: GPT,
        corpus: Corpus,
        metadata: RunMetadata,
        provenance: Provenance,
    ) -> None:
        self.folder, self.model, self.corpus = folder, model, corpus
        self.metadata, self.provenance = metadata, provenance
        self._written_steps: int | None = None  # the number of steps that config.yaml has

    def start(self, config: Config, progress: Progress, state: dict[str, Tensor]) -> None:
        """Writes the first checkpoint and the settings, and drops any metrics of later steps."""
        self.save_last(config, progress, state)
        rows = [row for row in read_metrics(self.folder) if 0 < row["step"] <= progress.step]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        write_atomically(self.folder / METRICS, lines.encode())

    def append_metrics(self, progress: Progress, train_loss: float | None) -> None:
        row = {
            "step": progress.step,
            "seconds": round(progress.seconds, 3),
            "characters": progress.characters,
            "epochs": round(progress.epochs, 3),
            "train_loss": train_loss,
        }
        if progress.val_loss is not None:
            row["val_loss"] = progress.val_loss
        path = self.folder / METRICS
        with explain_write_errors(path), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def save_best(self, config: Config, progress: Progress) -> None:
        saved = Checkpoint(self._header(config, progress), self.model.state_dict())
        checkpoint.save(saved, self.folder / BEST)

    def save_last(self, config: Config, progress: Progress, state: dict[str, Tensor]) -> None:
        """Saves all that resuming needs, with the optimiser's `state`."""
        saved = Checkpoint(self._header(config, progress), self.model.state_dict(), state)
        checkpoint.save(saved, self.folder / LAST)  # This goes first: it marks the folder as a run.
        if config.train.steps != self._written_steps:  # With train.time, that number can change.
            write_metadata(self.folder, self.metadata, config, self.provenance)
            self._written_steps = config.train.steps

    def note_change(self, change: str) -> None:
        """Makes later checkpoints say that a setting or the code was changed during the run."""
        changes = list(dict.fromkeys([*self.provenance.changes, change]))  # Each is listed once.
        self.provenance = self.provenance.model_copy(update={"changes": changes})

    def _header(self, config: Config, progress: Progress) -> Header:
        corpus = self.corpus
        suffixes = {File(Path(path)).suffix for path in corpus.files}
        return Header(
            settings=config.shareable_settings(),
            vocabulary=corpus.vocabulary.characters,
            opening=corpus.tokenizer.opening,
            categories=corpus.tokenizer.category_sizes,
            raw_tables=config.data.column is None and not suffixes.isdisjoint(TABULAR_SUFFIXES),
            hashes=corpus.hashes,
            split=corpus.stored_split,
            size=size_of(self.model),
            progress=progress,
            provenance=self.provenance,
            witness=probe_loss(self.model),
        )
