"""The modern parts, each against a plain statement of what it should do."""

import random
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import gpt_cli
from gpt_cli.config.schema import ModelConfig
from gpt_cli.inference.attention_maps import attention_maps
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.contexts import REACH, Contexts
from gpt_cli.model.modern.outline import Outline
from gpt_cli.model.modern.repeats import Repeats, newest_sequel, sequels
from gpt_cli.model.modern.tally import SLOTS, Tally
from gpt_cli.runs.packed_table import Packed, unpacked
from gpt_cli.training.step import Trainer
from tests.samples import assert_same_weights, invented_names, random_model


def test_contexts_are_equal_exactly_where_their_characters_are():
    characters = "aя ."
    text = "".join(random.Random(0).choices(characters, [4, 2, 3, 1], k=400)) + "a" * 30
    ids = torch.tensor([[characters.index(c) for c in text]])
    found = Contexts(ModelConfig(ngram_order=3, ngram_longer=1), characters)(ids)[0].T.tolist()
    patterns = [
        ".{2}$",
        ".{3}$",
        ".{5}$",
        r"(\w+\W*|^\W*)$",
        r"(\b\w+\W+\w+\W*|^\W*\w*\W*)$",
        ".*$",
    ]
    for hashes, pattern in zip(found, patterns, strict=True):
        ends = range(REACH, len(text))
        spelt = [re.search(pattern, text[end + 1 - REACH : end + 1])[0] for end in ends]
        pairs = set(zip(spelt, hashes[REACH:], strict=True))
        assert len(pairs) == len(set(spelt)) == len(set(hashes[REACH:])) > 10


def test_sequels_are_those_that_a_search_finds():
    contexts = torch.randint(6, (2, 30, 3), generator=torch.Generator().manual_seed(0))
    found = sequels(contexts.mT).mT
    for b, t, k in torch.ones(2, 30, 3).nonzero().tolist():
        earlier = [s for s in range(t) if contexts[b, s, k] == contexts[b, t, k]]
        assert found[b, t, k] == (earlier[-1] + 1 if earlier else 0)
        assert not t or newest_sequel(contexts[:, : t + 1].mT)[b, k, 0] == found[b, t, k]


def test_sequels_need_no_sort_that_is_stable_strided_or_of_64_bits(monkeypatch):
    hashes = torch.randint(6, (2, 300, 3), generator=torch.Generator().manual_seed(0))
    contexts = (hashes + 2**31 - 7).mT
    expected = sequels(contexts)

    def unstable_sort(x, dim):
        assert x.is_contiguous() and x.dtype == torch.int32
        values, places = torch.sort(x.flip(dim), dim=dim, stable=True)
        return torch.return_types.sort([values, x.size(dim) - 1 - places])

    monkeypatch.setattr(torch.Tensor, "sort", unstable_sort)
    assert torch.equal(sequels(contexts), expected)
    assert torch.equal(expected[..., -1:], newest_sequel(contexts))


def test_repeats_hint_at_the_sequel_until_a_long_stretch_has_been_repeated():
    characters = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))
    ids = torch.arange(200, 240).repeat(2)[None]
    contexts = Contexts(ModelConfig(ngram_order=2, ngram_longer=0, ngram_words=0), characters)(ids)
    repeats = Repeats(1, 300, width=1)
    with torch.no_grad():
        repeats.hints.weight[-300:, 0] = 2 * torch.arange(300)
    hinted = repeats(ids, contexts)[0, :, 0].tolist()
    assert hinted == [0] * 41 + list(range(202, 200 + REACH)) + [0] * (41 - REACH)


def test_an_untrained_recall_head_looks_at_what_followed_the_same_character():
    torch.manual_seed(0)
    model = GPT(ModelConfig(n_layer=1, n_head=2), "abcdefghij")
    (weights,) = attention_maps(model, torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 3]]))
    assert weights[1, -1].argmax() == 4 and weights[1, -1, 4] > 0.9


def test_the_outline_skips_closed_brackets():
    characters = "^abcdef()「」"
    outline = Outline(characters)

    def hashes(text, cache=None):
        return outline(torch.tensor([list(map(characters.index, text))]), cache)[0]

    assert torch.equal(hashes("^ab(c(d)e)f")[-1], hashes("^ab(dd)f")[-1])
    assert torch.equal(hashes("^ab「cd」f")[-1], hashes("^ab「e」f")[-1])
    for other in ("^bb(dd)f", "^ab(ddf", "^ab(d)e"):
        assert hashes("^ab(dd)f")[-1, -1] != hashes(other)[-1, -1]
    text, cache, stepwise = "^a)b(c(d)e)f((a", Cache(20), []
    for character in text:
        stepwise.append(hashes(character, cache))
        cache.length += 1
    assert torch.equal(torch.cat(stepwise), hashes(text))


def test_the_recipe_takes_the_outline_only_for_items_with_brackets(train, names_run):
    Path("calls.txt").write_text("\n".join(f"f({n}, g({n % 7}))" for n in range(300)))
    assert gpt_cli.load(train("calls.txt", data__format="lines")).config.model.ngram_outline
    assert not gpt_cli.load(names_run).config.model.ngram_outline


def test_the_tally_counts():
    tally, ids = Tally(2 * SLOTS), torch.tensor([[3, 5, 3, 3 + SLOTS]])
    tally.out.weight.data = torch.eye(2 * SLOTS)
    assert tally(ids)[0, :, [3, SLOTS + 3]].tolist() == [[1, 0.25], [1, 0.25], [0, 0.5], [1, 0.75]]
    cache = Cache(4)
    tally(ids[:, :3], cache)
    cache.length = 3
    assert torch.equal(tally(ids[:, 3:], cache), tally(ids)[:, 3:])


def test_table_dropout_drops_whole_lookups_in_training():
    table = random_model(ngram_dropout=0.25).embedding.lookups.ngrams
    contexts = torch.randint(10**6, (400, 12, 1))
    assert table(contexts).ne(0).all()
    assert table.train()(contexts).eq(0).all(-1).float().mean() == pytest.approx(0.25, abs=0.03)


def test_a_packed_table_is_within_half_a_level_and_leaves_the_model_alone():
    model = random_model(ngram_rows=2**14)
    table = model.embedding.lookups.ngrams.table.weight
    table.data[:9] = 0
    before, packed = table.clone(), Packed.of(model)
    rounded = unpacked(packed.weights)["embedding.lookups.ngrams.table.weight"]
    assert ((rounded - table).abs() <= table.abs().amax(1, keepdim=True) / 13.8).all()
    assert torch.equal(packed.model.embedding.lookups.ngrams.table.weight, rounded)
    assert torch.equal(model.embedding.lookups.ngrams.table.weight, before)


@pytest.fixture(scope="module")
def reader(train, tmp_path_factory):
    """Trained on sentences whose made-up subject comes twice."""
    rng, names = random.Random(0), invented_names(20_000)
    text = "".join(f"{n} met {rng.choice(names)}, said {n}.\n\n" for n in names)
    (path := tmp_path_factory.mktemp("text") / "t.txt").write_text(text)
    shape = {"model__block_size": 64, "model__n_embd": 32, "model__ngram_rows": 2**14}
    return train(path, train__steps=150, train__batch_size=16, **shape)


def test_a_trained_model_finds_a_new_word_cheaper_the_second_time(reader):
    model, word = gpt_cli.load(reader), "kirodemasi"
    ids = torch.tensor(model.encode(f"\n\n{word} met ba, said {word}"))
    losses = F.cross_entropy(model.module(ids[None, :-1])[0], ids[1:], reduction="none")
    assert losses[-7:].mean() < 0.5 * losses[4:11].mean()


def test_the_best_checkpoint_is_small_and_has_the_loss_that_was_reported(reader):
    model = gpt_cli.load(reader)
    assert (reader / "best.safetensors").stat().st_size < 4 * model.header.size.parameters / 3
    assert model.evaluate().loss == pytest.approx(model.progress.val_loss, abs=2e-6)


def test_an_unprompted_sample_starts_where_the_text_does(reader, train):
    model = gpt_cli.load(reader)
    prompted = model.generate("\n\n", length=30, seed=0, temperature=0.8)
    assert ["\n\n" + text for text in model.generate(length=30, seed=0)] == prompted
    Path("dna.txt").write_text("".join(random.Random(0).choices("aacgt", k=900)) + "\n")
    assert gpt_cli.load(train("dna.txt")).header.opening == "a"


def test_the_last_pass_starts_from_an_empty_table_and_meets_each_window_once(train, monkeypatch):
    seen, step = [], Trainer.step

    def watched(self, batch, *others):
        table = self.model.embedding.lookups.ngrams.table.weight
        seen.append((batch.starts.tolist(), bool(table.any())))
        return step(self, batch, *others)

    monkeypatch.setattr(Trainer, "step", watched)
    run = train(train__steps=47, train__batch_size=64, data__split="tail", optim__cooldown=0.6)
    windows = len(gpt_cli.load(run).corpus.train) // 16 - 1
    last_pass = seen[-(windows // 64) :]
    assert [filled for _, filled in seen[2:]].count(False) == 1 and not last_pass[0][1]
    starts = sorted(start for batch, _ in last_pass for start in batch)
    assert len(starts) > 0.95 * windows and min(np.diff(starts)) == 16


def test_a_run_resumes_exactly_in_the_middle_of_a_refill(train, monkeypatch):
    Path("t.txt").write_text(" ".join(random.Random(0).choices(invented_names(1500), k=3000)))
    settings = {"train__steps": 120, "train__batch_size": 32, "model__ngram_rows": 2**15}
    refilled, step = train("t.txt", **settings), Trainer.step

    def interrupted(self, batch, number, *rates):
        if number == 95:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, number, *rates)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(gpt_cli.Interrupted):
        train("t.txt", train__out_dir="run", **settings)
    assert gpt_cli.load("run/last.safetensors").progress.refill == 0
    assert_same_weights(refilled, gpt_cli.train("run/config.yaml", resume=True))
