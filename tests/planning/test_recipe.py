"""The recipe gives any text and budget a valid config, with enough regularisation."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import gpt_cli
from gpt_cli.clock import Clock
from gpt_cli.config.choices import Choices
from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.model.gpt import GPT
from gpt_cli.planning import recipe
from gpt_cli.planning.dry_run import dry_run
from gpt_cli.planning.request import read_request
from gpt_cli.runs.weights import size_of
from tests.samples import TINY, invented_names, metrics

TIMED = {"data.path": "x", "train.time": 60}


def choose(settled, text, work):
    return recipe.choose(Choices(settled), text, work)


def test_the_recipe_is_valid_everywhere_and_grows_with_text_and_time():
    sizes = [20, 10**3, 10**4, 10**5, 10**6, 10**7, 10**9]
    for vocab_size, items in itertools.product((2, 65, 5000), ((), (7.0, 16), (300.0, 2000))):
        grid = [
            [
                choose(
                    TIMED, recipe.TextStatistics(size, size // 9, vocab_size, 4.5, *items), work
                ).model
                for work in (1e9, 1e12, 1e13, 1e15, 1e18)
            ]
            for size in sizes
        ]
        for line in [*grid, *zip(*grid, strict=True)]:
            widths = [model.n_layer * model.n_embd for model in line]
            assert widths == sorted(widths)
        assert grid[-1][-1].n_embd > grid[0][0].n_embd


@pytest.mark.parametrize(
    ("characters", "seconds", "embeds"),
    [(10**7, 600, True), (10**7, 60, False), (10**6, 600, False)],
)
def test_only_a_long_run_on_a_large_text_embeds_words(characters, seconds, embeds):
    text = recipe.TextStatistics(characters, 10**5, 65, 4.5)
    assert (choose(TIMED | {"train.time": seconds}, text, 1e13).model.word_rows > 0) == embeds


def test_a_model_without_an_ngram_table_may_read_its_text_more_often():
    text, same = recipe.TextStatistics(10**5, 10**4, 65, 4.5), {"train.batch_size": 8}
    modern, classic = (
        choose(TIMED | same | {"model.preset": preset}, text, 1e15).train.steps
        for preset in ("modern", "classic")
    )
    assert classic > 3 * modern


@pytest.mark.parametrize("mean", [40, 250, 290, 2000])
def test_the_recipe_counts_the_windows_of_long_items_as_they_are_cut(mean):
    lengths = np.random.default_rng(0).gamma(4, mean / 4, 2000).astype(int) + 1
    windows = Windows(Split(np.empty(0, int)), np.zeros_like(lengths), lengths).cut(256)
    text = recipe.TextStatistics(10**5, 10**4, 65, 4.5, lengths.mean(), lengths.max())
    assert text.mean_window(256) == pytest.approx(windows.lengths.mean(), rel=0.05)


@pytest.mark.parametrize(
    "keys",
    [{"model.n_embd": 50}, {"model.n_head": 7}, {"model.dropout": 0.123, "train.batch_size": 3}],
)
def test_keys_that_the_user_sets_win(keys):
    chosen = choose(TIMED | keys, recipe.TextStatistics(10**6, 10**5, 65, 4.5), 1e13).settings()
    assert chosen | keys == chosen


def test_the_recipes_regularisation_keeps_a_small_text_from_being_memorised(train):
    Path("t.txt").write_text(" ".join(invented_names(150)))
    long = {"train__steps": 70, "train__batch_size": 16, "model__n_embd": 32}
    none = {"optim__weight_decay": 0, "model__dropout": 0}
    chosen, without = (metrics(train("t.txt", **long, **o))[-1]["val_loss"] for o in ({}, none))
    assert chosen < without - 0.2


@pytest.mark.parametrize("epochs", [2, 4, 8])
def test_by_the_next_epoch_the_weights_have_shrunk(epochs):
    sizes = {"train.batch_size": 10, "model.block_size": 100, "train.steps": 1000 * epochs}
    optim = choose(
        {"data.path": "x"} | sizes, recipe.TextStatistics(10**6, 10**5, 65, 4.5), None
    ).optim
    assert 0.3 < (1 - optim.lr * optim.weight_decay) ** 1000 < 0.9


def test_no_budget_buys_epochs_without_end():
    config = choose(TIMED, recipe.TextStatistics(10**6, 10**5, 65, 4.5), 1e18)
    assert 4 < config.train.steps * config.train.batch_size * config.window / 10**6 < 13


def test_a_text_twice_over_is_regularised_like_the_text_once():
    text = " ".join(invented_names(20_000))
    configs = []
    for copies in (1, 2):
        Path("t.txt").write_text(text * copies)
        settings = TINY | {"train.steps": 2, "train.batch_size": 9000}
        configs.append(dry_run(read_request(Path("t.txt"), settings), Clock())[0].config)
    once, twice = (config.optim.weight_decay for config in configs)
    assert twice == pytest.approx(once, rel=0.1)


@pytest.mark.parametrize(("characters", "has_teacher"), [(3 * 10**5, True), (10**7, False)])
def test_a_text_that_is_read_many_times_gets_a_teacher(characters, has_teacher):
    text = recipe.TextStatistics(characters, 10**5, 65, 4.5)
    assert (choose(TIMED, text, recipe.USUAL_WORK).optim.distillation > 0) == has_teacher


@pytest.mark.parametrize("vocab_size", [65, 4000])
def test_a_default_runs_checkpoint_stays_under_20_megabytes(vocab_size):
    text = recipe.TextStatistics(10**8, 10**5, vocab_size, 4.5)
    config = choose(TIMED, text, recipe.USUAL_WORK).model
    with torch.device("meta"):
        model = GPT(config, "".join(map(chr, range(vocab_size))))
    assert 15e6 < 4 * size_of(model).parameters < 20e6


def test_the_recipe_takes_bracket_ngrams_only_for_items_with_brackets(train, names_run):
    Path("calls.txt").write_text("\n".join(f"f({n}, g({n % 7}))" for n in range(300)))
    assert gpt_cli.load(train("calls.txt", data__format="lines")).config.model.ngram_outline
    assert not gpt_cli.load(names_run).config.model.ngram_outline


@pytest.mark.parametrize("given", [{}, {"model.n_head": 3}])
def test_the_recipes_heads_suit_fused_attention(given):
    settings, text = {"data.path": "x"} | given, recipe.TextStatistics(10**10, 10**5, 65, 4.5)
    for power in range(40, 80):
        model = recipe.choose(Choices(settings), text, 10 ** (power / 4)).model
        assert model.n_embd / model.n_head % 8 == 0
