"""A trained model, loaded: what `gpt_cli.load` returns."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gpt_cli import checkpoint
from gpt_cli.config.loading import CONFIG, METRICS, load_settings, validate
from gpt_cli.config.sampling import Sampling
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, Split, as_seen, load_corpus, read_pieces
from gpt_cli.data.items import MARKS
from gpt_cli.data.text import normalise
from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary
from gpt_cli.device import choose_device, prepare
from gpt_cli.errors import GptError
from gpt_cli.inference.decoding_form import for_decoding
from gpt_cli.inference.evaluation import (
    Score,
    bzip2_bits_per_char,
    line_scores,
    targets_of,
    window_losses,
)
from gpt_cli.inference.generation import Generation
from gpt_cli.inference.novelty import Copying, measure_copying

NOVELTY_TEXTS, NOVELTY_ITEMS, NOVELTY_VALIDATION = 40, 1000, 2**17


@dataclass(frozen=True)
class Novelty:
    samples: Copying
    validation: Copying | None  # how much unseen real text "copies", for comparison


class LanguageModel:
    def __init__(
        self,
        path: str | Path,
        device: str = "auto",
        data: str | Path | None = None,
        encoding: str | None = None,
    ) -> None:
        self.path = checkpoint.locate(path)
        saved = checkpoint.load(self.path)
        self.config, self.progress = saved.config, saved.progress
        self.vocabulary = Vocabulary(saved.vocabulary)
        self.module = saved.build_model().to(choose_device(device)).eval()
        prepare(self.module.device)
        self._hashes, self._data, self._encoding = saved.hashes, data, encoding

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(normalise(text)).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        return self.vocabulary.decode([int(id_) for id_ in ids])

    def generate(self, prompt: str = "", **options: Any) -> list[str]:
        """Samples, each with its prompt. The options are those of `gpt sample`."""
        return ["".join(pieces) for pieces in self.samples(prompt, **options)]

    def stream(self, prompt: str = "", **options: Any) -> Iterator[str]:
        """One sample, in pieces as they are drawn."""
        if options.get("num_samples", 1) != 1:
            raise GptError("stream() gives one sample. For several, use generate() or samples().")
        return itertools.chain.from_iterable(self.samples(prompt, **options))

    def samples(self, prompt: str = "", **options: Any) -> Iterable[Iterable[str]]:
        """Like `generate`, but lazy: each sample is an iterable of pieces."""
        sampling = Sampling.checked(options)
        if sampling.stop:
            sampling = sampling.model_copy(update={"stop": normalise(sampling.stop)})
        # Rounding could break a near tie, and greedy text should be the same on every machine.
        module = for_decoding(self.module, exact=sampling.temperature == 0)
        corpus = self.corpus if sampling.new_only else None
        text_format = self.config.data.format
        return Generation(module, self.vocabulary, text_format, normalise(prompt), sampling, corpus)

    def evaluate(self, text: str | None = None) -> Score:
        """The loss of a text; without one, of the run's whole validation split."""
        if text is not None:
            return self._score(as_seen([[normalise(text)]], self.config.data.format))
        if not len(self.corpus.val):
            raise GptError("This run validated on a file of its own. Name that file to score it.")
        return self._score_split(self.corpus.val, {})

    def evaluate_file(self, path: str | Path, encoding: str = "utf-8") -> Score:
        return self._score(read_pieces(str(path), encoding, self.config.data.format))

    def evaluate_lines(self, lines: Iterable[str]) -> Iterator[Score]:
        """A score for each line, by itself."""
        mark = MARKS[self.config.data.format]
        cleaned = (normalise(line.strip() if mark else line.rstrip("\r\n")) for line in lines)
        return line_scores(self.module, self.vocabulary, cleaned, mark or "\n")

    def novelty(self, seed: int = 0) -> Novelty:
        """How much of the model's output is quoted from its training text."""
        train, val = self.corpus.train, self.corpus.val
        count = {"text": NOVELTY_TEXTS, "paragraphs": 5 * NOVELTY_TEXTS, "lines": NOVELTY_ITEMS}
        texts = self.generate(num_samples=count[self.config.data.format], seed=seed)
        sampled = measure_copying(texts, train, self.vocabulary)
        if not len(val):
            return Novelty(sampled, None)
        real = Windows.covering(val, NOVELTY_VALIDATION).thinned(NOVELTY_VALIDATION)
        mark = MARKS[self.config.data.format]
        texts = [text.removesuffix(mark) for text in targets_of(real, self.vocabulary)]
        return Novelty(sampled, measure_copying(texts, train, self.vocabulary))

    @cached_property
    def corpus(self) -> Corpus:
        """The text of the run, which checkpoints do not hold, checked against their hashes."""
        data: dict[str, Any] = {"path": ""}
        if self.path.name in checkpoint.NAMES and self.path.with_name(METRICS).exists():
            saved = validate(load_settings(self.path.with_name(CONFIG))).data
            data = saved.model_dump(include={"path", "val_path", "encoding"})
        if self._data:
            data["path"] = str(self._data)
            if isinstance(val_path := data.get("val_path"), str) and not Path(val_path).exists():
                data["val_path"] = ""  # it has moved too; only the training split can be had
        data |= {"encoding": self._encoding} if self._encoding else {}
        if not data["path"]:
            raise GptError(f"This needs the text that {self.path} was trained on. Pass --data.")
        corpus = load_corpus(self.config.data.model_copy(update=data), self.vocabulary.characters)
        for name in ("train", "val") if len(corpus.val) else ("train",):
            if corpus.hashes[name] != self._hashes.get(name):
                raise GptError(
                    f"{data['path']} is not the text that this model was trained on, or it has "
                    "changed since. Pass the original with --data."
                )
        return corpus

    def _score(self, pieces: Iterable[str]) -> Score:
        unknown = Counter[str]()
        parts: list[Ids] = []
        for piece in pieces:
            ids = self.vocabulary.look_up(piece)
            unknown.update(piece[at] for at in np.flatnonzero(ids == UNKNOWN).tolist())
            parts.append(ids[ids != UNKNOWN].astype(self.vocabulary.dtype))
        mark = MARKS[self.config.data.format]
        split = Split(np.concatenate(parts), self.encode(mark)[0] if mark else None)
        if not len(split):
            raise GptError("Nothing to score: the minimum is 2 characters that the model knows.")
        return self._score_split(split, dict(unknown.most_common()))

    def _score_split(self, split: Split, unknown: dict[str, int]) -> Score:
        windows = Windows.covering(split, self.config.model.block_size)
        with tqdm(
            total=len(split), unit="char", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            loss = float(window_losses(self.module, windows, bar.update).sum()) / len(split)
        return Score(loss, len(split), unknown, bzip2_bits_per_char(windows, self.vocabulary))
