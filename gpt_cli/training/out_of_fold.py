"""Hides from the n-gram table the part of the text that the model is training on.

The table counts which characters follow each short context in the training text. If it had counted
the window being trained on, it would predict that far too well, and the model would learn to trust
it blindly. So the text is divided into eight parts, called folds. While the model trains on one,
the table holds the counts of the other seven, which are about as good as they will be on new text.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from gpt_cli.data.batches import Windows
from gpt_cli.data.folds import Folds
from gpt_cli.model.gpt import GPT
from gpt_cli.training.counting import count_ngrams


class OutOfFoldCounts:
    """Counts the training text's n-grams, and swaps the model's table for each fold in turn."""

    def __init__(self, model: GPT, folds: Folds, max_characters: int) -> None:
        self.folds = folds
        self.table = model.lookups.table("text")  # A fine-tuned model also has one for its base.
        segments = folds.segments_to_count(max_characters)
        fold_numbers = folds.of(segments)
        self.counts = count_ngrams([(segments, fold_numbers)], model.lookups.contexts, self.table)
        self._packed: dict[int | None, Tensor] = {}  # the table's entries, by the fold left out
        self._loaded: Tensor | None = None
        self.leave_out(None)

    def leave_out(self, fold: int | None) -> None:
        """Gives the table the counts of all other folds. With None, it gets all the counts."""
        if fold not in self._packed:
            self._packed[fold] = self.counts.pack(self.table, without_fold=fold)
        if self._loaded is not self._packed[fold]:
            self._loaded = self._packed[fold]
            self.table.entries.copy_(self._loaded)

    def by_fold(self, batch: Windows) -> Iterator[tuple[int, Windows]]:
        """Divides a batch by fold. Training visits one fold at a time, so most batches have one."""
        numbers = self.folds.of(batch)
        for fold in dict.fromkeys(numbers.tolist()):
            yield fold, batch[np.flatnonzero(numbers == fold)]
