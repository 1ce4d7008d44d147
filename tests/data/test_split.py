"""The validation split must stand for the text, and hold none of the training text."""

import os
import random
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.batches import Batches, Windows
from gpt_cli.data.hash_split import MEAN_SEGMENT, cut_by_content
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import Vocabulary, encode_new_text
from tests.samples import corpus_from, invented_names, metrics

WORDS = invented_names(3000)


@cache
def book(size, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=size // 3))[:size]


def split(text, **data):
    Path("t.txt").write_text(text, encoding="utf-8")
    return corpus_from(path="t.txt", **data)


def segments(corpus, side):
    ids = getattr(corpus, side).ids
    return [corpus.vocabulary.decode(part) for part in np.split(ids, getattr(corpus, side).cuts)]


def share_in(parts, others):
    """Returns the share of the 40-character snippets of `parts` that also occur in `others`."""
    text = "\0".join(others)
    snippets = [part[at : at + 40] for part in parts for at in range(0, len(part) - 40, 200)]
    return sum(snippet in text for snippet in snippets) / len(snippets)


def test_segments_come_from_all_over_and_every_character_is_on_one_side():
    text = book(600_000) + book(200_000, seed=1).upper()
    corpus = split(text)
    train, val = segments(corpus, "train"), segments(corpus, "val")
    assert "".join(sorted(train + val, key=text.index)) == text
    assert 2000 < np.median([len(part) for part in val]) < 5000
    assert {text.index(part) * 4 // len(text) for part in val} == {0, 1, 2, 3}
    assert 0.05 < sum(map(str.isupper, "".join(val))) / len(corpus.val.ids) < 0.45


@pytest.mark.parametrize("size", [300, 700, 3000, 20_000, 150_000])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.5, 0.9])
def test_the_share_is_near_the_one_asked_for(size, share):
    for text in (book(size), book(size, seed=1), ("ab\n" * size)[:size]):
        found = len(split(text, val_fraction=share).val.ids) / size
        assert found == pytest.approx(share, abs=0.3 * min(share, 1 - share))


def test_no_window_spans_a_cut():
    text = book(30_000)
    corpus = split(text)
    batches = Batches(corpus.train, 64, 200, seed=0)
    held_out = Windows.covering(corpus.val, 64)
    assert len(corpus.val.cuts) > 1 and held_out.characters == len(corpus.val)
    for windows in (held_out, *map(batches.at, range(12))):
        for start, length in zip(windows.starts, windows.lengths, strict=True):
            assert corpus.vocabulary.decode(windows.split.ids[start : start + length + 1]) in text


@pytest.mark.parametrize("seed", range(3))
def test_a_repeated_passage_falls_on_one_side(seed):
    passage = book(300_000, seed)
    corpus = split(book(5000, 9) + passage + book(7777, 8) + passage)
    assert share_in(segments(corpus, "val"), segments(corpus, "train")) < 0.06
    assert corpus.train.repeated == pytest.approx(len(corpus.train) / 2, abs=6 * MEAN_SEGMENT)


@pytest.mark.parametrize("seed", range(3))
def test_added_text_leaves_the_old_where_it_was(seed):
    old, new = book(400_000, seed), "ßÀ" + book(200_000, seed=9)
    trained = segments(split(old), "train")
    for grown in (old + new, new + old):
        assert share_in(segments(split(grown), "val"), trained) < 0.2


def test_the_text_twice_reports_the_loss_of_the_text_once(train):
    Path("once.txt").write_text(text := book(20_000))
    Path("twice.txt").write_text(text * 2)
    settings = {"model__ngram_entries": 2**15, "train__steps": 30, "train__batch_size": 32}
    once, twice = (metrics(train(f"{name}.txt", **settings))[-1] for name in ("once", "twice"))
    assert twice["val_loss"] == pytest.approx(once["val_loss"], abs=0.1)


def test_a_file_is_read_once_and_never_on_both_sides(train, capsys):
    Path("texts").mkdir()
    for name, seed in {"a": 0, "a copy": 0, "b": 1, "c": 2}.items():
        Path("texts", name).write_text(book(500, seed))
    assert [Path(file).name for file in corpus_from(path="texts").files] == ["a", "b", "c"]
    corpus = gpt_cli.load(train("texts", data__val_path="texts/b")).corpus
    assert segments(corpus, "train") == [f"{book(500)}\n{book(500, 2)}"]
    assert "texts/a copy, texts/b".replace("/", os.sep) in capsys.readouterr().err
    with pytest.raises(GptError, match="nothing to train on"):
        train("texts/a", data__val_path="texts/a copy")


@pytest.mark.parametrize("distinct", [8, 2000])
def test_the_common_items_of_a_list_always_train(distinct):
    words = [f"w{n}" for n in range(distinct)]
    lines = random.Random(0).choices(words, [1 / (n + 1) for n in range(distinct)], k=20_000)
    corpus = split("\n".join(lines), format="lines")
    train, val = (Counter(part.split()) for s in ("train", "val") for part in segments(corpus, s))
    assert val.total() == pytest.approx(2000, rel=0.05)
    assert distinct == 8 or not set(train) & set(val)
    for word, count in Counter(lines).items():
        if count > 100:
            assert train[word] / train.total() == pytest.approx(count / 20_000, rel=0.15)


def test_fine_tuning_inherits_the_split(train, text_file):
    base = train(data__split="tail")
    tuned = gpt_cli.load(
        gpt_cli.train(
            text_file, {"train.init_from": base, "train.steps": 1, "train.sample_length": 0}
        )
    )
    assert tuned.corpus.hashes == gpt_cli.load(base).corpus.hashes


@pytest.mark.parametrize("size", [16, 300, MEAN_SEGMENT])
def test_cuts_do_not_depend_on_the_regions_that_are_searched(size, monkeypatch):
    vocabulary, ids = encode_new_text([book(60_000)], "")
    at_once, _ = cut_by_content(ids, vocabulary, size)
    monkeypatch.setattr("gpt_cli.data.hash_split.REGION", 997)
    assert cut_by_content(ids, vocabulary, size)[0].tolist() == at_once.tolist()


def test_runs_with_other_contexts_are_validated_on_the_same_characters(train):
    Path("t.txt").write_text(book(400_000))
    bigram = {"model__preset": "classic", "model__n_layer": 0, "data__val_fraction": 0.45}
    runs = (train("t.txt", model__block_size=n, **bigram) for n in (24, 256))
    short, long = (gpt_cli.load(run).progress for run in runs)
    assert short.val_characters == long.val_characters < 2**17 + 5000
    assert short.frequency_loss == pytest.approx(long.frequency_loss, abs=1e-9)


@pytest.mark.parametrize("piece", [1, 3, 100])
def test_a_lists_items_lie_between_its_first_and_last_end_tokens(monkeypatch, piece):
    monkeypatch.setattr("gpt_cli.data.split.PIECE", piece)
    vocabulary = Vocabulary("|abcno")
    split = Split(vocabulary.encode("c|ann|bob||cabana|ca"), end_id=0)
    items = [item for batch in split.items(vocabulary) for item in batch]
    assert items == ["ann", "bob", "", "cabana"]
    assert split.lengths.tolist() == [len(item) + 1 for item in items]
