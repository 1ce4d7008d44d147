"""All that a run leaves behind and shows: logs, TensorBoard, the progress bar and checkpoints."""

import time
from contextlib import ExitStack, suppress

import torch
from tqdm import tqdm

from gpt_cli import checkpoint
from gpt_cli.checkpoint import BEST, LAST, Checkpoint, Progress
from gpt_cli.config.loading import CONFIG
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.inference.attention_maps import attention_maps
from gpt_cli.inference.generation import preview
from gpt_cli.training.dashboard import Dashboard
from gpt_cli.training.folder import RunFolder
from gpt_cli.training.history import Row
from gpt_cli.training.trainer import Trainer

BAR = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix}, {remaining} left"
PICTURE_SHARE = 0.01  # of the training time, for samples and attention maps
MAP_LENGTH = 48


class Recorder:
    """Lives on the leading rank only."""

    def __init__(
        self,
        folder: RunFolder,
        trainer: Trainer,
        corpus: Corpus,
        validation: Windows,
        best_loss: float,
    ) -> None:
        self.folder, self.trainer, self.corpus = folder, trainer, corpus
        self.validation, self.best_loss = validation, best_loss
        self.config = trainer.config
        self._picture_seconds, self._val_text = 0.0, ""
        self._open = ExitStack()

    def start(self, progress: Progress) -> None:
        self.folder.start(self.config, progress.step)
        first = progress.step + 1 if progress.step else 0
        self.dashboard = Dashboard(self.folder.path, first)
        self._open.callback(self.dashboard.close)
        self.dashboard.text(first, "config", (self.folder.path / CONFIG).read_text("utf-8"))
        self.bar = tqdm(
            total=self.config.train.steps, initial=progress.step, bar_format=BAR,
            dynamic_ncols=True, smoothing=0.05, leave=False, disable=None,
        )  # fmt: skip
        self._open.callback(self.bar.close)
        if not progress.step:  # so that a best checkpoint never exists without a last one
            self.save_last(progress)

    def close(self) -> None:
        with suppress(OSError):
            self._open.close()

    def log(self, progress: Progress, steps: int, figures: dict[str, float]) -> None:
        """`figures` are by TensorBoard tag."""
        row: Row = {"step": progress.step, "seconds": round(progress.seconds, 3)}
        row |= {"epochs": round(progress.epochs, 3), "train_loss": figures.get("loss/train")}
        if progress.val_loss is not None:
            row["val_loss"] = progress.val_loss
            figures = figures | {"loss/val": progress.val_loss}
            self._val_text = f", val {progress.val_loss:.3f}"
        self.folder.log(row)
        self.dashboard.scalars(progress.step, figures)

        self.config = self.config.with_steps(steps)
        self.bar.total = steps
        if "loss/train" in figures:
            speed = tqdm.format_sizeof(figures["speed/characters_per_second"])
            status = f"loss {figures['loss/train']:.3f}{self._val_text}, {speed} chars/s"
            self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(progress.step - self.bar.n)

    def evaluated(self, progress: Progress, val_loss: float, final: bool) -> None:
        if val_loss < self.best_loss:
            self._save(BEST, progress, {})
            self.best_loss = val_loss
        # Always at the first and the last evaluation; between them, as often as is nearly free.
        if final or self._picture_seconds <= PICTURE_SHARE * progress.seconds:
            started = time.perf_counter()
            self._show_model(progress.step)
            self._picture_seconds += time.perf_counter() - started
        if final:
            vectors = self.trainer.model.embedding.characters.weight
            self.dashboard.embeddings(self.corpus.vocabulary.characters, vectors)
            losses = {"result/final_val_loss": val_loss, "result/best_val_loss": self.best_loss}
            self.dashboard.hyperparameters(progress.step, self.config, losses)

    def save_last(self, progress: Progress) -> None:
        self._save(LAST, progress, self.trainer.state)
        if self.config.train.time is not None:  # the number of steps may have been revised
            self.folder.write_config(self.config)

    def _save(self, name: str, progress: Progress, state: dict[str, torch.Tensor]) -> None:
        weights = self.trainer.model.state_dict()
        characters, hashes = self.corpus.vocabulary.characters, self.corpus.hashes
        saved = Checkpoint(self.config, characters, hashes, progress, weights, state)
        checkpoint.save(saved, self.folder.path / name)

    def _show_model(self, step: int) -> None:
        model, text_format = self.trainer.model, self.config.data.format
        longest = self.validation[self.validation.lengths.argmax(0, keepdims=True)]
        ids, _ = longest.tensors(model.device, longest.characters)
        self.dashboard.attention(step, attention_maps(model, ids[:, :MAP_LENGTH]))
        if length := self.config.train.sample_length:
            sample = preview(model, self.corpus.vocabulary, text_format, length)
            self.dashboard.text(step, "sample", sample)
