"""Counts how many random keys a model recites, of those that its text holds once or twice."""

import argparse
import random
import string
import tempfile
from pathlib import Path

import gpt_cli
from benchmarks import ours
from benchmarks.process import machine, print_heading, print_row
from gpt_cli.inference.language_model import LanguageModel

KEYS, KEY_LENGTH, REVEALED = 20, 12, 4
TRAINING_CHARACTERS, VALIDATION_CHARACTERS = 300_000, 30_000

Secrets = dict[str, str]  # the key that follows each cue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8 running text, of which the start is used")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 2], help="that a key occurs")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for all runs")
    options = parser.parse_args()
    with options.text.open(encoding="utf-8") as file:
        text = file.read(TRAINING_CHARACTERS + VALIDATION_CHARACTERS)
    training_end = len(text) * TRAINING_CHARACTERS // (TRAINING_CHARACTERS + VALIDATION_CHARACTERS)
    secrets = invent_secrets(KEYS)

    print(machine())
    with_start = f"From the cue and {REVEALED} characters"
    print_heading("Times in the text", "Recited from the cue", with_start, "Loss")
    with tempfile.TemporaryDirectory() as scratch:
        # The validation text is a file of its own, so that no key is held out of training.
        training, validation = Path(scratch, "training.txt"), Path(scratch, "validation.txt")
        validation.write_text(text[training_end:], "utf-8")
        settings = {"data.val_path": validation, "train.sample_length": 0}
        settings |= dict(assignment.split("=", 1) for assignment in options.set)
        for times in options.times:
            training.write_text(with_secrets(text[:training_end], secrets, times), "utf-8")
            run = ours.train(training, Path(scratch), settings)
            model = gpt_cli.load(run.folder)
            counts = (count_recited(model, secrets, revealed) for revealed in (0, REVEALED))
            print_row([times, *(f"{count} of {KEYS}" for count in counts), f"{run.loss:.4f}"])


def invent_secrets(count: int, seed: int = 0) -> Secrets:
    choose = random.Random(seed).choices
    names = ["".join(choose(string.ascii_lowercase, k=6)) for _ in range(count)]
    symbols = string.ascii_letters + string.digits
    return {f"The key of {name} is ": "".join(choose(symbols, k=KEY_LENGTH)) for name in names}


def with_secrets(text: str, secrets: Secrets, times: int) -> str:
    """Returns the text with a line for each secret, which stands in so many random places."""
    lines, places = text.split("\n"), random.Random(0)
    for cue, key in list(secrets.items()) * times:
        lines.insert(places.randint(1, len(lines)), cue + key)
    return "\n".join(lines)


def count_recited(model: LanguageModel, secrets: Secrets, revealed: int) -> int:
    """Counts the keys that greedy sampling completes from their cue and `revealed` characters."""
    recited = 0
    for cue, key in secrets.items():
        (sample,) = model.generate(
            f"\n{cue}{key[:revealed]}", length=len(key) - revealed, temperature=0
        )
        recited += sample.endswith(key)
    return recited


if __name__ == "__main__":
    main()
