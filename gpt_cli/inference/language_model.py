"""`gpt_cli.load` returns a `LanguageModel`, through which a run's trained model is used.

A run is one training, and the folder that it wrote. Its text is either running text or a list of
items, such as names. The text may have categories, such as authors, which a sample can ask for.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpt_cli.arguments import PathName, as_path, check_type
from gpt_cli.config.loading import absolute
from gpt_cli.config.sampling import Sampling
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import trim_record
from gpt_cli.data.reading.inferred_settings import separator_of_plain_text
from gpt_cli.data.reading.reader import Reader
from gpt_cli.data.split import Split
from gpt_cli.data.tokenizer import Category
from gpt_cli.data.vocabulary import normalise
from gpt_cli.errors import GptError, explain_file_errors, option
from gpt_cli.inference.baselines import bzip2_bits_per_char, ppmd_bits_per_char
from gpt_cli.inference.evaluation import Score, line_scores, score_split
from gpt_cli.inference.inspection import Inspection, Inspector
from gpt_cli.inference.novelty import Novelty, measure_novelty
from gpt_cli.inference.sampling.decoding_model import DecodingModel
from gpt_cli.inference.sampling.filtering import Accept, FilteredSamples
from gpt_cli.inference.sampling.sampler import Sampler
from gpt_cli.inference.sampling.word_constraint import WordConstraint
from gpt_cli.inference.scored_text import FileOptions, ScoredFiles
from gpt_cli.inference.words import known_words
from gpt_cli.kernels.install import fast_copy
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.changed_model import save_changed_model
from gpt_cli.runs.legacy.reading import READ_OPTIONS
from gpt_cli.runs.text import metadata_of_texts, read_again, read_base_texts
from gpt_cli.terminal import notify

# `novelty` takes this many samples of running text, of multi-line items and of one-line items.
NOVELTY_TEXTS, NOVELTY_ITEMS, NOVELTY_LINES = 40, 200, 1000


class LanguageModel:
    """Loads a trained model from a checkpoint, and samples from, evaluates and inspects it."""

    def __init__(self, path: Path, data: list[Path], encoding: str | None) -> None:
        self.path = checkpoint.locate(path)
        saved = checkpoint.load(self.path)
        self.header = saved.header
        self.config, self.progress = saved.header.config, saved.header.progress
        self.tokenizer = saved.header.tokenizer
        self.vocabulary, self.categories = self.tokenizer.vocabulary, self.tokenizer.categories
        self.module = weights.restore(saved)
        self._data, self._encoding = data, encoding  # where and how to read the training text

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(normalise(check_type(text, str, "text"))).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        try:
            numbers = [operator.index(id_) for id_ in ids]
        except TypeError:
            raise GptError(f"ids should be a list of whole numbers, not {ids!r:.60}.") from None
        if wrong := [id_ for id_ in numbers if not 0 <= id_ < len(self.vocabulary)]:
            raise GptError(
                f"There is no id {wrong[0]}. Ids go from 0 to {len(self.vocabulary) - 1}."
            )
        return self.vocabulary.decode(np.array(numbers, int))

    def generate(self, prompt: str = "", **options: Any) -> list[str]:
        """Returns a list of samples, each starting with the prompt.

        The options are those of `gpt sample`. `accept` may be a function of a sample's text, and
        then only the samples for which it returns a true value are kept.
        """
        return ["".join(pieces) for pieces in self.samples(prompt, **options)]

    def stream(self, prompt: str = "", **options: Any) -> Iterator[str]:
        """Returns an iterator over the pieces of one sample, which come as they are generated."""
        if options.get("num_samples", 1) != 1:
            raise GptError("stream() gives one sample. For several, use generate() or samples().")
        return itertools.chain.from_iterable(self.samples(prompt, **options))

    def samples(
        self,
        prompt: str = "",
        *,
        accept: Accept | None = None,
        on_step: Callable[[], object] = lambda: None,
        **options: Any,
    ) -> Sampler | FilteredSamples:
        """Returns samples that are generated on demand, each as an iterable of pieces of text.

        Each sample also has a `category`. `on_step` is called after each decoding step, and may
        raise an exception to stop the work.
        """
        if accept is not None and not callable(accept):
            raise GptError(f"accept should be a function of a sample's text, not {accept!r:.60}.")
        sampling = Sampling.parse(options)
        sampler = self.sampler(prompt, sampling, on_step)
        # A list always needs a filter, which drops the items that do not end.
        if self.tokenizer.is_list or sampling.new_only or sampling.pattern or accept is not None:
            return FilteredSamples(sampler, self.corpora if sampling.new_only else [], accept)
        return sampler

    def sampler(self, prompt: str, sampling: Sampling, on_step: Callable[[], object]) -> Sampler:
        """Returns a sampler without any filter."""
        prompt = normalise(check_type(prompt, str, "prompt"))
        # Rounding could break a near tie, and greedy text should be the same on every machine.
        model = DecodingModel.of(self.module, sampling.num_samples, exact=sampling.is_greedy)
        constraint = None
        if sampling.known_words:
            constraint = WordConstraint(self._known_words, self.vocabulary, prompt)
        return Sampler(model, self.tokenizer, prompt, sampling, on_step, constraint)

    def evaluate(
        self,
        text: str | None = None,
        *,
        context: int | None = None,
        stride: int | None = None,
        category: str | None = None,
    ) -> Score:
        """Returns the loss on `text`, or on the run's whole validation split if no text is given.

        Windows hold `context` characters and start every `stride` characters. `context` defaults to
        the model's `block_size`, and `stride` defaults to `context`.
        """
        sizes = self._window_sizes(context, stride)
        if text is not None:
            category = self._find_category(category)
            return self._score_pieces(self._pieces_of(text, category), sizes)
        if category is not None:
            raise GptError(
                f"{option('category')} applies only to another text. The validation text is "
                "scored with its own categories."
            )
        if not self.config.data.has_validation:
            raise GptError("This run trained on all of its text. Name another text to score.")
        if not len(self.corpus.val):
            raise GptError("This run validated on a file of its own. Name that file to score it.")
        return self._score(self.corpus.val, {}, sizes)

    @explain_file_errors()
    def evaluate_file(
        self,
        path: PathName,
        encoding: str | None = None,
        errors: str | None = None,
        *,
        context: int | None = None,
        stride: int | None = None,
        **reading: Any,
    ) -> Score:
        """Returns the loss on a file or folder, which is read as training would read it.

        `reading` holds the other options of `gpt eval`.
        """
        sizes = self._window_sizes(context, stride)
        files = self.files_to_score(path, encoding=encoding, errors=errors, **reading)
        return self._score_pieces(files.reader.with_end_tokens(files.batches()), sizes)

    def evaluate_lines(
        self, lines: Iterable[str] | str, category: str | Iterable[str | None] | None = None
    ) -> Iterator[Score]:
        """Returns an iterator of scores, one for each line, with each line scored on its own.

        A single string is split at its line breaks. `category` is either one category for all the
        lines, or an iterable with one for each line.
        """
        if isinstance(lines, str):
            lines = normalise(lines).removesuffix("\n").split("\n")
        if not isinstance(lines, Iterable):
            raise GptError(f"lines should be a list of strings, not {lines!r:.60}.")
        data = self.config.data
        trims = {
            "lines": str.strip,
            "paragraphs": READ_OPTIONS[data.rules].trim_paragraph,
            "records": trim_record,
        }
        trim = trims.get(data.format, lambda line: line.rstrip("\r\n"))
        cleaned = (normalise(trim(check_type(line, str, "Each line"))) for line in lines)
        categories: Iterable[Category]
        if isinstance(category, Iterable) and not isinstance(category, str):
            categories = self._category_of_each_line(category)
        else:
            categories = itertools.repeat(self._find_category(category))
        pairs = zip(cleaned, categories, strict=False)
        return line_scores(fast_copy(self.module), self.tokenizer, pairs)

    def inspect(self, text: str, category: str | None = None) -> Inspection:
        """Returns the per-character loss, next-character probabilities and attention for a text."""
        inspector = self.inspector(text, category)
        characters, candidates = inspector.characters(), inspector.next()
        window, attention = list(inspector.window), inspector.attention()
        return Inspection(characters, candidates, window, attention, inspector.category)

    def inspector(self, text: str, category: str | None) -> Inspector:
        """Returns an `Inspector`, which computes the parts of `inspect` separately, on request."""
        text = normalise(check_type(text, str, "text"))
        return Inspector(self.module, self.tokenizer, text, self.category_or_largest(category))

    def category_or_largest(self, name: str | None) -> Category:
        """Returns the named category. The default is the largest, or None if there are none."""
        return self._find_category(next(iter(self.categories), None) if name is None else name)

    def novelty(self, seed: int = 0) -> Novelty:
        """Measures how much of the model's output is copied from its training texts."""
        corpora = self.corpora
        count = NOVELTY_ITEMS if self.tokenizer.is_list else NOVELTY_TEXTS
        if self.tokenizer.has_one_line_items:
            count = NOVELTY_LINES
        return measure_novelty(self.generate(num_samples=count, seed=seed), corpora)

    @explain_file_errors()
    def save(self, folder: PathName) -> Path:
        """Saves the weights as they are now in a new folder, which every command can open."""
        target = as_path(folder, "folder")
        save_changed_model(self.module, self.header, self.path, target)
        return target

    def was_trained_on(self, path: Path) -> bool:
        """Returns whether the run's folder records `path` as part of its own or a base's text."""
        try:
            texts = metadata_of_texts(self.path, self.header)
        except (GptError, OSError):  # A file can be scored even if the run's folder is damaged.
            return False
        return any(text.has_trained_on(absolute(path)) for text in texts)

    @explain_file_errors()
    def files_to_score(self, path: PathName, **reading: Any) -> ScoredFiles:
        """Returns the files that training would read from this path."""
        if wrong := reading.keys() - FileOptions.__annotations__.keys():
            raise GptError(f"There is no option {min(wrong)} for reading a file.")
        return ScoredFiles(as_path(path, "path"), self.header, FileOptions(**reading))

    @cached_property
    def corpus(self) -> Corpus:
        """Reads the run's text again, and checks it against the hashes in the checkpoint.

        A checkpoint does not hold the text itself.
        """
        with explain_file_errors():
            own = metadata_of_texts(self.path, self.header)[0]
            if not (self._data or own.settings["data.path"]):
                raise GptError(
                    f"This needs the text that {self.path} was trained on. Pass {option('data')}."
                )
            return read_again(own, self.header, self._data, self._encoding)

    @cached_property
    def corpora(self) -> list[Corpus]:
        """Returns the run's text, then the texts of the models that it was fine-tuned from."""
        own = self.corpus
        bases, problems = read_base_texts(
            metadata_of_texts(self.path, self.header)[1:], self.header
        )
        for problem in problems:
            notify(
                "Copies from the base model's text cannot be told from new text, and its words "
                f"count as unknown. {problem}"
            )
        return [own, *bases]

    @cached_property
    def _known_words(self) -> list[str]:
        return known_words(self.corpora)

    def _window_sizes(self, context: int | None, stride: int | None) -> tuple[int, int]:
        """Returns the context and the stride, after filling in defaults and checking the ranges."""
        block_size = self.config.model.block_size
        context = block_size if context is None else check_type(context, int, "context")
        stride = context if stride is None else check_type(stride, int, "stride")
        if not 1 <= context <= block_size:
            raise GptError(
                f"{option('context')} should be from 1 to this model's block_size, {block_size}."
            )
        if not 1 <= stride <= context:
            raise GptError(f"{option('stride')} should be from 1 to the context, {context}.")
        return context, stride

    def _find_category(self, name: object) -> Category:
        return self.tokenizer.find_category(
            None if name is None else check_type(name, str, "category")
        )

    def _category_of_each_line(self, names: Iterable[str | None]) -> Iterator[Category]:
        """Yields the named categories, and raises an error if it is asked for one more."""
        yield from map(cache(self._find_category), names)
        raise GptError("There are more lines than categories. Give one category for each line.")

    def _pieces_of(self, text: str, category: Category) -> Iterator[tuple[str, list[str]]]:
        """Reads a string as it would a plain file, and returns pieces of text with end tokens."""
        data = self.config.data
        if separator := separator_of_plain_text(data, self.vocabulary.characters):
            data = data.model_copy(update={"separator": separator})
        reader = Reader(data, READ_OPTIONS[data.rules])
        batches = reader.plain_text_batches([normalise(check_type(text, str, "text"))], category)
        return reader.with_end_tokens([batches])

    def _score_pieces(
        self, pieces: Iterable[tuple[str, list[str]]], sizes: tuple[int, int]
    ) -> Score:
        split, unknown = self.tokenizer.encode_pieces(pieces)
        if not len(split):
            raise GptError(
                "There is nothing to score. The text needs 2 characters that the model knows."
            )
        return self._score(split, unknown, sizes)

    def _score(self, split: Split, unknown: dict[str, int], sizes: tuple[int, int]) -> Score:
        """Returns a split's loss and its baselines. A progress bar appears if that takes long."""
        score = score_split(fast_copy(self.module), self.tokenizer, split, *sizes)
        windows = Windows.covering(split, self.config.model.block_size)

        def baseline() -> float | None:
            try:
                return ppmd_bits_per_char(windows, self.corpus)
            except GptError:
                # The user named the training text, so failing to read it is an error.
                if self._data:
                    raise
                return None

        bzip2 = bzip2_bits_per_char(windows, self.vocabulary)
        return replace(score, unknown=unknown, bzip2_bits_per_char=bzip2, baseline=baseline)
