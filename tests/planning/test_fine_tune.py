"""Fine-tuning must learn the new text, whatever it is, and keep the old one if that is named."""

import shutil
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.data.batches import Windows
from gpt_cli.data.folds import LONGEST_SEGMENT
from tests.plain_counts import (
    CONTEXTS,
    ROOMY,
    assert_holds_counts_of,
    followers_in,
    saved,
    spell,
    words,
)
from tests.samples import assert_same_weights, invented_names, metrics, prose

STEPS = {"train__steps": 30, "train__batch_size": 16, "model__ngram_entries": 2**15}
ONE_STEP = ROOMY | CONTEXTS | {"train__steps": 1}


@pytest.fixture
def base(train):
    return train(saved(words("abc", 400), "old.txt"), train__out_dir="base", **ONE_STEP)


def training_text(run):
    model = gpt_cli.load(run)
    return spell(Windows.covering(model.corpus.train, LONGEST_SEGMENT), model.vocabulary)


def test_the_text_of_the_base_is_counted_in_a_table_of_its_own(base, train, capsys):
    tuned = gpt_cli.load(train(saved(words("abd")), train__init_from=base, **ONE_STEP))
    assert_holds_counts_of(training_text(base), tuned.module, tuned.vocabulary, "base_text")
    assert followers_in(tuned, "text").keys() == set("abd ")
    assert "cannot be read" not in capsys.readouterr().err


@pytest.mark.parametrize(("new_characters", "id_bits"), [("", 2), ("defghijklmnopqrstuvwxyz", 5)])
def test_without_its_text_the_stored_counts_of_the_base_are_used(
    base, train, capsys, new_characters, id_bits
):
    Path("old.txt").unlink()
    text = saved(new_characters + words("abc", seed=1))
    tuned = gpt_cli.load(train(text, train__init_from=base, **ONE_STEP)).module.lookups
    assert "its stored counts are used" in capsys.readouterr().err
    assert tuned.table("base_text").id_bits == id_bits

    ids = torch.randint(4, (1, 300), generator=torch.Generator().manual_seed(0))
    old = gpt_cli.load(base).module.lookups
    expected = old.table("text").look_up(old.contexts(ids)[..., :-1])
    assert expected[1].count_nonzero() > 1000
    torch.testing.assert_close(
        tuned.table("base_text").look_up(tuned.contexts(ids)[..., :-1]), expected
    )


def test_a_chain_of_two_keeps_both_earlier_texts(base, train, capsys):
    second = train(saved(words("abd", 200), "second.txt"), train__init_from=base, **ONE_STEP)
    texts = training_text(base) + training_text(second)
    shutil.rmtree(base)  # The second run knows where the first text is.
    third = gpt_cli.load(train(saved(words("abe")), train__init_from=second, **ONE_STEP))
    assert_holds_counts_of(texts, third.module, third.vocabulary, "base_text")

    Path("old.txt").unlink()
    third = gpt_cli.load(train("new.txt", train__init_from=second, **ONE_STEP))
    assert "Only its larger table is kept" in capsys.readouterr().err
    assert followers_in(third, "base_text").keys() == set("abc ")


def test_new_characters_are_sampled_about_as_often_as_they_occur(run, train):
    text = prose(300, seed=1).replace("the", "þe").replace("o", "ø")
    tuned = gpt_cli.load(train(saved(text), train__init_from=run, **STEPS))
    sampled = "".join(tuned.generate(num_samples=20, seed=0))
    for new in "þø":
        assert 0.5 < (sampled.count(new) / len(sampled)) / (text.count(new) / len(text)) < 2


def test_another_script_is_no_worse_than_from_scratch_and_repeats(run, train):
    syllables = sorted({name[:2] for name in invented_names()})
    text = "".join(invented_names(60) * 3 + invented_names(3000, seed=1))
    for number, syllable in enumerate(syllables):
        text = text.replace(syllable, chr(0x4E00 + number) + chr(0x5E00 + 7 * number % 300))
    tuned, scratch = train(saved(text), train__init_from=run, **STEPS), train("new.txt", **STEPS)
    assert metrics(tuned)[-1]["val_loss"] < metrics(scratch)[-1]["val_loss"] + 0.02
    assert list(gpt_cli.load(tuned).module.lookups.tables) == ["text"]
    orders = [gpt_cli.load(each).config.model.ngram_order for each in (tuned, scratch, run)]
    assert orders[0] == orders[1] != orders[2]
    assert_same_weights(tuned, gpt_cli.train(tuned / "config.yaml", {"train.out_dir": "again"}))


def test_the_old_text_is_kept_better_if_it_is_named(run, train, text_file):
    new, old = saved(" ".join(invented_names(1000))), prose(100, seed=9)
    named, unnamed = (
        gpt_cli.load(train(sources, train__init_from=run, **STEPS)).evaluate(old).loss
        for sources in ([text_file, new], [new])
    )
    assert named < gpt_cli.load(run).evaluate(old).loss + 0.05
    assert named < unnamed
