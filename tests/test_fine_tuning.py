"""Fine-tuning must learn the new text, whatever it is, and keep the old one if that is named."""

from pathlib import Path

import pytest

import gpt_cli
from tests.samples import assert_same_weights, invented_names, metrics, prose

STEPS = {"train__steps": 150, "train__batch_size": 16}


def saved(text):
    Path("new.txt").write_text(text, "utf-8")
    return "new.txt"


def test_a_familiar_text_is_learnt_gently(run, train):
    tuned = gpt_cli.load(train(saved(prose(20, seed=5)), train__init_from=run, **STEPS))
    assert tuned.config.train.gentle and tuned.config.optim.ngram_decay == 0


def test_new_characters_are_sampled_at_their_rate(run, train):
    text = prose(300, seed=1).replace("the", "þe").replace("o", "ø")
    tuned = gpt_cli.load(train(saved(text), train__init_from=run, **STEPS))
    drawn = "".join(tuned.generate(num_samples=20, seed=0))
    for new in "þø":
        assert 0.5 < (drawn.count(new) / len(drawn)) / (text.count(new) / len(text)) < 2


def test_another_script_is_no_worse_than_from_scratch_and_repeats(run, train):
    syllables = sorted({name[:2] for name in invented_names()})
    text = "".join(invented_names(60) * 3 + invented_names(3000, seed=1))
    for number, syllable in enumerate(syllables):
        text = text.replace(syllable, chr(0x4E00 + number) + chr(0x5E00 + 7 * number % 300))
    tuned, scratch = train(saved(text), train__init_from=run, **STEPS), train("new.txt", **STEPS)
    assert metrics(tuned)[-1]["val_loss"] < metrics(scratch)[-1]["val_loss"] + 0.02
    orders = [gpt_cli.load(each).config.model.ngram_order for each in (tuned, scratch, run)]
    assert orders[0] == orders[1] != orders[2]
    assert_same_weights(tuned, gpt_cli.train(tuned / "config.yaml", {"train.out_dir": "again"}))


@pytest.mark.parametrize(("with_old", "forgets"), [(True, False), (False, True)])
def test_the_old_text_is_kept_if_it_is_named(run, train, text_file, with_old, forgets):
    sources = [text_file] * with_old + [saved(" ".join(invented_names(1000)))]
    longer = STEPS | {"train__steps": 400}
    tuned, base = gpt_cli.load(train(sources, train__init_from=run, **longer)), gpt_cli.load(run)
    old = prose(100, seed=9)
    assert (tuned.evaluate(old).loss > base.evaluate(old).loss + 0.05) == forgets
