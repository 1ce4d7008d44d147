"""A trained model, loaded: what `gpt_cli.load` returns."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gpt_cli.arguments import PathName, as_path, checked
from gpt_cli.config.sampling import Sampling
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, as_seen
from gpt_cli.data.items import MARKS
from gpt_cli.data.split import Split
from gpt_cli.data.text import normalise, read_text
from gpt_cli.data.vocabulary import UNKNOWN, Ids, Vocabulary
from gpt_cli.device import choose_device
from gpt_cli.errors import GptError, explain_file_errors
from gpt_cli.inference.baselines import bzip2_bits_per_char, ppmd_bits_per_char
from gpt_cli.inference.evaluation import Score, line_scores, total_loss
from gpt_cli.inference.generation import Generation
from gpt_cli.inference.novelty import Novelty, measure_novelty
from gpt_cli.inference.sampler import DecodingModel
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.text import TextFiles, read_again, rules_of, texts_behind
from gpt_cli.terminal import notify

NOVELTY_SAMPLES = {"text": 40, "paragraphs": 200, "lines": 1000}


class LanguageModel:
    def __init__(self, path: Path, device: str, data: list[Path], encoding: str | None) -> None:
        self.path = checkpoint.locate(path)
        saved = checkpoint.load(self.path)
        self.header = saved.header
        self.config, self.progress = saved.header.config, saved.header.progress
        self.vocabulary = Vocabulary(saved.header.vocabulary)
        self.module = weights.restore(saved).to(choose_device(device))
        self._data, self._encoding = data, encoding

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(normalise(checked(text, str, "text"))).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        try:
            numbers = [operator.index(id_) for id_ in ids]
        except TypeError:
            raise GptError(f"ids should be a list of whole numbers, not {ids!r:.60}.") from None
        if wrong := [id_ for id_ in numbers if not 0 <= id_ < len(self.vocabulary)]:
            raise GptError(f"Ids go from 0 to {len(self.vocabulary) - 1}, not to {wrong[0]}.")
        return self.vocabulary.decode(np.array(numbers, int))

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
        sampling, prompt = Sampling.checked(options), normalise(checked(prompt, str, "prompt"))
        if sampling.stop:
            sampling = sampling.model_copy(update={"stop": normalise(sampling.stop)})
        # Rounding could break a near tie, and greedy text should be the same on every machine.
        model = DecodingModel.of(self.module, exact=sampling.temperature == 0)
        avoided = self._corpora if sampling.new_only else []
        text_format, opening = self.config.data.format, self.header.opening
        return Generation(model, self.vocabulary, text_format, opening, prompt, sampling, avoided)

    def evaluate(
        self, text: str | None = None, *, context: int | None = None, stride: int | None = None
    ) -> Score:
        """The loss of a text; without one, of the run's whole validation split.

        Windows hold `context` characters, and start every `stride`. Both default to the most.
        """
        sizes = self._window_sizes(context, stride)
        if text is not None:
            return self._score([[normalise(checked(text, str, "text"))]], sizes)
        if not len(self.corpus.val):
            raise GptError("This run validated on a file of its own. Name that file to score it.")
        return self._score_split(self.corpus.val, {}, sizes)

    def evaluate_file(
        self,
        path: PathName,
        encoding: str = "utf-8",
        errors: str = "strict",
        *,
        context: int | None = None,
        stride: int | None = None,
    ) -> Score:
        checked(encoding, str, "encoding")
        files = (read_text(file, encoding, errors) for file in self.files_in(path))
        return self._score(files, self._window_sizes(context, stride))

    def evaluate_lines(self, lines: Iterable[str] | str) -> Iterator[Score]:
        """A score for each line, by itself. A lone string is divided at its line breaks."""
        if isinstance(lines, str):
            lines = normalise(lines).removesuffix("\n").split("\n")
        if not isinstance(lines, Iterable):
            raise GptError(f"lines should be a list of strings, not {lines!r:.60}.")
        text_format, mark = self.config.data.format, MARKS[self.config.data.format]
        trims = {"lines": str.strip, "paragraphs": rules_of(self.config.data).trim_paragraph}
        trim = trims.get(text_format, lambda line: line.rstrip("\r\n"))
        cleaned = (normalise(trim(checked(line, str, "Each line"))) for line in lines)
        return line_scores(fast_copy(self.module), self.vocabulary, cleaned, mark or "\n")

    def novelty(self, seed: int = 0) -> Novelty:
        """How much of the model's output is quoted from the texts that it was trained on."""
        corpora, count = self._corpora, NOVELTY_SAMPLES[self.config.data.format]
        return measure_novelty(self.generate(num_samples=count, seed=seed), corpora)

    @explain_file_errors()
    def files_in(self, path: PathName) -> list[Path]:
        """The files that training would read from this path."""
        named = {"path": str(as_path(path, "path")), "val_path": None}
        return TextFiles(self.config.data.model_copy(update=named)).train

    @cached_property
    def corpus(self) -> Corpus:
        """The text of the run, which checkpoints do not hold, checked against their hashes."""
        with explain_file_errors():
            own = texts_behind(self.path, self.header)[0]
            if not (self._data or own.settings["data.path"]):
                raise GptError(f"This needs the text that {self.path} was trained on. Pass --data.")
            return read_again(own, self.vocabulary.characters, self._data, self._encoding)

    @cached_property
    def _corpora(self) -> list[Corpus]:
        """The run's text, and those of the models that it was fine-tuned from."""
        corpora = [self.corpus]
        for base in texts_behind(self.path, self.header)[1:]:
            try:
                if not base.settings.get("data.path"):
                    raise GptError("Its checkpoint came without its run folder.")
                with explain_file_errors():
                    corpora.append(read_again(base, self.vocabulary.characters))
            except GptError as error:
                notify(f"Copies from the base model's text cannot be told from new text. {error}")
        return corpora

    def _window_sizes(self, context: int | None, stride: int | None) -> tuple[int, int]:
        most = self.config.model.block_size
        context = most if context is None else checked(context, int, "context")
        stride = context if stride is None else checked(stride, int, "stride")
        if not 1 <= context <= most:
            raise GptError(f"--context should be from 1 to this model's block_size, {most}.")
        if not 1 <= stride <= context:
            raise GptError(f"--stride should be from 1 to the context, {context}.")
        return context, stride

    def _score(self, files: Iterable[Iterable[str]], sizes: tuple[int, int]) -> Score:
        unknown = Counter[str]()
        parts: list[Ids] = []
        for piece in as_seen(files, self.config.data.format, rules_of(self.config.data)):
            ids = self.vocabulary.look_up(piece)
            unknown.update(piece[at] for at in np.flatnonzero(ids == UNKNOWN).tolist())
            parts.append(ids[ids != UNKNOWN].astype(self.vocabulary.dtype))
        mark = MARKS[self.config.data.format]
        split = Split(np.concatenate(parts), self.encode(mark)[0] if mark else None)
        if not len(split):
            raise GptError("Nothing to score: the minimum is 2 characters that the model knows.")
        return self._score_split(split, dict(unknown.most_common()), sizes)

    def _score_split(self, split: Split, unknown: dict[str, int], sizes: tuple[int, int]) -> Score:
        windows = Windows.covering(split, self.config.model.block_size)
        with tqdm(
            total=len(split), unit="char", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            total = total_loss(fast_copy(self.module), split, *sizes, bar.update)

        def baseline() -> float | None:
            try:
                return ppmd_bits_per_char(windows, self.corpus)
            except GptError:
                if self._data:  # it was named, so its absence is a mistake
                    raise
                return None

        bzip2 = bzip2_bits_per_char(windows, self.vocabulary)
        return Score(total / len(split), len(split), unknown, bzip2, baseline)
