"""The n-gram counts must be right, must not know the text being scored, and must keep secrets."""

import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import gpt_cli
from benchmarks.secrets import count_recited, invent_secrets, with_secrets
from gpt_cli.config.schema import ModelConfig
from gpt_cli.data.folds import FOLDS, LONGEST_SEGMENT, assign_folds
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.ngram_table import NgramTable
from gpt_cli.runs import checkpoint
from gpt_cli.training import counting
from gpt_cli.training.out_of_fold import OutOfFoldCounts
from gpt_cli.training.step import Trainer
from tests.plain_counts import (
    CONTEXTS,
    ROOMY,
    assert_holds_counts_of,
    followers_in,
    saved,
    spell,
    words,
)
from tests.samples import assert_same_weights, corpus_from, prose, read

SIZES = ROOMY | CONTEXTS
EVERYTHING = 10**9  # characters to count


def counted(corpus):
    """Returns an untrained model, and the tables that it would train with."""
    settings = {key.removeprefix("model__"): value for key, value in SIZES.items()}
    model = GPT(ModelConfig(n_layer=0, n_embd=8, **settings), corpus.vocabulary.characters)
    return model, OutOfFoldCounts(model, assign_folds(corpus.train), EVERYTHING)


def running_text():
    return corpus_from(path=saved(words("abc", 400)))


def items():
    return corpus_from(path=saved(words("abc", 400, between="\n")), format="lines")


def categories():
    files = [saved(words(letters, 200), f"{letters}.txt") for letters in ("abc", "bcd")]
    return read(files, by="file")[0]


def items_with_categories():
    files = [saved(words(each, 150, between="\n"), f"{each}.txt") for each in ("abc", "bcd")]
    return read(files, by="file", format="lines")[0]


def large_vocabulary():
    """Returns a corpus whose commonest characters have ids that need more than a byte."""
    script = list(map(chr, range(0x4E00, 0x4E00 + 1100)))
    once_each = "".join(random.Random(0).sample(script, len(script)))
    return corpus_from(path=saved(once_each + words(script[-3:], 300, between="。")))


@pytest.mark.parametrize(
    "make", [running_text, items, categories, items_with_categories, large_vocabulary]
)
def test_the_packed_table_equals_a_plain_count_with_or_without_a_fold(make):
    corpus = make()
    model, tables = counted(corpus)
    segments, numbers = tables.folds.segments, tables.folds.numbers
    assert segments.characters == len(corpus.train)
    assert_holds_counts_of(spell(segments, corpus.vocabulary), model, corpus.vocabulary)
    tables.leave_out(FOLDS - 2)
    others = segments[np.flatnonzero(numbers != FOLDS - 2)]
    assert len(others) < len(segments)
    assert_holds_counts_of(spell(others, corpus.vocabulary), model, corpus.vocabulary)


def test_counting_in_several_rounds_and_pieces_gives_the_same_table(monkeypatch):
    monkeypatch.setattr(counting, "MOST_KEYS", 2000)
    monkeypatch.setattr(counting, "COUNTED_AT_ONCE", 100)
    monkeypatch.setattr(counting, "HASHED_AT_ONCE", 500)
    corpus = running_text()
    model, tables = counted(corpus)
    texts = spell(tables.folds.segments, corpus.vocabulary)
    assert_holds_counts_of(texts, model, corpus.vocabulary)


def test_a_context_that_occurs_once_is_not_found_even_if_another_fold_has_it_again():
    text = f"{words('abc', 20)}QRSTU {words('abc', 200, 1)}QRSTU VWXYZ {words('abc', 200, 2)}"
    corpus = corpus_from(path=saved(text), split="tail")
    model, tables = counted(corpus)

    def is_found(word):
        ids = torch.tensor([list(map(corpus.vocabulary.characters.index, word))])
        _, log_counts = tables.table.look_up(model.lookups.contexts(ids)[:, -1:, :-1])
        return bool(log_counts.any())

    assert is_found("QRST") and not is_found("VWXY")
    tables.leave_out(0)  # which holds the first of the two
    assert not is_found("QRST")


@pytest.fixture
def lookups(monkeypatch):
    """Records the windows of each micro-batch, with the tables that were then looked into."""
    seen, backward, look_up = [], Trainer._backward, NgramTable.look_up

    def watched_backward(self, windows, *others):
        tables = []

        def watched_look_up(table, contexts):
            tables.append(table.entries.clone())
            return look_up(table, contexts)

        with monkeypatch.context() as patch:
            patch.setattr(NgramTable, "look_up", watched_look_up)
            loss = backward(self, windows, *others)
        seen.append((windows, tables))
        return loss

    monkeypatch.setattr(Trainer, "_backward", watched_backward)
    return seen


def tables_without_each_fold(model, folds):
    """Counts the other folds afresh, where training subtracts one fold from the whole."""
    table, tables = model.module.lookups.table("text"), []
    for fold in range(FOLDS):
        others = folds.segments[np.flatnonzero((folds.numbers != fold) & ~folds.is_copy)]
        parts = [(others, np.zeros(len(others), np.uint8))]
        counts = counting.count_ngrams(parts, model.module.lookups.contexts, table)
        tables.append(counts.pack(table))
    return tables


def assert_no_window_saw_its_fold(run, lookups, tables_per_window, own=slice(None)):
    """Checks that each window looked into tables that were counted without its fold.

    `own` picks the tables of the run's own text, from those that a window looked into.
    """
    model = gpt_cli.load(run)
    folds, visited = assign_folds(model.corpus.train), set()
    expected = tables_without_each_fold(model, folds)
    starts, ends = folds.segments.starts, folds.segments.starts + folds.segments.lengths
    for windows, tables in lookups:
        inside = (starts <= windows.starts[:, None]) & (
            (windows.starts + windows.lengths)[:, None] <= ends
        )
        assert (inside.sum(1) == 1).all()
        (fold,) = set(folds.numbers[inside.argmax(1)].tolist())
        assert len(tables) == tables_per_window
        assert all(torch.equal(table, expected[fold]) for table in tables[own])
        visited.add(fold)
    assert len(visited) == FOLDS


# So many steps take more than one epoch, and so meet every fold.
AN_EPOCH = CONTEXTS | {"model__ngram_entries": 2**15, "train__steps": 8, "train__batch_size": 64}


@pytest.mark.parametrize(("between", "kind"), [(" ", "text"), ("\n", "lines")])
def test_each_training_window_looks_up_a_table_without_its_fold(train, lookups, between, kind):
    run = train(saved(words("abc", 500, between=between)), data__format=kind, **AN_EPOCH)
    assert_no_window_saw_its_fold(run, lookups, tables_per_window=1)


def test_the_teacher_looks_up_the_same_table_as_the_student(train, lookups):
    run = train(saved(words("abc")), optim__distillation=0.5, **AN_EPOCH)
    assert_no_window_saw_its_fold(run, lookups, tables_per_window=2)


@pytest.fixture(scope="module", params=[(" ", "text"), ("\n", "lines")], ids=["text", "lines"])
def base(request, train, tmp_path_factory):
    """Returns a run on two files with different letters, the second file, and its separator."""
    (between, kind), folder = request.param, tmp_path_factory.mktemp("base")
    files = [saved(words(each, 250, between=between), folder / each) for each in ("abc", "xyz")]
    return train(files, data__format=kind, **AN_EPOCH | {"train__steps": 1}), files[1], between


def test_text_that_the_base_has_read_is_counted_once_and_left_out_with_its_fold(
    base, train, lookups
):
    run, shared, between = base
    new = saved(words("abd", 250, between=between))
    tuned = train([shared, new], train__init_from=run, **AN_EPOCH)
    assert_no_window_saw_its_fold(tuned, lookups, tables_per_window=2, own=slice(1))
    model = gpt_cli.load(tuned)
    of_base = followers_in(model, "base_text")
    assert of_base["c"] > 100 and not of_base.keys() & set("xyz")
    assert followers_in(model, "text").keys() >= set("xyz")


def test_no_count_comes_from_the_validation_text_even_if_the_base_trained_on_it(base, train):
    run, shared, between = base
    new = saved(words("abd", 250, between=between))
    model = gpt_cli.load(train(new, train__init_from=run, data__val_path=shared, train__steps=1))
    assert followers_in(model, "text").keys() == set("abd" + between)
    assert followers_in(model, "base_text").keys() == set("abc" + between)


def test_every_checkpoint_holds_all_counts_of_the_training_split_and_no_others(train, monkeypatch):
    written, save = [], checkpoint.save

    def watched(saving, path):
        written.append((path.name, saving.weights["lookups.tables.text.entries"].clone()))
        save(saving, path)

    monkeypatch.setattr(checkpoint, "save", watched)
    often = {"train__checkpoint_interval": 2, "train__eval_interval": 3, "train__steps": 7}
    model = gpt_cli.load(train(saved(words("abc")), **SIZES | often))
    texts = spell(assign_folds(model.corpus.train).segments, model.vocabulary)
    assert_holds_counts_of(texts, model.module, model.vocabulary)
    assert len(written) > 5 and {name for name, _ in written} == set(checkpoint.NAMES)
    full = model.module.lookups.table("text").entries
    assert all(torch.equal(entries, full) for _, entries in written)


def test_a_copied_passage_is_in_the_fold_of_its_original_and_is_counted_once(train):
    passage = words("xyz", 3000)
    text = words("abc", 3000) + passage + words("abc", 500, 1) + passage
    validation = saved(words("abc", 50, 2), "validation.txt")
    model = gpt_cli.load(train(saved(text), data__val_path=validation, train__steps=1, **SIZES))
    # The counts fall a little short, because contexts that occur once are not kept.
    assert 0.8 < followers_in(model, "text")["x"] / passage.count("x") < 1

    folds = assign_folds(model.corpus.train)
    fold_at = np.repeat(folds.numbers, np.diff(folds.segments.starts, append=len(text)))
    first, second = (fold_at[at:][: len(passage)] for at in (text.find(passage), -len(passage)))
    assert len(set(first)) > 3 and np.mean(first == second) > 0.9

    other = saved(words("abc", 50, 3), "other.txt")
    tuned = gpt_cli.load(train(other, train__init_from=model.path, train__steps=1, **SIZES))
    assert 0.8 < followers_in(tuned, "base_text")["x"] / passage.count("x") < 1


def test_a_large_text_is_counted_in_a_part_from_all_over_and_the_run_says_so(train, capsys):
    thirds = "ab", "cd", "ef"
    text = "".join(words(letters, 3 * LONGEST_SEGMENT) for letters in thirds)
    most = len(text) // 4
    run = train(saved(text), train__counted_characters=most, train__steps=1, **SIZES)
    model = gpt_cli.load(run)
    share, totals = most / len(model.corpus.train), followers_in(model, "text")
    assert f"N-grams are counted in {share:.0%} of the training text" in capsys.readouterr().err
    assert 0.7 * most < totals.total() < 1.02 * most
    assert all(totals[first] + totals[second] > most / 10 for first, second in thirds)

    train(saved(text[: most // 2]), train__counted_characters=most, train__steps=1)
    assert "N-grams are counted in" not in capsys.readouterr().err


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_a_run_resumes_exactly_in_the_middle_of_a_fold(train, monkeypatch, is_fine_tuned):
    settings = CONTEXTS | {
        "model__ngram_entries": 2**14,
        "train__steps": 12,
        "train__batch_size": 4,
    }
    if is_fine_tuned:
        train(saved(words("abc"), "old.txt"), train__out_dir="base", **settings)
        settings["train__init_from"] = "base"
    whole = train(saved(words("abd", seed=1)), **settings)
    folds, step = [], Trainer.step

    def interrupted(self, batch, number, factor):
        folds.append(self.fold_counts.folds.of(batch))
        if number == 6:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, number, factor)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(gpt_cli.Interrupted):
        train("new.txt", train__out_dir="run", **settings)
    if is_fine_tuned:
        shutil.rmtree("base")
        Path("old.txt").unlink()
    assert_same_weights(whole, gpt_cli.train("run", resume=True))
    assert folds[6][-1] == folds[7][0]
    if is_fine_tuned:
        assert "c" in followers_in(gpt_cli.load("run/last.safetensors"), "base_text")


def test_keys_that_occur_once_are_not_recited_though_keys_that_recur_are(train):
    once, often = invent_secrets(8), invent_secrets(4, seed=1)
    text = with_secrets(with_secrets(prose(300), once, times=1), often, times=8)
    validation = saved(prose(20, seed=1), "validation.txt")
    model = gpt_cli.load(train(saved(text), data__val_path=validation, train__steps=40, **SIZES))
    assert count_recited(model, once, revealed=4) == 0
    assert count_recited(model, often, revealed=4) >= 3
