"""These tests check each modern part against a plain statement of what it should do."""

import random
import re

import torch
from torch.nn import functional as F

import gpt_cli
from gpt_cli.config.schema import ModelConfig
from gpt_cli.inference.inspection import attention_maps
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern.bracket_ngrams import Brackets
from gpt_cli.model.modern.column import COLUMNS, Column
from gpt_cli.model.modern.contexts import MAX_ORDER, Contexts, ngram_orders
from gpt_cli.model.modern.mixer import Mixer
from gpt_cli.model.modern.ngram_table import Followers
from gpt_cli.model.modern.repeats import Repeats, follower_positions, newest_follower_position
from gpt_cli.model.modern.tally import SLOTS, Tally


def test_contexts_are_equal_exactly_where_their_characters_are():
    characters = "aя ."
    text = "".join(random.Random(0).choices(characters, [4, 2, 3, 1], k=400)) + "a" * 30
    ids = torch.tensor([[characters.index(c) for c in text]])
    config = ModelConfig(ngram_order=3, ngram_longer=1, ngram_words=2)
    found = Contexts(config, characters)(ids)[0].T.tolist()
    assert ngram_orders(config)[-3:] == [2, 3, 5]
    patterns = [
        r"(\w+\W*|^\W*)$",
        r"(\b\w+\W+\w+\W*|^\W*\w*\W*)$",
        *(f".{{{order}}}$" for order in ngram_orders(config)),
        ".*$",
    ]
    for hashes, pattern in zip(found, patterns, strict=True):
        ends = range(MAX_ORDER, len(text))
        spelt = [re.search(pattern, text[end + 1 - MAX_ORDER : end + 1])[0] for end in ends]
        pairs = set(zip(spelt, hashes[MAX_ORDER:], strict=True))
        assert len(pairs) == len(set(spelt)) == len(set(hashes[MAX_ORDER:])) >= len(characters)


def test_follower_positions_are_those_that_a_search_finds():
    contexts = torch.randint(6, (2, 30, 3), generator=torch.Generator().manual_seed(0))
    found = follower_positions(contexts.mT).mT
    for b, t, k in torch.ones(2, 30, 3).nonzero().tolist():
        earlier = [s for s in range(t) if contexts[b, s, k] == contexts[b, t, k]]
        assert found[b, t, k] == (earlier[-1] + 1 if earlier else 0)
        assert not t or newest_follower_position(contexts[:, : t + 1].mT)[b, k, 0] == found[b, t, k]


def test_follower_positions_need_no_sort_that_is_stable_strided_or_of_64_bits(monkeypatch):
    hashes = torch.randint(6, (2, 300, 3), generator=torch.Generator().manual_seed(0))
    contexts = (hashes + 2**31 - 7).mT
    expected = follower_positions(contexts)

    def unstable_sort(x, dim):
        assert x.is_contiguous() and x.dtype == torch.int32
        values, places = torch.sort(x.flip(dim), dim=dim, stable=True)
        return torch.return_types.sort([values, x.size(dim) - 1 - places])

    monkeypatch.setattr(torch.Tensor, "sort", unstable_sort)
    assert torch.equal(follower_positions(contexts), expected)
    assert torch.equal(expected[..., -1:], newest_follower_position(contexts))


def test_repeats_give_the_follower_until_a_long_passage_has_been_repeated():
    characters = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))
    ids = torch.arange(200, 240).repeat(2)[None]
    contexts = Contexts(ModelConfig(ngram_order=2, ngram_longer=0, ngram_words=0), characters)(ids)
    repeats = Repeats(vocab_size=300, n_contexts=1, width=1)
    with torch.no_grad():
        repeats.hints.weight[-300:, 0] = 2 * torch.arange(300)
    hint, followers = repeats(ids, contexts[..., -2:])  # These have the orders 2 and MAX_ORDER.
    expected = [0] * 41 + list(range(202, 200 + MAX_ORDER)) + [0] * (41 - MAX_ORDER)
    assert hint[0, :, 0].tolist() == expected
    assert (followers.ids * followers.log_counts).flatten().tolist() == expected


def test_the_mixer_favours_followers_and_ignores_empty_places():
    mixer, logits, x = Mixer(["text"], 1, width=4), torch.zeros(1, 1, 4), torch.ones(1, 1, 4)
    ids, counts = torch.tensor([[[[2, 1, 3]]]]), torch.tensor([[[[7.0, 1.0, 0.0]]]])
    followers = Followers(ids, (counts + 1).log2(), counts / 9)
    unseen, rare, common, empty = mixer(logits, x, {"text": followers})[0, 0].tolist()
    assert common > rare > unseen == empty


def test_an_untrained_induction_head_looks_at_what_followed_the_same_character():
    torch.manual_seed(0)
    model = GPT(ModelConfig(n_layer=1, n_head=2), "abcdefghij")
    (weights,) = attention_maps(model, torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 3]]))
    assert weights[1, -1].argmax() == 4 and weights[1, -1, 4] > 0.9


def test_bracket_ngrams_skip_closed_brackets():
    characters = "^abcdef()「」"
    recent_ids = Brackets(characters).recent_ids

    def recent(text, cache=None):
        return recent_ids(torch.tensor([list(map(characters.index, text))]), cache)[0]

    def spelt(text):
        ids = recent(text)[-1].flip(0) % len(characters)
        return "".join(characters[id_] for id_ in ids).lstrip("^")

    assert spelt("^ab(c(d)e)f") == spelt("^ab(dd)f") == "ab)f"
    assert spelt("^ab「cd」f") == "ab」f"
    assert spelt("^ab(ddf") == "ab(ddf"
    assert torch.equal(recent("^a(cd)f")[-1], recent("^a(c(e)e)f")[-1])
    assert not torch.equal(recent("^a(cd)f")[-1], recent("^a(dd)f")[-1])
    text, cache, stepwise = "^a)b(c(d)e)f((a", Cache(20), []
    for character in text:
        stepwise.append(recent(character, cache))
        cache.length += 1
    assert torch.equal(torch.cat(stepwise), recent(text))


def test_what_is_still_open_is_the_depth_and_the_unpaired_digits():
    characters = "c12()"
    still_open = Brackets(characters).still_open

    def after(text):
        return int(still_open(torch.tensor([list(map(characters.index, text))]))[0, -1])

    assert after("c1cc(c2cc2)c1") == after("c") == 0
    assert after("c1c(c)c2c2(c") == after("(1")
    assert len({after(text) for text in ["c", "1", "2", "12", "(", "((", "(1", ")"]}) == 8


def test_the_tally_counts_each_character_with_or_without_a_cache():
    tally, ids = Tally(2 * SLOTS), torch.tensor([[3, 5, 3, 3 + SLOTS]])
    tally.out.weight.data = torch.eye(2 * SLOTS)
    assert tally(ids)[0, :, [3, SLOTS + 3]].tolist() == [[1, 0.25], [1, 0.25], [0, 0.5], [1, 0.75]]
    cache = Cache(4)
    tally(ids[:, :3], cache)
    cache.length = 3
    assert torch.equal(tally(ids[:, 3:], cache), tally(ids)[:, 3:])


def test_a_trained_model_finds_a_new_word_cheaper_the_second_time(recurring_names_run):
    model, word = gpt_cli.load(recurring_names_run), "kirodemasi"
    ids = torch.tensor(model.encode(f"\n\n{word} met ba, said {word}"))
    losses = F.cross_entropy(model.module(ids[None, :-1])[0], ids[1:], reduction="none")
    assert losses[-7:].mean() < 0.5 * losses[4:11].mean()


def test_the_column_counts_from_each_line_break_and_is_the_last_before_the_first():
    column = Column("ab\n", width=1)
    column.embedding.weight.data = torch.arange(COLUMNS).float()[:, None]
    text = "ab\nab\n\n" + "a" * 200
    found = column(torch.tensor([["ab\n".index(character) for character in text]]))
    last = COLUMNS - 1
    assert found.flatten().tolist() == [last, last, 0, 1, 2, 0, *range(last), *[last] * 74]


def test_a_word_has_one_hash_wherever_it_stands_and_whatever_came_before():
    characters = "abcdA "
    contexts = Contexts(ModelConfig(), characters)

    def last_words(text):
        ids = torch.tensor([[characters.index(character) for character in text]])
        return contexts.last_words(ids)[0, -1].tolist()

    current, previous = last_words("dd abc ba")
    assert last_words("c cc Abc ba") == [current, previous]
    assert last_words("abc dddd")[1] == previous != last_words("dd abd ba")[1]
    assert last_words("dd c ba")[0] == current != last_words("dd abc bab")[0]


def test_a_category_has_short_contexts_of_its_own_and_shares_the_others():
    contexts = Contexts(ModelConfig(category=True), "abcXY")
    text = [0, 1, 2] * 12
    one, other = contexts(torch.tensor([[3, *text], [4, *text]]))[:, -1]
    assert (one != other).tolist() == [True] * 3 + [False] * (contexts.count - 2)
