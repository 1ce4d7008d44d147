"""An item that quotes a long passage is a copy, even if the rest of it is new."""

import random
import string
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import END_TOKENS
from gpt_cli.data.split import Split
from gpt_cli.data.tokenizer import Tokenizer
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.inference import copy_search, novelty
from gpt_cli.inference.novelty import CopyCheck, measure_novelty
from gpt_cli.inference.sampling.sampler import Generated, Sampler
from gpt_cli.web import page_data
from gpt_cli.web.model_store import ModelStore

SIGNATURE = "Kind regards from Ada Quill at 12 Harbour Road in Wexcombe."
VOCABULARY = Vocabulary(string.printable + END_TOKENS["records"])


def letters(count, length=70, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(string.ascii_lowercase, k=length)) for _ in range(count)]


def corpus_of(items, text_format="lines"):
    """Returns a corpus that trains on all of the items."""
    tokenizer = Tokenizer(VOCABULARY, text_format, {})
    end = tokenizer.end_token
    ids = VOCABULARY.encode(end + end.join(items) + end)
    end_id = VOCABULARY.characters.index(end) if end else None
    return Corpus(tokenizer, Split(ids, end_id), Split(ids[:0], end_id), {}, None, ids[:0])


@pytest.mark.parametrize("text_format", ["lines", "paragraphs", "records"])
def test_a_signature_is_a_copy_though_every_real_item_has_it(text_format):
    corpora = [corpus_of([text + SIGNATURE for text in letters(80)], text_format)]
    samples = ["NEW" + SIGNATURE, "NEW" + SIGNATURE[:30], "NEW" + SIGNATURE[:29], "NEW" * 30]
    assert CopyCheck(corpora).are_copied(samples) == [True, True, False, False]
    found = measure_novelty(samples, corpora)
    assert found.samples == novelty.Copying(0.5, 59) and found.long_copy == 30
    assert found.validation.copied_share == 1


@pytest.mark.parametrize("own_format", ["text", "lines", "records"])
@pytest.mark.parametrize("base_format", ["text", "lines", "records"])
def test_a_passage_of_the_base_models_text_is_a_copy(own_format, base_format):
    old = letters(50, seed=1)
    corpora = [corpus_of(letters(50), own_format), corpus_of(old, base_format)]
    samples = ["NEW" + old[7][5:40] + "NEW", "NEW" * 20]
    assert CopyCheck(corpora).are_copied(samples) == [True, False]
    found = measure_novelty(samples, corpora).samples
    assert found.longest_copy == 35
    assert found.copied_share == (35 / 101 if own_format == "text" else 0.5)


@pytest.mark.parametrize("piece", [97, copy_search.PIECE])
def test_a_header_that_real_items_share_is_no_copy(piece, monkeypatch):
    monkeypatch.setattr(copy_search, "PIECE", piece)
    header = "Metre 6/8, unit 1/8, key D major: "
    tunes = [header + notes for notes in letters(100)]
    samples = [header + "NEW" * 20, header + "NEW" + tunes[3][-45:], tunes[3]]
    assert CopyCheck([corpus_of(tunes)]).are_copied(samples) == [False, True, True]
    found = measure_novelty(samples, [corpus_of(tunes)])
    assert (found.long_copy, found.samples.copied_share) == (40, 2 / 3)
    assert found.validation.copied_share == 0


def test_items_that_recur_or_repeat_themselves_do_not_raise_the_length():
    items = letters(45, length=35) * 2 + [text + "-" + text for text in letters(45, 35, seed=1)]
    assert CopyCheck([corpus_of(items)]).long_copy == 30


def test_the_prompt_may_be_a_quotation_but_not_complete_a_known_item():
    items = letters(20)
    check = CopyCheck([corpus_of(items)])
    assert check.are_copied(["NEW", items[0][60:]], prompt=items[0][:60]) == [False, True]


def test_short_items_cost_no_search_for_passages(monkeypatch):
    monkeypatch.setattr(novelty, "CopySearch", lambda *_, **__: pytest.fail("It searched."))
    items = letters(20, length=29)
    assert CopyCheck([corpus_of(items)]).are_copied([items[0], "NEW"]) == [True, False]


def test_a_sample_that_quotes_a_signature_is_a_copy_in_every_interface(train, monkeypatch):
    rows = [f"{text} {SIGNATURE}\n" for text in letters(80, length=150)]
    Path("messages.csv").write_text("message\n" + "".join(rows))
    run = train("messages.csv", data__column="message", train__steps=1)
    written = [f"a new one {SIGNATURE}", "another new one, which has no signature at all"]

    def generate(sampler, batch_size, is_late):
        return [Generated(text, True, None) for text in written] * batch_size

    monkeypatch.setattr(Sampler, "generate", generate)
    model = gpt_cli.load(run)
    assert model.generate(new_only=True) == written[1:]
    assert model.novelty().samples == novelty.Copying(0.5, 61)
    asked = page_data.ItemsRequest(model=run.name, items=written)
    assert page_data.seen(ModelStore([run], "cpu"), asked, lambda: None) == {"seen": [True, False]}
