"""Sampling can be limited to the words of the training text."""

import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.inference import words
from gpt_cli.inference.sampling.word_constraint import WordConstraint
from tests.samples import invented_names, prose, read


def whole_words(*texts):
    """Returns the words of the texts, except one at the very end, which may have been cut."""
    return {word for text in texts for word in re.findall(r"(\w+)\W", text.lower())}


KNOWN = whole_words(prose())


def corpus_of(text, **data):
    Path("text.txt").write_text(text, encoding="utf-8")
    return read("text.txt", **data)[0]


@pytest.mark.parametrize(
    ("prompt", "allowed"),
    [
        ("", " .\nabBİ"),
        ("b. A", " .\nbB'"),  # "a" is a word, and it starts two others.
        ("a'", " .\nbB"),
        ("bb", " .\n"),  # An unknown word of the prompt can only end.
        ("cab c", " .\na"),  # An earlier word of the prompt can come again.
    ],
)
def test_only_characters_that_continue_or_end_a_word_are_allowed(prompt, allowed):
    characters = " .\nabBc'İ"
    constraint = WordConstraint(["a", "a'b", "abc", "ba", "ic"], Vocabulary(characters), prompt)
    (banned,) = constraint.banned(np.array([constraint.first_prefix], object))
    assert set(np.array(list(characters))[~banned]) == set(allowed)


@pytest.mark.parametrize(
    "options",
    [
        {"num_samples": 1},
        {"num_samples": 30, "stop": ["!", "\n"]},
        {"top_k": 3},
        {"top_p": 0.9},
        {"temperature": 0},
        {"temperature": 1e40},
        {"match": ".*cat.*", "new_only": True},
    ],
)
def test_samples_have_only_known_words_with_any_other_option(run, options):
    options = {"length": 60, "num_samples": 5, "temperature": 3, "seed": 0} | options
    texts = gpt_cli.load(run).generate(known_words=True, **options)
    assert whole_words(*texts) and whole_words(*texts) <= KNOWN
    for text in texts:
        last = re.search(r"\w*\Z", text.lower()).group()
        assert any(word.startswith(last) for word in KNOWN)


def test_the_words_of_a_prompt_are_allowed_only_with_that_prompt(run):
    model = gpt_cli.load(run)
    options = {"length": 60, "num_samples": 50, "temperature": 100, "seed": 0, "no_prompt": True}
    assert whole_words(*model.generate("zoo ", known_words=True, **options)) - KNOWN == {"zoo"}
    assert whole_words(*model.generate(known_words=True, **options)) <= KNOWN
    assert len(whole_words(*model.generate(**options)) - KNOWN) > 50


def test_items_end_after_whole_words_of_the_run_or_its_base(train, names_run):
    own = [name + "ra" for name in invented_names(60, seed=1)]
    rows = [f"{name},{'xy'[number % 2]}" for number, name in enumerate(own)]
    Path("few.csv").write_text("\n".join(["name,kind", *rows]))
    tuned = train(
        "few.csv", data__column="name", data__by="kind", train__init_from=names_run, train__steps=1
    )
    items = set(gpt_cli.load(tuned).generate(num_samples=300, seed=0, known_words=True))
    assert items <= {*own, *invented_names()}
    assert items - set(own) and items - set(invented_names())
    with pytest.raises(GptError, match="leave out known_words"):
        gpt_cli.load(tuned).generate(known_words=True, new_only=True)


def test_a_checkpoint_alone_needs_its_text(run, text_file):
    shutil.copy(run / "best.safetensors", "alone.safetensors")
    with pytest.raises(GptError, match="Pass data"):
        gpt_cli.load("alone.safetensors").generate(known_words=True)
    model = gpt_cli.load("alone.safetensors", data=text_file)
    assert whole_words(*model.generate(length=60, temperature=3, known_words=True)) <= KNOWN


def test_neither_a_cut_nor_a_piece_makes_a_word_of_a_fragment(monkeypatch):
    corpus = corpus_of(prose())
    ids = corpus.vocabulary.encode("at The neighbour watebra follows a dog. Th")
    monkeypatch.setattr(words, "PIECE", 4)
    cut = replace(corpus, train=Split(ids, cuts=(len("at The neighbour wat"),)))
    assert words.known_words([cut]) == ["a", "dog", "follows", "neighbour", "the"]


@pytest.mark.parametrize(
    ("letters", "run_length", "has_words"),
    [
        ("ACGT", 60, False),
        ("天地玄黃宇宙洪荒", 6, False),
        ("한국어말글", 3, True),
        ("שלום", 5, True),
    ],
)
def test_a_text_without_words_is_refused(letters, run_length, has_words):
    choices = random.Random(0).choices
    text = "\n".join("".join(choices(letters, k=run_length)) for _ in range(500))
    corpus = corpus_of(text, format="text")
    if has_words:
        assert set(words.known_words([corpus])) <= set(text.split())
        return
    with pytest.raises(GptError, match="Chinese or DNA"):
        words.known_words([corpus])
    assert not words.has_many_unknown_words(text[::-1], corpus)
