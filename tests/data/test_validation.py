"""Validation text must be new to the model, and a checkpoint must remember which text that was."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.copies import copied_from_bases
from gpt_cli.data.ranges import Ranges
from gpt_cli.data.split import Split
from gpt_cli.data.stored_split import StoredSplit
from gpt_cli.data.vocabulary import encode_new_text
from tests.data.test_split import book, split
from tests.samples import corpus_from, invented_names, prose, read


def parts(corpus, side):
    """Returns the segments or the items of one side."""
    ours = getattr(corpus, side)
    if ours.end_id is not None:
        return [item for items in ours.items(corpus.vocabulary) for item in items]
    return [corpus.vocabulary.decode(ids) for ids in np.split(ours.ids, ours.cuts)]


def leak(corpus, *bases):
    """Returns the share of all 50-character pieces of validation text that are trained on."""
    text = "\0".join(part for each in (corpus, *bases) for part in parts(each, "train"))
    trained = {text[at : at + 50] for at in range(len(text))}
    held_out = [part[at : at + 50] for part in parts(corpus, "val") for at in range(len(part) - 49)]
    return sum(piece in trained for piece in held_out) / len(held_out)


def share_held_out(corpus):
    return len(corpus.val) / (len(corpus.val) + len(corpus.train))


def edited(text, one_in, seed=0):
    characters = list(text)
    for at in random.Random(seed).sample(range(len(text)), len(text) // one_in):
        characters[at] = "x"
    return "".join(characters)


def write(**files):
    Path("texts").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("texts", name).write_text(text)


@pytest.mark.parametrize("by", [None, "file"])
def test_two_drafts_of_a_book_are_held_out_together(by):
    write(first=book(100_000), second=edited(book(100_000), one_in=2000))
    corpus = corpus_from(path="texts", by=by)
    assert leak(corpus) < 0.002 and 0.06 < share_held_out(corpus) < 0.13
    assert corpus.train.repeated == pytest.approx(len(corpus.train) / 2, rel=0.05)


@pytest.mark.parametrize("text_format", ["text", "paragraphs"])
@pytest.mark.parametrize("one_in", [10**6, 300])
def test_poems_that_recur_in_another_order_are_held_out_together(text_format, one_in):
    poems = [edited(book(600, n % 80), one_in, seed=n) for n in range(240)]
    random.Random(0).shuffle(poems)
    corpus = split("\n\n".join(poems), format=text_format)
    assert leak(corpus) < 0.01 and 0.06 < share_held_out(corpus) < 0.13
    missed = 0.3 if one_in == 300 else 0.06  # edits cut some copies into pieces too short to count
    assert corpus.train.repeated == pytest.approx(len(corpus.train) * 2 / 3, rel=missed)


def test_a_book_and_its_excerpt_are_both_validated_on_new_text():
    write(book=book(120_000), excerpt=book(120_000)[40_000:70_000])
    corpus = corpus_from(path="texts", by="file")
    assert leak(corpus) < 0.002 and len(set(corpus.val.category_ids)) == 2


@pytest.mark.parametrize(("count", "other"), [(3000, str.title), (3000, str.upper), (300, str)])
def test_no_held_out_name_has_a_twin_in_training(count, other):
    names = sorted(set(invented_names(count)))
    corpus = split("\n".join([*names, *map(other, names)]), format="lines")
    train, val = ({name.lower() for name in parts(corpus, side)} for side in ("train", "val"))
    assert not train & val and len(val) == pytest.approx(len(names) / 10, rel=0.15)


def test_ordinary_repetition_and_similar_molecules_keep_the_split_of_format_2():
    check = "\n    if value is None:\n        raise ValueError('The value is missing.')\n"
    code = "".join(book(300, seed) + check for seed in range(200))
    molecules = [f"C1{''.join(random.Random(n).choices('cCnN', k=6))}1" for n in range(2000)]
    for text, text_format in ((code, "text"), ("\n".join(molecules), "lines")):
        now, before = (split(text, format=text_format, rules=r) for r in ("current", "format-2"))
        assert now.hashes == before.hashes and now.train.repeated == 0


@pytest.mark.parametrize("data", [{"split": "tail"}, {"val_path": "texts/b"}])
def test_a_chosen_validation_text_is_kept_and_its_overlap_is_said(data):
    given = book(45_000)[7000:9000] + book(3000, seed=1)
    write(a=book(44_999), b=given)
    corpus, remarks = read("texts", **data)
    assert parts(corpus, "val") == [given]
    share = float(remarks.split("% of the validation text is a copy")[0].split()[-1])
    assert share == pytest.approx(40, abs=1)
    write(b=book(5000, seed=1))
    assert "flatter" not in read("texts", **data)[1]


def test_text_from_templates_does_not_count_as_repeated():
    assert split(prose(6000)).train.repeated == 0


def test_the_overlap_of_a_given_list_is_said():
    write(a="anna\nbela\ncleo", b="Anna\ndora\nemma\nfaye")
    assert "25.0% of the validation" in read("texts", format="lines", val_path="texts/b")[1]


def test_a_text_with_nothing_new_is_told_so():
    write(a="the same line\n" * 500)
    corpus, remarks = read("texts")
    assert 0.07 < share_held_out(corpus) < 0.13 and "may flatter" in remarks


@pytest.mark.parametrize("text_format", ["text", "lines"])
def test_fine_tuning_is_validated_on_text_that_the_base_has_not_seen(train, text_format, capsys):
    lines = [book(70, seed).strip() + "\n" for seed in range(400)]
    write(old="".join(lines[:300]))
    base = train("texts", data__format=text_format, train__steps=1)
    write(new="".join(lines[300:]))
    tuned = train("texts", train__init_from=base, train__steps=1, data__val_fraction=0.15)
    corpus, base_corpus = gpt_cli.load(tuned).corpora
    assert leak(corpus, base_corpus) < 0.002 and share_held_out(corpus) > 0.1
    assert "flatter" not in capsys.readouterr().err


def test_a_stored_split_needs_no_splitting_code_and_no_base_text(train, monkeypatch, capsys):
    write(old=book(20_000), both=book(28_000))
    base = train("texts/old", train__steps=1)
    tuned = train("texts/both", train__init_from=base, train__steps=1)
    hashes = gpt_cli.load(tuned).header.hashes
    Path("texts/old").unlink()
    unchecked = train("texts/both", train__init_from=base, train__steps=1)
    assert "may flatter this model, because the base" in capsys.readouterr().err
    assert gpt_cli.load(unchecked).header.hashes != hashes

    monkeypatch.delattr("gpt_cli.data.validation.choose_split")
    alone = shutil.copy(tuned / "best.safetensors", ".")
    assert gpt_cli.load(alone, data="texts/both").corpus.hashes == hashes
    resumed = gpt_cli.train(tuned, {"train.steps": 2}, resume=True)
    repeated = gpt_cli.train(tuned / "config.yaml", {"train.out_dir": "again"})
    assert gpt_cli.load(resumed).corpus.hashes == gpt_cli.load(repeated).corpus.hashes == hashes


@pytest.mark.parametrize("text_format", ["text", "lines"])
def test_a_stored_split_does_not_hide_a_change(train, text_format):
    text = "\n".join(invented_names())
    write(names=text)
    run = train("texts", data__format=text_format, train__steps=1)
    with pytest.raises(GptError, match="Cannot resume with other data"):
        gpt_cli.train(run, {"train.steps": 2, "data.val_fraction": 0.3}, resume=True)
    for changed in (text[:100], text + "\nmore"):
        write(names=changed)
        with pytest.raises(GptError, match=r"(?s)Cannot resume with other data.*Changed"):
            gpt_cli.train(run, {"train.steps": 2}, resume=True)


def test_the_split_of_a_million_items_is_stored_in_less_than_a_bit_for_each():
    held_out = np.random.default_rng(0).random(10**6) < 0.1
    stored = StoredSplit.of(held_out)
    assert len(stored.model_dump_json()) < 10**6 / 8
    assert np.array_equal(stored.mask(10**6), held_out)


def test_the_parts_that_a_base_trained_on_are_found():
    old, new = book(3000), book(1000, seed=1)
    vocabulary, _ = encode_new_text([old, new, "\nAB"], "")
    text, base = (Split(vocabulary.encode(each)) for each in (new + old[500:1500] + new, old))
    [found] = copied_from_bases(text, [base], vocabulary)
    assert found == pytest.approx((1000, 2000), abs=4)
    items, base = (Split(vocabulary.encode(each), 0) for each in ("\nab\nbab\nAB\n", "\nab\n"))
    assert list(copied_from_bases(items, [base], vocabulary)) == [(1, 4), (8, 11)]


@pytest.mark.parametrize("seed", range(10))
def test_ranges_combine_as_sets_do(seed):
    def positions(ranges):
        return {at for start, end in ranges for at in range(start, end)}

    starts, lengths = np.random.default_rng(seed).integers(0, [[[50]], [[8]]], (2, 2, 6))
    a, b = (Ranges.merged(*pair, 50) for pair in zip(starts, starts + lengths, strict=True))
    assert positions(a) == positions(zip(starts[0], starts[0] + lengths[0], strict=True)) & {
        *range(50)
    }
    assert positions(a | b) == positions(a) | positions(b)
    assert positions(a & ~b) == positions(a) - positions(b)
    assert a.count_between(np.array([7]), np.array([31])) == len(positions(a) & {*range(7, 31)})
