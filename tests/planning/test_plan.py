"""The plan of a run fits its text and its time, before any step is taken."""

from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.clock import Clock
from gpt_cli.config.loading import validate
from gpt_cli.planning import plan as planning
from gpt_cli.planning import recipe
from gpt_cli.planning.dry_run import dry_run
from gpt_cli.planning.request import read_request
from tests.samples import TINY, invented_names, prose


def plan_of(source, settings):
    return dry_run(read_request(Path(source), settings), Clock())[0]


def test_a_short_budget_lowers_the_steps_and_keeps_their_ceiling(text_file, monkeypatch):
    monkeypatch.setattr(planning, "measure_speed", lambda *_: 5e10)
    plan = plan_of(text_file, TINY | {"train.steps": 10**7, "train.time": 10})
    step_cost = 8 * 16 * recipe.cost(plan.config.settings(), len(plan.text.corpus.vocabulary))
    assert plan.config.train.steps == pytest.approx(10 * 5e10 / step_cost, rel=0.2)
    assert plan.budget.most_steps == 10**7


def test_a_text_twice_over_bears_half_as_many_epochs():
    text = " ".join(invented_names(5000))
    Path("once.txt").write_text(text)
    Path("twice.txt").write_text(2 * text)
    once, twice = (plan_of(name, TINY).progress for name in ("once.txt", "twice.txt"))
    assert twice.train_characters == pytest.approx(once.train_characters, rel=0.1)
    assert twice.most_epochs == pytest.approx(once.most_epochs / 2, rel=0.1)


@pytest.mark.parametrize(("alphabet", "is_kept"), [("abcde", True), ("天地玄黃宇", False)])
def test_the_bases_blocks_are_kept_only_for_the_same_script(run, alphabet, is_kept):
    letters = str.maketrans("bdklmnrstaeio", (alphabet * 3)[:13])
    Path("new.txt").write_text("".join(invented_names()).translate(letters), encoding="utf-8")
    model = plan_of("new.txt", {"train.init_from": run, "train.steps": 1}).build_model()
    base = gpt_cli.load(run, "cpu").module
    ours, theirs = (each.blocks[0].feed_forward.up.weight for each in (model, base))
    assert torch.equal(ours, theirs) == is_kept


def test_a_repeat_with_another_base_holds_out_text_that_is_new_to_that_base(train):
    text = " ".join(invented_names(6000))
    Path("both.txt").write_text(text)
    Path("first.txt").write_text(text[: len(text) * 2 // 3])
    Path("other.txt").write_text(prose(50), encoding="utf-8")
    other, first = (train(name, train__steps=1) for name in ("other.txt", "first.txt"))
    tuned = train("both.txt", train__init_from=other, train__steps=1)
    repeat = plan_of(tuned / "config.yaml", {"train.init_from": first}).text.corpus
    fresh = plan_of("both.txt", TINY | {"train.init_from": first}).text.corpus
    assert repeat.hashes == fresh.hashes != gpt_cli.load(tuned).header.hashes


def test_auto_compiles_only_long_runs_on_cuda(monkeypatch):
    monkeypatch.setattr(planning.importlib.util, "find_spec", lambda name: name)
    config = validate({"data.path": "x"})
    cases = [("cpu", 1e18), ("mps", 1e18), ("cuda", 1e9), ("cuda", 1e18)]
    found = [planning.should_compile(config, torch.device(name), cost) for name, cost in cases]
    assert found == [False, False, False, True]
