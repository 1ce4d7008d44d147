"""Makes the starting point of a new run. resume.py and fine_tune.py make the other two kinds.

A base is a trained model that is to be fine-tuned.
"""

import math
import time
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from torch import Tensor

from gpt_cli.config.choices import Choices, differences, presumably_given, without_unset
from gpt_cli.config.loading import is_config
from gpt_cli.config.schema import PATH_CATEGORIES, Config, DataConfig
from gpt_cli.data import validation
from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import Corpus, WholeText, read_whole_text
from gpt_cli.data.reading.download import download
from gpt_cli.data.reading.inferred_settings import infer_settings
from gpt_cli.data.reading.text_files import TextFiles
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.recipe import DEFAULT_SECONDS, BaseStatistics
from gpt_cli.planning.request import Request
from gpt_cli.planning.run_folder import run_of_config
from gpt_cli.runs import checkpoint
from gpt_cli.runs.checkpoint import Checkpoint, Header, Progress, Provenance
from gpt_cli.runs.legacy.migrations import migrate_config
from gpt_cli.runs.legacy.reading import derive_split
from gpt_cli.runs.metadata import RunMetadata, TextMetadata, read_metadata, read_own_config
from gpt_cli.runs.text import find_files, read_base_texts
from gpt_cli.terminal import notify

NOTABLE_OVERLAP = 0.001  # A run warns if this share of its validation text is also training text.


@dataclass(frozen=True)
class TrainingText:
    """Holds a run's text, and the settings, metadata and notices that came from reading it."""

    corpus: Corpus
    choices: Choices  # These include the data settings that the files imply.
    metadata: TextMetadata
    notices: list[str]
    base: BaseStatistics | None = None  # how well a model that is to be fine-tuned fits the text


@dataclass(frozen=True)
class StartingPoint:
    """Holds the settings and the state that a run starts from.

    Other code uses only these fields and methods, so it need not know which kind of run it is.
    """

    request: Request
    folder: Path
    choices: Choices  # the settings that are decided so far
    metadata: RunMetadata  # the contents of run.json
    progress: Progress
    provenance: Provenance  # what shaped the weights, besides the settings and the text
    _: KW_ONLY
    base: Checkpoint | None = None  # the model to fine-tune, which `FineTuning` sets
    optimizer_state: dict[str, Tensor] | None = None  # With None, the optimiser starts afresh.

    def read_text(self) -> TrainingText:
        """Reads the text, and splits it into training and validation text."""
        files = self.text_files()
        base = self.base.header if self.base else None
        choices = _with_inferred_settings(self.choices, files, base)
        known = base.tokenizer if base else None  # The base's characters keep their ids.
        text = read_whole_text(files, choices.config.data, known)
        split, warnings = self.choose_split(text)
        corpus = text.divide(split)
        metadata = TextMetadata.of(corpus, text.data, files.logs)
        return TrainingText(corpus, choices, metadata, text.notices() + warnings)

    def text_files(self) -> TextFiles:
        """Finds the files of the text, after downloading it if it is missing."""
        download_if_missing(self.choices.config.data)
        return find_files(self.choices.config.data, self.metadata.text.left_out)

    def choose_split(self, text: WholeText) -> tuple[StoredSplit | None, list[str]]:
        """Returns a split whose validation text is new to the model, and any warnings about it."""
        # A repeat of an earlier run keeps its split, and a run of an old format has its own rules.
        split = self._split_of_repeated_run(text) or derive_split(text)
        if split:
            return split, []
        base_texts, problems = list[Corpus](), list[str]()
        if self.base and text.data.has_validation:
            base_texts, problems = read_base_texts(self.metadata.base_texts, self.base.header)
        split, overlap = validation.choose_split(text, [corpus.train for corpus in base_texts])
        warnings = []
        if overlap >= NOTABLE_OVERLAP:
            warnings.append(
                f"{overlap:.1%} of the validation text is a copy of text that the model trains on "
                "or has trained on, so the validation loss may flatter it."
            )
        for problem in dict.fromkeys(problems):
            warnings.append(
                "The validation loss may flatter this model, because the base model's text could "
                f"not be checked for copies of the validation text. {problem}"
            )
        return split, warnings

    # These five methods have nothing to do for a new model. The other two kinds override them.

    def load_weights(self, model: GPT, text: TrainingText) -> None:
        """Replaces the model's initial weights with trained ones, if there are any."""

    def count_base_text(self, model: GPT, corpus: Corpus, config: Config) -> Tensor | None:
        """Returns the entries of the n-gram table for a base model's text, if there is one."""
        return None

    def best_loss(self, validation: Windows) -> float:
        """Returns the validation loss that the model must beat to be saved as the best."""
        return math.inf

    def changes(self, config: Config) -> list[str]:
        """Lists what makes the run differ from one that had this config from its first step."""
        return []

    def describe(self, config: Config, corpus: Corpus) -> list[str]:
        """Returns the lines that tell the user where the weights come from."""
        return []

    def _split_of_repeated_run(self, text: WholeText) -> StoredSplit | None:
        """Returns the split of the run whose config.yaml this one repeats, if it still applies."""
        folder = run_of_config(self.request)
        if folder is None or not (folder / checkpoint.LAST).is_file():
            return None
        header, earlier = (
            checkpoint.read_header(folder / checkpoint.LAST),
            read_metadata(folder).text,
        )
        same_files = earlier.files == text.reader.checksums
        same_text = same_files and earlier.settings == text.data.settings()
        same_base = header.provenance.base == self.provenance.base
        return header.split if same_text and same_base else None


def new_run(request: Request, folder: Path) -> StartingPoint:
    """Returns the starting point of a run that trains a new model."""
    in_file = migrate_config(request.source, request.file) if is_config(request.source) else {}
    left_out: list[str] = []
    if repeated := run_of_config(request):  # The command names an earlier run's config.yaml.
        earlier = read_metadata(repeated)
        left_out = earlier.text.left_out
        choices = Choices(without_unset(earlier.written), frozenset(earlier.given))
        choices = choices.changed(differences(earlier.written, read_own_config(repeated)))
    elif is_config(request.source):
        choices = Choices(without_unset(in_file), frozenset(presumably_given(in_file)))
    elif request.flags.get("train.steps") is None:
        choices = Choices({"train.time": DEFAULT_SECONDS})
    else:
        choices = Choices()
    choices = choices.changed(request.flags)

    metadata = RunMetadata(
        started=time.time(),
        source=str(request.source),
        source_settings=in_file,
        text=TextMetadata(left_out=left_out),
    )
    seconds, steps = choices.values.get("train.time"), choices.values.get("train.steps")
    progress = Progress(budget=(seconds, steps) if seconds else None)  # for a run with a time limit
    return StartingPoint(request, folder, choices, metadata, progress, Provenance())


def download_if_missing(data: DataConfig, folder: Path | None = None) -> str | list[str]:
    """Returns where the text is. A missing one is downloaded, into `folder` or else to its path."""
    if not data.url or not isinstance(data.path, str) or Path(data.path).exists():
        return data.path
    path = Path(data.path)
    target = folder / path.name if folder else path
    notify(f"Downloading {data.url}")
    download(data.url, data.sha256, path, save_as=target)
    return str(target)


def _with_inferred_settings(choices: Choices, files: TextFiles, base: Header | None) -> Choices:
    """Adds the data settings that the files imply, such as the only column that holds text."""
    data, user_gave_format = choices.config.data, "data.format" in choices.given
    # `--format lines` on a CSV file means its raw lines, unless `--by` asks for one of its fields.
    asks_for_field = data.by not in (None, *PATH_CATEGORIES)
    as_plain_text = user_gave_format and data.format != "records" and not asks_for_field
    base_data, known = (base.config.data, base.vocabulary) if base else (None, "")
    found = infer_settings(data, files.train, files.options, as_plain_text, base_data, known)
    has_records = data.column or data.separator or "column" in found or "separator" in found
    if has_records and data.format == "text" and not user_gave_format:
        found["format"] = "records"
    return choices.with_values({f"data.{key}": value for key, value in found.items()})
