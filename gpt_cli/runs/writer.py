"""Writing a run's checkpoints and settings as it goes."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from gpt_cli.config.schema import Config
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.tabular import TABULAR_SUFFIXES
from gpt_cli.model.gpt import GPT
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import BEST, LAST, Checkpoint, Header, Progress, Provenance
from gpt_cli.runs.metrics import drop_rows_after
from gpt_cli.runs.record import Record, write_record
from gpt_cli.runs.weights import size_of, witness


@dataclass
class RunWriter:
    folder: Path
    model: GPT
    corpus: Corpus
    record: Record
    provenance: Provenance
    best_loss: float

    def start(self, config: Config, progress: Progress, state: dict[str, Tensor]) -> None:
        """Writes the initial checkpoint and settings, and drops the metrics of any later steps.

        The checkpoint is written first, because it marks the folder as a run and holds any changed
        settings.
        """
        self._save(LAST, config, progress, state)
        drop_rows_after(self.folder, progress.step)  # Those steps will be trained again.
        write_record(self.folder, self.record, config, self.provenance)

    def save_if_best(self, config: Config, progress: Progress) -> None:
        if progress.val_loss is not None and progress.val_loss < self.best_loss:
            self._save(BEST, config, progress, {})
            self.best_loss = progress.val_loss

    def keep_if_best(self, earlier: Checkpoint, loss: float) -> None:
        """Saves an earlier checkpoint's weights as the best, if `loss` is the lowest so far."""
        if loss < self.best_loss:
            progress = earlier.header.progress.model_copy(update={"val_loss": loss})
            header = earlier.header.model_copy(update={"progress": progress})
            checkpoint.save(Checkpoint(header, earlier.weights), self.folder / BEST)
            self.best_loss = loss

    def save_last(self, config: Config, progress: Progress, state: dict[str, Tensor]) -> None:
        self._save(LAST, config, progress, state)
        # The time budget has revised the number of steps.
        if config.train.steps != self.record.written["train.steps"]:
            write_record(self.folder, self.record, config, self.provenance)

    def _save(
        self, name: str, config: Config, progress: Progress, state: dict[str, Tensor]
    ) -> None:
        suffixes = {File(Path(path)).suffix for path in self.corpus.files}
        header = Header(
            settings=config.shareable_settings(),
            vocabulary=self.corpus.vocabulary.characters,
            opening=self.corpus.opening,
            categories=self.corpus.categories.sizes,
            raw_tables=config.data.column is None and not suffixes.isdisjoint(TABULAR_SUFFIXES),
            hashes=self.corpus.hashes,
            split=self.corpus.stored_split,
            size=size_of(self.model),
            progress=progress,
            provenance=self.provenance,
            witness=witness(self.model),
        )
        checkpoint.save(Checkpoint(header, self.model.state_dict(), state), self.folder / name)
