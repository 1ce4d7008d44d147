"""These functions invent texts and models for the tests, and drive the program."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from gpt_cli.cli.app import app
from gpt_cli.clock import Clock
from gpt_cli.config.schema import DataConfig, ModelConfig
from gpt_cli.data.corpus import read_whole_text
from gpt_cli.data.validation import choose_split
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngram_table import BUCKET_SIZE, COUNT_BITS
from gpt_cli.planning.plan import find_starting_point
from gpt_cli.planning.request import read_request
from gpt_cli.runs.legacy.reading import derive_split
from gpt_cli.runs.text import find_files
from gpt_cli.training.run import train
from tests import forked

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
TINY = {
    "model.n_layer": 2,
    "model.n_head": 2,
    "model.n_embd": 16,
    "model.block_size": 16,
    "model.ngram_entries": 4096,
    "train.steps": 12,
    "train.batch_size": 8,
    "train.eval_interval": 1000,
    "train.sample_length": 0,
    "train.device": "cpu",
    "train.precision": "fp32",
}
# Exporting to ONNX takes seconds for each layer and each kind of lookup.
QUICK_TO_EXPORT = {
    "model.n_layer": 1,
    "model.ngram_words": 0,
    "model.repeats": False,
    "model.line_column": False,
}
GPT_COMMAND = [sys.executable, "-m", "gpt_cli"]


def prose(sentences=600, seed=0):
    choose = random.Random(seed).choice
    subjects = ["The cat", "A naïve dog", "Our café", "That old bird", "My neighbour"]
    verbs = ["watches", "follows", "forgets", "paints", "greets"]
    objects = ["the river", "a quiet moon", "every stone", "six jars", "the zebra"]
    ends = [". ", ". ", ".\n", "!\n\n"]
    return "".join(
        f"{choose(subjects)} {choose(verbs)} {choose(objects)}{choose(ends)}"
        for _ in range(sentences)
    )


def invented_names(count=600, seed=0):
    rng = random.Random(seed)
    syllables = [consonant + vowel for consonant in "bdklmnrst" for vowel in "aeio"]
    return ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(count)]


def random_model(vocab_size=11, **settings):
    """Returns a small model with no weight at zero, so that every path carries a signal."""
    torch.manual_seed(0)
    shape = {
        "n_layer": 2,
        "n_head": 2,
        "n_embd": 16,
        "block_size": 12,
        "ngram_entries": 97 * BUCKET_SIZE,
    }
    model = GPT(ModelConfig(**shape | settings), "abc de.(g)\n".ljust(vocab_size, "x"))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    for table in model.lookups.tables.values():
        invent_counts(table, model.vocab_size)
    return model.eval()


def invent_counts(table, vocab_size):
    """Fills an n-gram table with random counts.

    Its fingerprints are cut to one bit, so that any context finds about half of its bucket.
    """
    table.fingerprint_bits = 1
    fingerprints, ids, steps = (torch.randint_like(table.entries, n) for n in (2, vocab_size, 24))
    table.entries.copy_((fingerprints << table.id_bits | ids) << COUNT_BITS | steps)


def corpus_from(**data):
    """Reads a text with exactly these settings, and infers none from the files."""
    data = DataConfig(**data)
    text = read_whole_text(find_files(data), data, known=None)
    return text.divide(derive_split(text) or choose_split(text, bases=[])[0])


def read(sources, **data):
    """Reads a text as `gpt train` does. Returns it, and what a run would say about it."""
    sources = [*map(Path, sources if isinstance(sources, list) else [sources])]
    request = read_request(sources, {f"data.{key}": value for key, value in data.items()})
    text = find_starting_point(request, Path("no run")).read_text()
    return text.corpus, "\n".join(text.notices)


def outcome_of(source, settings):
    """Trains a tiny model, and returns what its summary is made from."""
    return train(read_request(source, TINY | settings), Clock())


def items_of(corpus):
    sides = corpus.train, corpus.val
    return [item for side in sides for items in side.items(corpus.vocabulary) for item in items]


def flags(settings=None):
    return [f"--set={key}={value}" for key, value in (TINY | (settings or {})).items()]


def gpt(*arguments, code=0, input=None, **options):
    """Runs the real command, which must end with that exit code and no traceback."""
    if "env" in options:
        options |= {"env": os.environ | options["env"], "command": GPT_COMMAND}
    with start(*arguments, **options) as process:
        stdout, stderr = process.communicate(input, timeout=120)
    assert process.returncode == code, stderr
    assert "Traceback" not in stderr
    assert "Warning" not in stderr
    return subprocess.CompletedProcess(arguments, code, stdout, stderr)


def gpt_in_process(*arguments, code=0, input=None):
    """Runs a command in this process, which is quicker. It raises any `GptError` as it is."""
    words = list(map(str, arguments))
    result = CliRunner().invoke(app, words, input=input, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def start(*arguments, command=None, program=("-m", "gpt_cli"), package=None, **options):
    """Starts the real command or another Python `program`, with gpt_cli from any `package` folder.

    With a `command`, that is a fresh Python and not a forked one.
    """
    arguments, package = list(map(str, arguments)), package and os.fspath(Path(package).resolve())
    if forked.AVAILABLE and not command and options.keys() <= {"env", "preexec_fn"}:
        return forked.Process([*program, *arguments], package=package, **options)
    if package:
        options["env"] = os.environ | {"PYTHONPATH": os.pathsep.join([package, str(ROOT)])}
    command = command or [sys.executable, *program]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*command, *arguments], encoding="utf-8", **pipes | options)


def limit_file_size(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_for_step(process, run, step):
    deadline, log = time.monotonic() + 60, Path(run, "metrics.jsonl")
    while not (log.exists() and f'"step": {step},' in log.read_text()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def events(run):
    return EventAccumulator(str(run), size_guidance={"tensors": 0, "images": 0}).Reload()


def assert_same_weights(one, other, tolerance=0.0):
    tensors = [load_file(Path(run, "last.safetensors")) for run in (one, other)]
    weights = [{k: v for k, v in each.items() if not k.startswith("state/")} for each in tensors]
    torch.testing.assert_close(*weights, rtol=0, atol=tolerance)


def copy_stored_runs(format_name):
    """Copies a release's runs to the working folder, whose path then replaces a placeholder."""
    shutil.copytree(FIXTURES / format_name, ".", dirs_exist_ok=True)
    for file in [*Path().glob("*/config.yaml"), *Path().glob("*/run.json")]:
        settings = file.read_text("utf-8").replace("FIXTURE_FOLDER", Path.cwd().as_posix())
        file.write_text(settings, "utf-8")
