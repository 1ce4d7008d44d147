"""Resumes a run of an earlier release, whose n-gram table held learned vectors.

An n-gram table is looked up by the last few characters. It now holds counts of what followed them.
So resuming builds a new model with counts, and gives it the other old weights as a head start.
"""

from gpt_cli.config.schema import Config
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.inference.evaluation import window_losses
from gpt_cli.kernels.install import fast_copy
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.fine_tune import copy_weights
from gpt_cli.planning.resume import Resumed
from gpt_cli.planning.starting_point import TrainingText
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import BEST, Checkpoint


def head_start_if_old(run: Resumed) -> Resumed:
    """Returns a `HeadStart` for a run with a learned table. Any other run is returned as it is."""
    header = run.last.header
    if header.learned_table is None:
        return run
    # The weights must learn to use the counts, so the learning rate warms up again. An unfinished
    # run also takes all of its planned steps again, unless the user has asked for another length.
    step, planned = header.progress.step, header.config.train.steps
    schedule = {"optim.rewarm_at": step}
    has_same_length = not run.is_timed and run.choices.values.get("train.steps") == planned
    if has_same_length and not header.progress.has_finished(planned):
        schedule["train.steps"] = step + planned
    choices = run.choices.with_values(schedule)
    return HeadStart(
        run.request, run.folder, choices, run.metadata, run.progress, run.provenance, run.last,
        run.is_timed,
    )  # fmt: skip


class HeadStart(Resumed):
    def load_weights(self, model: GPT, text: TrainingText) -> None:
        copy_weights(model, weights.restore(self.last), base=None)

    def best_loss(self, validation: Windows) -> float:
        """Returns the loss to beat. If the old model's is the lowest, it is saved as the best."""
        best_loss = super().best_loss(validation)
        losses = window_losses(fast_copy(weights.restore(self.last)), validation)
        loss = float(losses.sum()) / validation.characters
        if loss < best_loss:
            progress = self.last.header.progress.changed(evaluated=True, val_loss=loss)
            header = self.last.header.model_copy(update={"progress": progress})
            checkpoint.save(Checkpoint(header, self.last.weights), self.folder / BEST)
        return min(best_loss, loss)

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        lines = super().describe(config, corpus)
        if self.provenance.base:
            lines.append(
                "Only this run's own text is counted, so the words and phrases that only the base "
                "model's text held are lost. A new run with --init-from counts both texts."
            )
        return lines

    def changes_of_model(self) -> list[str]:
        return ["its n-gram table from learned vectors to counts"]
