"""Runs that release 0.2.0 wrote still resume and fine-tune. Never regenerate these fixtures."""

import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.clock import Clock
from gpt_cli.config.loading import as_yaml
from gpt_cli.planning.dry_run import dry_run
from gpt_cli.planning.request import read_request
from gpt_cli.runs import checkpoint
from gpt_cli.runs.legacy.retired import RETIRED
from gpt_cli.training import loop
from gpt_cli.training.step import Trainer
from tests.samples import assert_same_weights, copy_stored_runs, corpus_from, items_of, metrics


@pytest.fixture(autouse=True)
def _stored_runs(_work_in_a_scratch_folder):
    copy_stored_runs("format-2")


def test_a_fine_tuned_run_finds_the_text_of_its_base():
    hashes = [corpus.hashes for corpus in gpt_cli.load("fine-tuned").corpora]
    assert hashes == [gpt_cli.load(run).header.hashes for run in ("fine-tuned", "finished")]


@pytest.mark.parametrize("config", ["classic/config.yaml", "copy.yaml"])
def test_a_classic_run_repeats_from_its_config(config):
    shutil.copy("classic/config.yaml", "copy.yaml")
    again = gpt_cli.train(config, {"train.out_dir": "again"})
    old, new = (checkpoint.load(Path(run, "last.safetensors")) for run in ("classic", again))
    assert new.header.hashes == old.header.hashes
    torch.testing.assert_close(new.weights, old.weights, atol=1e-4, rtol=0)


def test_a_classic_run_resumes_with_its_optimiser_state_and_schedule(first_step):
    old = checkpoint.load(Path("classic/last.safetensors"))
    gpt_cli.train("classic", {"train.steps": 22}, resume=True)
    torch.testing.assert_close(first_step["weights"], old.weights, atol=0, rtol=0)
    torch.testing.assert_close(first_step["state"], old.state, atol=0, rtol=0)
    assert first_step["config"].optim.rewarm_at == 0 and first_step["number"] == 20


@pytest.fixture
def first_step(monkeypatch):
    """Records what the trainer starts from."""
    seen, step = {}, Trainer.step

    def watched(self, batch, number, factor):
        if seen.get("trainer") is not self:  # A time budget first tries a trainer of its own.
            seen.update(trainer=self, number=number, factor=factor, config=self.config)
            seen.update(copy.deepcopy({"weights": self.model.state_dict(), "state": self.state}))
        return step(self, batch, number, factor)

    monkeypatch.setattr(Trainer, "step", watched)
    return seen


def assert_is_head_start(first_step, old):
    """The run has the old blocks and new counts, and its learning rate rises from the start."""
    blocks = [name for name in old.weights if name.startswith("blocks.")]
    assert blocks and all(torch.equal(first_step["weights"][n], old.weights[n]) for n in blocks)
    assert first_step["weights"]["lookups.tables.text.entries"].any()
    assert first_step["factor"] == pytest.approx(1 / first_step["config"].optim.warmup_steps)


def test_an_unfinished_run_takes_all_of_its_steps_again_with_counts(first_step, capsys):
    old = checkpoint.load(Path("unfinished/last.safetensors"))
    gpt_cli.train("unfinished", resume=True)
    assert "from learned vectors to counts" in capsys.readouterr().err
    assert_is_head_start(first_step, old)
    assert (first_step["number"], metrics("unfinished")[-1]["step"]) == (13, 13 + 20)


def test_an_unfinished_timed_run_takes_all_of_its_steps_again_if_they_replace_its_budget():
    # No stored run had a time budget, so this copy is made to look as if my.yaml had given it one.
    run, config = Path("unfinished").resolve(), Path("my.yaml").resolve()
    settings = {"data.path": "texts/book.txt", "train.time": 60, "train.out_dir": str(run)}
    config.write_text(as_yaml(settings), "utf-8")
    last = checkpoint.load(run / "last.safetensors")
    progress = last.header.progress.changed(budget=(60, None))
    header = last.header.model_copy(update={"progress": progress})
    checkpoint.save(replace(last, header=header), run / "last.safetensors")
    metadata = json.loads((run / "run.json").read_text("utf-8"))
    metadata |= {"source": str(config), "source_settings": read_request(config, {}).file}
    (run / "run.json").write_text(json.dumps(metadata), "utf-8")
    assert (progress.step, header.config.train.steps) == (13, 20)

    plan, _ = dry_run(read_request(config, {"train.steps": 20}, resume=True), Clock())
    assert (plan.config.optim.rewarm_at, plan.config.train.steps) == (13, 13 + 20)
    assert plan.budget is None


def test_a_finished_run_is_left_alone_until_more_is_asked_for(first_step):
    last = Path("finished/last.safetensors")
    old, stored = checkpoint.load(last), last.read_bytes()
    gpt_cli.train("finished", resume=True)
    assert last.read_bytes() == stored
    gpt_cli.train("finished", more="1s")
    assert_is_head_start(first_step, old)
    assert first_step["number"] == 60 < metrics("finished")[-1]["step"]


def test_a_fine_tuned_run_that_goes_on_says_what_it_loses_of_its_base(capsys):
    gpt_cli.train("fine-tuned", {"train.steps": 21}, resume=True)
    assert "only the base model's text held are lost" in capsys.readouterr().err


@pytest.mark.parametrize("has_text", [True, False])
def test_fine_tuning_counts_the_old_text_or_says_what_is_lost(first_step, capsys, has_text):
    if not has_text:
        Path("texts/book.txt").unlink()
    gpt_cli.train(
        "texts/sequel.txt",
        {"train.init_from": "finished", "train.steps": 2, "train.sample_length": 0},
    )
    assert_is_head_start(first_step, checkpoint.load(Path("finished/best.safetensors")))
    assert first_step["weights"]["lookups.tables.base_text.entries"].any() == has_text
    assert ("only it held are lost" in capsys.readouterr().err) != has_text


@pytest.mark.parametrize(("name", "better"), [("unfinished", "last"), ("finished", "best")])
def test_the_better_old_weights_stay_the_best_until_they_are_beaten(name, better, monkeypatch):
    """The unfinished run was stopped before its last weights were evaluated."""
    expected = json.loads(Path(name, "expected.json").read_text())
    assert expected[better]["val_loss"] == min(
        expected[each]["val_loss"] for each in ("best", "last")
    )
    expected, step = expected[better], metrics(name)[-1]["step"]

    def pretend_loss(loss):
        monkeypatch.setattr(loop, "window_losses", lambda _, windows: loss * windows.lengths)

    pretend_loss(expected["val_loss"] + 0.001)
    gpt_cli.train(name, {"train.steps": step + 1}, resume=True)
    best = gpt_cli.load(name, "cpu")
    logits = best.module(torch.tensor([expected["ids"]]))[0, -3:]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    assert best.progress.val_loss == pytest.approx(expected["val_loss"], abs=1e-5)

    pretend_loss(expected["val_loss"] - 0.001)
    gpt_cli.train(name, {"train.steps": step + 2}, resume=True)
    best = gpt_cli.load(name)
    assert best.progress.step == step + 2 and best.header.learned_table is None


def test_retired_settings_are_dropped_from_any_config_and_from_flags_with_one_notice(capsys):
    plain = "data: {path: texts/book.txt}\ntrain: {steps: 1, sample_length: 0, device: cpu}\n"
    Path("plain.yaml").write_text(plain)
    Path("old.yaml").write_text(plain + "model: {ngram_rows: 512}\n")
    gpt_cli.train("old.yaml", {"optim.ngram_refill": "false", "train.out_dir": "old"})
    said = capsys.readouterr().err
    (notice,) = [line for line in said.splitlines() if "Ignoring" in line]
    assert "model.ngram_rows" in notice and "optim.ngram_refill" in notice
    gpt_cli.train("plain.yaml", {"train.out_dir": "plain"})
    assert "Ignoring" not in capsys.readouterr().err
    assert_same_weights("old", "plain")


@pytest.mark.parametrize("name", ["classic", "finished"])
def test_a_stored_config_gets_the_notice_only_until_the_run_rewrites_it(name, capsys):
    planned = metrics(name)[-1]["step"]
    for steps, notices in ((planned + 1, 1), (planned + 2, 0)):
        gpt_cli.train(name, {"train.steps": steps}, resume=True)
        assert capsys.readouterr().err.count("Ignoring") == notices
    written = Path(name, "config.yaml").read_text() + Path(name, "run.json").read_text()
    assert not [key for key in RETIRED if key.partition(".")[2] in written]


@pytest.mark.parametrize(
    "document",
    [
        [{"name": "Ada"}, {"name": "Bea"}, {"name": "Cy"}],
        {"few": [{"name": "Di"}], "many": [{"name": "Ada"}, {"name": "Bea"}, {"name": "Cy"}]},
        {"name": {"0": "Ada", "1": "Bea", "2": "Cy"}},
        {"a1": {"name": "Ada"}, "a2": {"name": "Bea"}, "a3": {"name": "Cy"}},
        {"name": ["Ada", "Bea", "Cy"], "age": [36]},
    ],
)
def test_each_layout_of_json_gives_the_items_that_it_gave_then(document):
    Path("names.json").write_text(json.dumps(document))
    corpus = corpus_from(path="names.json", column="name", format="records", rules="format-2")
    assert sorted(items_of(corpus)) == ["Ada", "Bea", "Cy"]
