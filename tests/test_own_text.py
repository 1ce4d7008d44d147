"""A text with no config: the recipe, the time budget and fine-tuning."""

import itertools
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import gpt_cli
from gpt_cli import GptError
from gpt_cli.clock import Clock
from gpt_cli.config.choices import Choices
from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.device import CPU
from gpt_cli.model.modern.lookups import tables_of
from gpt_cli.planning import recipe
from gpt_cli.planning.plan import find_starting_point, make_plan
from gpt_cli.planning.request import read_request
from gpt_cli.training import schedule
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.time_budget import Pacer, TimeBudget
from tests.samples import TINY, assert_same_weights, events, invented_names, metrics, prose

TIMED = {"data.path": "x", "train.time": 60}
MINUTE = TimeBudget(seconds=60, deadline=59.4, most_steps=10**6, eval_cost=0)


def choose(settled, text, work):
    return recipe.choose(Choices(settled), text, work)


def test_the_recipe_is_valid_everywhere_and_grows_with_text_and_time():
    sizes = [20, 10**3, 10**4, 10**5, 10**6, 10**7, 10**9]
    for vocab_size, items in itertools.product((2, 65, 5000), ((), (7.0, 16), (300.0, 2000))):
        table = [
            [
                choose(
                    TIMED, recipe.TextStatistics(size, size // 9, vocab_size, 4.5, *items), work
                ).model
                for work in (1e9, 1e12, 1e13, 1e15, 1e18)
            ]
            for size in sizes
        ]
        for line in [*table, *zip(*table, strict=True)]:
            widths = [model.n_layer * model.n_embd for model in line]
            assert widths == sorted(widths)
        assert table[-1][-1].n_embd > table[0][0].n_embd


@pytest.mark.parametrize(
    ("characters", "seconds", "embeds"),
    [(10**7, 600, True), (10**7, 60, False), (10**6, 600, False)],
)
def test_only_a_long_run_on_a_large_text_embeds_words(characters, seconds, embeds):
    text = recipe.TextStatistics(characters, 10**5, 65, 4.5)
    assert (choose(TIMED | {"train.time": seconds}, text, 1e13).model.word_rows > 0) == embeds


def test_a_model_without_a_table_may_read_its_text_more_often():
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


@pytest.mark.parametrize("slowdown_at", [None, 10, 45])
@pytest.mark.parametrize("guess", [300, 9000])
def test_the_pacer_ends_on_time_with_the_rate_decayed(slowdown_at, guess):
    config, now, step, steps, rates = validate(TIMED), 0.0, 0, guess, []
    pacer = Pacer(MINUTE, config)
    while step < steps:
        rates.append(schedule.lr_factor(step, steps, config.optim))
        seconds = 0.04 if slowdown_at and now > slowdown_at else 0.02
        now, step = now + seconds, step + 1
        steps = pacer.revise(step, steps, now, trained=now)
    assert 57 < now < 63 and rates[-1] < 0.002
    if slowdown_at is None:
        assert rates == [schedule.lr_factor(step, steps, config.optim) for step in range(steps)]


def test_the_pacer_uses_the_time_that_a_faster_machine_leaves():
    now, step, steps = 0.0, 0, 300
    pacer = Pacer(MINUTE, validate(TIMED))
    while step < steps:
        now, step = now + (0.02 if now > 26 else 0.04), step + 1
        steps = pacer.revise(step, steps, now, trained=now)
    assert now == pytest.approx(58, abs=5)


def test_a_small_text_ends_early_says_so_and_can_be_repeated(capsys):
    Path("small.txt").write_text(prose(60), encoding="utf-8")
    settings = {"train.time": "10m", "train.device": "cpu"}
    run = gpt_cli.train("small.txt", settings)
    said = capsys.readouterr().err
    assert "Chose for 600 s" in said and "end early" in said
    saved = yaml.safe_load((run / "config.yaml").read_text())["train"]
    assert saved["steps"] == metrics(run)[-1]["step"] and saved["time"] is None
    rates = [event.value for event in events(run).Scalars("optim/learning_rate")]
    assert rates[-1] < 0.05 * max(rates)
    assert_same_weights(run, gpt_cli.train(run / "config.yaml", {"train.out_dir": "again"}))
    assert gpt_cli.train("small.txt", settings, resume=True) == run
    assert "finished" in capsys.readouterr().err


def test_a_deadline_cuts_the_steps_and_the_config_says_how_many(text_file):
    run = gpt_cli.train(text_file, TINY | {"train.steps": 10**7, "train.time": 2})
    saved = yaml.safe_load((run / "config.yaml").read_text())["train"]
    assert saved["steps"] == metrics(run)[-1]["step"] < 10**7 and "val_loss" in metrics(run)[-1]


def test_a_list_read_as_text_gets_a_hint(train, names_file, capsys):
    train(names_file, train__steps=1)
    assert "--format lines" in capsys.readouterr().err
    train(names_file, train__steps=1, data__format="lines")
    train(train__steps=1)
    assert "--format lines" not in capsys.readouterr().err


@pytest.mark.parametrize("which", ["run", "classic_run"])
def test_a_grown_model_gives_the_old_characters_the_same_logits(which, request, capsys):
    base = gpt_cli.load(request.getfixturevalue(which), "cpu")
    Path("new.txt").write_text("The 1st ßcat. " * 40, encoding="utf-8")
    grown = gpt_cli.load(
        gpt_cli.train("new.txt", {"train.init_from": base.path, "train.steps": 0}), "cpu"
    )
    assert "2 new characters: '1' (U+0031), 'ß' (U+00DF)" in capsys.readouterr().err
    assert grown.vocabulary.characters == base.vocabulary.characters + "1ß"
    ids = torch.tensor([base.encode("A naïve dog gr")])
    logits = []
    for model in (base.module, grown.module):
        for table in tables_of(model):  # The counts are of different texts, so they are left out.
            table.entries.zero_()
        model.head.register_forward_hook(lambda _, __, output: logits.append(output))
        model(ids)
    torch.testing.assert_close(logits[1][..., :-2], logits[0])
    assert grown.config.optim.lr < base.config.optim.lr


def test_fine_tuning_starts_ahead_and_resumes_without_its_base(run, train):
    Path("new.txt").write_text(prose(200, seed=3) + "ß", encoding="utf-8")
    base = Path("base.safetensors")
    base.write_bytes((run / "best.safetensors").read_bytes())
    tuned = train("new.txt", train__init_from=base)
    assert metrics(tuned)[-1]["val_loss"] < metrics(train("new.txt"))[-1]["val_loss"] - 0.1
    with pytest.raises(GptError, match="n_layer is 3 here and 2"):
        train("new.txt", train__init_from=base, model__n_layer=3)
    base.unlink()
    gpt_cli.train(tuned / "config.yaml", {"train.steps": 15}, resume=True)
    assert metrics(tuned)[-1]["step"] == 15 and math.isfinite(gpt_cli.load(tuned).evaluate().loss)


def test_a_bare_text_gets_a_minute_but_resuming_it_keeps_the_plan(run):
    shutil.copytree(run, "run")

    def settled(flags, folder):
        return find_starting_point(read_request(Path("my.txt"), flags), Path(folder)).choices.values

    assert settled({}, "new")["train.time"] == 60
    assert "train.time" not in settled({"train.steps": 5}, "new")
    assert settled({}, "run")["train.steps"] == 120 and "train.time" not in settled({}, "run")
    with pytest.raises(GptError, match="budget of the whole run"):
        settled({"train.time": 1e-6}, "run")


def test_raising_the_ceiling_under_the_same_budget_extends_the_run(train):
    run = train(train__time=600)
    train(resume=True, train__out_dir=run, train__time=600, train__steps=15)
    assert metrics(run)[-1]["step"] == 15


def test_fine_tuning_keeps_a_lists_format(names_run, names_file):
    run = gpt_cli.train(names_file, {"train.init_from": names_run, "train.steps": 1})
    assert gpt_cli.load(run).config.data.format == "lines"


def test_the_recipes_regularisation_keeps_a_small_text_from_being_memorised(train):
    Path("t.txt").write_text(" ".join(invented_names(300)))
    long = {"train__steps": 100, "train__batch_size": 32, "model__n_embd": 32}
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


def test_a_text_twice_over_is_regularised_like_the_text_once(train):
    text = " ".join(invented_names(20_000))
    configs = []
    for copies in (1, 2):
        Path("t.txt").write_text(text * copies)
        configs.append(gpt_cli.load(train("t.txt", train__steps=2, train__batch_size=9000)).config)
    once, twice = (config.optim.weight_decay for config in configs)
    assert twice == pytest.approx(once, rel=0.1)


def test_a_resumed_run_gets_what_is_left_of_the_budget(run):
    shutil.copytree(run, "run")
    request = read_request(Path("run/config.yaml"), {"train.time": 10_000}, resume=True)
    start = find_starting_point(request, Path("run").resolve())
    start = replace(start, progress=start.progress.changed(seconds=7000))
    budget = make_plan(start, start.read_text(Ranks()), CPU, Ranks(), Clock()).budget
    assert 2990 < budget.deadline < 3000
