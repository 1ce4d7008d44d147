"""A verdict judges a run, as "Overfitting" or "Still improving" for example, and gives advice.

`last` is the header of the run's last checkpoint, which holds its settings and progress. A row is
one line of its metrics.jsonl. The cool-down is the run's end, where the learning rate falls.
"""

import math
import statistics
from pathlib import Path

import numpy as np

from gpt_cli.data.batches import Windows
from gpt_cli.data.corpus import SMALL_TEXT, Corpus
from gpt_cli.data.vocabulary import Ids
from gpt_cli.errors import GptError
from gpt_cli.inference.novelty import measure_novelty
from gpt_cli.reporting.preview import sample_texts
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import LAST, Header
from gpt_cli.runs.metadata import Metrics, read_metrics
from gpt_cli.runs.text import metadata_of_texts, read_again
from gpt_cli.terminal import command, show_path

NOISE = 0.01  # A loss can change by this many nats by chance.
# The check for copying takes this many one-line samples, or this many others, of up to this length.
CHECKED_ITEMS, CHECKED_TEXTS, CHECKED_LENGTH = 200, 16, 250
# The gap between training and validation loss is wide if it exceeds this share of the latter.
WIDE_GAP = 0.2
EPOCHS_SPENT = 0.9  # More training is refused after this share of the epochs that can help a text.
STEPS_TO_JUDGE = 50  # By this step, a sound model has begun to learn the patterns of a text.
PATTERN_SAMPLE = 2**16  # This many characters are examined to see whether a text has patterns.
SHUFFLES = 30  # They are shuffled this many times, to see how much pattern chance alone gives.


def reason_to_refuse_more(run: Path) -> str | None:
    """Returns a message on why more training would only overfit, or None if it could help."""
    last = checkpoint.read_header(run / LAST)
    progress = last.progress
    if progress.epochs > EPOCHS_SPENT * progress.most_epochs:
        reason = f"it has trained for {progress.epochs:.0f} epochs"
    elif progress.step == last.config.train.steps and _overfits(read_metrics(run), last):
        reason = "its validation loss has begun to rise"
    else:
        return None
    return (
        f"More training would only overfit {show_path(run)}: {reason}. Nothing was changed.\n"
        f"More text would help: {command('gpt', 'train', 'OLD', 'NEW', '--init-from', run)}"
    )


def verdict(run: Path, corpus: Corpus | None = None) -> str | None:
    """Returns a diagnosis of the run with advice, or None if there is no evaluated run folder.

    Some diagnoses need the run's text, which is read again if `corpus` is not given.
    """
    try:
        last = checkpoint.read_header(run / LAST)
    except (GptError, OSError):
        return None
    rows = [row for row in read_metrics(run) if row["train_loss"] is not None]
    val_losses = [row["val_loss"] for row in rows if "val_loss" in row]
    if not rows or (last.config.data.has_validation and not val_losses):
        return None

    step, steps = last.progress.step, last.config.train.steps
    if step < steps:
        resume = command("gpt", "train", run, "--resume")
        return f"Unfinished, at step {step:,} of {steps:,}. To go on: {resume}"
    if val_losses and not _beats_guessing(min(val_losses), last):
        return _why_nothing_was_learnt(run, last, corpus or _text_of(run, last))
    if copying := _copying_verdict(run, last, corpus):
        return copying
    if not val_losses:
        return "This run trained on all of its text, so it has no validation loss to judge it by."
    return _verdict_on_length(run, last, rows)


def _verdict_on_length(run: Path, last: Header, rows: list[Metrics]) -> str:
    """Says whether a run that has learnt its text was too long, too short or about right."""
    best_step = checkpoint.read_header(checkpoint.locate(run)).progress.step
    final = [row for row in rows if "val_loss" in row][-1]
    if _overfits(rows, last):
        return (
            f"Overfitting: validation loss rose after step {best_step:,}, whose weights are "
            "the ones kept. More text would help; more steps would not. To see how much it copies: "
            + command("gpt", "eval", run, "--novelty")
        )
    use_it = command("gpt", "sample", run)
    if best_step <= last.config.optim.rewarm_at:  # That is the step at which --more took over.
        return f"Going on brought no gain, so the earlier weights were kept. Try: {use_it}"
    # In the first epoch all text is new to the model, so a gap then is not memorisation.
    memorising = final["epochs"] > 2 and final["train_loss"] < (1 - WIDE_GAP) * final["val_loss"]
    if memorising or final["epochs"] > 0.75 * last.progress.most_epochs:
        return (
            f"About right for this text: after {final['epochs']:.0f} epochs, more text would help "
            f"more than longer training.{_advice_on_size(last)} To try it: {use_it}"
        )
    if _levelled_off(rows, last):
        return f"No longer improving: the loss had levelled off before the cool-down. Try: {use_it}"
    return (
        f"Still improving after {final['epochs']:.2g} epochs: a longer run should do "
        f"better. To go on: {command('gpt', 'train', run, '--more', _twice_as_long(last))}"
    )


def _copying_verdict(run: Path, last: Header, corpus: Corpus | None) -> str | None:
    """Returns a verdict if the samples copy the training text far more than real text does.

    That takes sampling, so only a model that has read a small text several times is checked.
    """
    if last.progress.train_characters > SMALL_TEXT or last.progress.epochs < 2:
        return None
    corpus = corpus or _text_of(run, last)
    if corpus is None:
        return None
    count = CHECKED_ITEMS if corpus.tokenizer.has_one_line_items else CHECKED_TEXTS
    model = weights.restore(checkpoint.load(checkpoint.locate(run)))
    batch = sample_texts(model, corpus.tokenizer, count, CHECKED_LENGTH)
    novelty = measure_novelty([sample.text for sample in batch], [corpus])
    copied = novelty.samples.copied_share
    copied_in_real_text = novelty.validation.copied_share if novelty.validation else 0
    if copied <= 2 * copied_in_real_text + 0.1:
        return None
    new_only = command("gpt", "sample", run, "--new-only")
    return (
        f"Copying: {copied:.0%} of what it writes is copied from its training text. More text "
        f"would help.{_advice_on_size(last)} To leave the copies out: {new_only}"
    )


def _advice_on_size(last: Header) -> str:
    if last.progress.train_characters > SMALL_TEXT or last.provenance.base:
        return ""
    return " With so little text, it also helps to --init-from a run on a larger, similar text."


def _beats_guessing(loss: float, last: Header) -> bool:
    """Returns whether a validation loss is clearly lower than a guess without context gives."""
    progress = last.progress
    if progress.frequency_loss is None:  # The checkpoint does not say what guessing achieves.
        return True
    # Frequencies that were counted on little text can be a worse guess than equal chances.
    guessing = min(progress.frequency_loss, math.log(len(last.vocabulary)))
    return loss < guessing - max(2 * NOISE, progress.noise)


def _why_nothing_was_learnt(run: Path, last: Header, corpus: Corpus | None) -> str:
    """Says why the model only guesses: a random text, too few steps, or a bad setting."""
    finding = "it predicts unseen text no better than character frequencies do"
    if corpus and not _has_patterns(corpus):
        cause = "The text shows no more pattern than it does when shuffled, so it may be random"
    elif last.progress.step < STEPS_TO_JUDGE:
        more = command("gpt", "train", run, "--more", _twice_as_long(last))
        return f"Too short to judge: at step {last.progress.step}, {finding}. To go on: {more}"
    elif corpus:
        cause = "The text does have patterns, so optim.lr or another setting may be far off"
    else:
        cause = "The text may be random, or optim.lr far off"
    info = command("gpt", "info", run)
    return f"Learnt nothing: {finding}. {cause}. To see its characters and settings: {info}"


def _has_patterns(corpus: Corpus) -> bool:
    """Returns whether the text's bigrams are clearly unlike those of its characters shuffled."""
    training = Windows.covering(corpus.train, PATTERN_SAMPLE // 16).thinned(PATTERN_SAMPLE)
    ids = corpus.vocabulary.look_up("".join(training.texts(corpus.vocabulary)))
    random = np.random.default_rng(0)
    shuffled = [_bigram_entropy(random.permutation(ids)) for _ in range(SHUFFLES)]
    difference = abs(_bigram_entropy(ids) - statistics.mean(shuffled))
    # The second term is for texts in which so few bigrams recur that all shuffles are alike.
    return difference > 4 * statistics.stdev(shuffled) + 2 / len(ids)


def _bigram_entropy(ids: Ids) -> float:
    bigrams = ids[:-1].astype(np.int64) * 2**32 + ids[1:]
    shares = np.unique(bigrams, return_counts=True)[1] / len(bigrams)
    return float(-(shares * np.log(shares)).sum())


def _text_of(run: Path, last: Header) -> Corpus | None:
    """Reads the run's text again. Returns None if the text has moved or changed."""
    try:
        text = metadata_of_texts(run / LAST, last)[0]
        return read_again(text, last) if text.settings["data.path"] else None
    except (GptError, OSError):
        return None


def _overfits(rows: list[Metrics], last: Header) -> bool:
    """Returns whether a finished run's validation loss ended clearly above its minimum.

    This does not apply to an unfinished run, where a high learning rate can raise the loss too.
    """
    evaluated = [row for row in rows if "val_loss" in row and row["train_loss"] is not None]
    losses = [row["val_loss"] for row in evaluated if row["step"] > last.config.optim.rewarm_at]
    return bool(losses) and losses[-1] > min(losses) + max(2 * NOISE, last.progress.noise)


def _twice_as_long(last: Header) -> str:
    """Returns a duration for `--more`: twice the training time so far, and at least 30 s."""
    seconds = max(2 * last.progress.seconds, 30)
    return f"{round(seconds, -1):.0f}s" if seconds < 90 else f"{seconds / 60:.0f}m"


def _levelled_off(rows: list[Metrics], last: Header) -> bool:
    """Returns whether the loss had stopped falling before the cool-down.

    The cool-down lowers any run's loss, so only the steps at the peak learning rate are evidence. A
    loss that seems flat there may only be noisy, so the cool-down must have gained little too.
    """
    third = (1 - last.config.optim.cooldown) * last.config.train.steps / 3
    # These are the losses in the second and the last third of the steps before the cool-down.
    earlier = [row["train_loss"] for row in rows if third < row["step"] <= 2 * third]
    later = [row["train_loss"] for row in rows if 2 * third < row["step"] <= 3 * third]
    if min(len(earlier), len(later)) < 2:
        # A short run logs too few training losses, so its second half is judged by validation.
        evaluated = [row for row in rows if "val_loss" in row]
        first_half = [row for row in evaluated if row["step"] <= last.config.train.steps / 2]
        return bool(first_half) and first_half[-1]["val_loss"] - evaluated[-1]["val_loss"] < NOISE
    final = [row["train_loss"] for row in rows[-len(later) :]]
    gain_before_cooldown = statistics.mean(earlier) - statistics.mean(later)
    gain_in_cooldown = statistics.mean(later) - statistics.mean(final)
    return gain_before_cooldown < NOISE and gain_in_cooldown < 5 * NOISE
