"""Losses, baselines and the measure of copying agree with plain calculations."""

import bz2
import json
import math
import random
import shutil
from pathlib import Path

import pyppmd
import pytest
import torch
from torch.nn import functional as F

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.split import Split
from gpt_cli.data.vocabulary import encode_new_text
from gpt_cli.inference import copy_search, novelty
from tests.samples import gpt, gpt_in_process, invented_names, prose


def item_loss(model, item):
    ids = torch.tensor(model.encode(f"\n{item}\n"))
    return F.cross_entropy(model.module(ids[None, :-1])[0], ids[1:], reduction="sum").item()


def test_eval_scores_a_file_beside_bzip2_and_names_what_it_skips(run):
    text = prose(30, seed=7)
    Path("t.txt").write_text("ß" + text + "ß€", encoding="cp1252")
    done = gpt("eval", "--ckpt", run, "t.txt", "--encoding", "cp1252", "--json")
    found = json.loads(done.stdout)
    assert found["loss"] == pytest.approx(gpt_cli.load(run).evaluate(text).loss)
    assert found["bits_per_char"] == pytest.approx(found["loss"] / math.log(2))
    assert found["characters"] == len(text) - 1 and found["unknown"] == {"ß": 2, "€": 1}
    assert found["bzip2_bits_per_char"] == 8 * len(bz2.compress(text[1:].encode())) / (
        len(text) - 1
    )
    assert "3 in all" in done.stderr and "'€'" in done.stderr and "gpt " in found["verdict"]
    with pytest.raises(GptError, match="nothing to score"):
        gpt_cli.load(run).evaluate("ßß")


def test_a_lists_loss_counts_each_character_and_the_end_token(names_run):
    model, items = gpt_cli.load(names_run, "cpu"), ["kato", "mi", "baledori"]
    score = model.evaluate(" kato\n\nmi\r\nbaledori")
    assert score.characters == 17
    assert score.loss == pytest.approx(sum(item_loss(model, item) for item in items) / 17)


@pytest.mark.parametrize("which", ["run", "names_run"])
def test_per_line_scores_each_line_by_itself(which, request):
    model = gpt_cli.load(run := request.getfixturevalue(which), "cpu")
    Path("t.txt").write_text("tone\n\nmi\n" + "s" * 40 + "\nßß\ntoneß", encoding="utf-8")
    printed = gpt("eval", "--ckpt", run, "t.txt", "--per-line", "--json").stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [(row["line"], row["characters"]) for row in rows[:3]] == [(1, 5), (3, 3), (4, 41)]
    expected = [item_loss(model, "tone") / 5, item_loss(model, "mi") / 3]
    assert [row["loss"] for row in rows[:2]] == pytest.approx(expected, abs=1e-5)
    assert [(row["loss"], row["unknown"]) for row in rows[3:]] == [(None, {"ß": n}) for n in (2, 1)]
    assert [score.loss for score in model.evaluate_lines("ßß\ntoneß")] == [math.inf] * 2


@pytest.mark.parametrize("seed", range(12))
def test_copies_are_those_that_a_plain_search_finds(seed, monkeypatch):
    monkeypatch.setattr(copy_search, "PIECE", 97)
    rng = random.Random(seed)
    source = "".join(rng.choices("abc", k=1000))

    def part():
        at = rng.randrange(1000)
        return source[at : at + rng.randrange(5 + 9 * seed)] + "".join(rng.choices("abc", k=9))

    texts = [part() + part(), "", part()]
    spans = [
        [(a, b) for a in range(len(t)) for b in range(a, len(t) + 1) if t[a:b] in source]
        for t in texts
    ]
    copied = [len({at for a, b in each if b - a >= 30 for at in range(a, b)}) for each in spans]
    longest = max(b - a for each in spans for a, b in each)
    vocabulary, ids = encode_new_text([source], "")
    assert novelty.find_copies(texts, [Split(ids)], vocabulary) == (copied, longest)


def test_novelty_tells_a_parrot_and_new_only_refuses_its_quotes(train):
    Path("t.txt").write_text("a bird sings; the fox naps; we run home quickly.\n" * 60)
    unchecked = {"optim__weight_decay": 0, "model__dropout": 0, "model__ngram_order": 1}
    run = train("t.txt", data__split="tail", train__steps=200, **unchecked)
    found = json.loads(gpt("eval", "--ckpt", run, "--novelty", "--json").stdout)
    assert found["copied_share"] > 0.8 and found["longest_copy"] > 100
    assert found["val_copied_share"] == 1
    model = gpt_cli.load(run)
    with pytest.raises(GptError, match="Could not find enough new"):
        model.generate(length=60, temperature=0.2, new_only=True)
    for text in model.generate(length=60, temperature=2, num_samples=5, seed=0, new_only=True):
        assert not any(text[at : at + 30] in Path("t.txt").read_text() for at in range(31))


def test_novelty_of_a_list_counts_whole_items(names_run):
    model = gpt_cli.load(names_run)
    held_out = set(model.decode(model.corpus.val.ids).split())
    samples, known = model.generate(num_samples=1000, seed=0), set(invented_names()) - held_out
    found = model.novelty(seed=0)
    assert found.samples.copied_share == sum(item in known for item in samples) / 1000 > 0
    names = invented_names()
    assert found.validation.copied_share == sum(names.count(name) > 1 for name in names) / 600 > 0


def test_the_baseline_has_read_the_training_text(train, text_file):
    run = train(data__split="tail")
    cut = int(len(prose()) * 0.9)
    primer, text = prose()[:cut].encode(), prose()[cut + 1 :]
    sizes = [
        len(pyppmd.compress(primer + text.encode(), max_order=order))
        - len(pyppmd.compress(primer, max_order=order))
        for order in (4, 8, 16)
    ]
    found = json.loads(gpt("eval", "--ckpt", run, "--json").stdout)
    assert found["baseline_bits_per_char"] * len(text) / 8 == pytest.approx(min(sizes), abs=3)
    assert found["baseline_bits_per_char"] < found["bzip2_bits_per_char"] / 2
    alone = gpt_cli.load(shutil.copy(run / "best.safetensors", "alone.safetensors"))
    assert alone.evaluate_file(text_file).baseline_bits_per_char is None


def test_a_fine_tuned_model_does_not_pass_its_bases_items_off_as_new(train, names_run):
    Path("few.txt").write_text("\n".join(invented_names(40, seed=5)))
    base = shutil.copytree(names_run, "base")
    tuned = train("few.txt", train__init_from=base, train__steps=1)
    shutil.rmtree(base)
    model = gpt_cli.load(train("few.txt", train__init_from=tuned, train__steps=1))
    assert set(model.generate(num_samples=200, seed=0)) & set(invented_names())
    assert not set(model.generate(num_samples=200, seed=0, new_only=True)) & set(invented_names())


@pytest.mark.parametrize(("context", "stride"), [(5, None), (None, 1), (12, 5)])
def test_context_and_stride_decide_what_each_prediction_sees(run, context, stride):
    model, text = gpt_cli.load(run, "cpu"), prose(3, seed=4)
    ids, size = torch.tensor(model.encode(text)), context or 16
    step, losses = stride or size, []
    for at in range(len(ids) - 1):
        start = max(at - at % step - (size - step), 0)
        losses.append(F.cross_entropy(model.module(ids[None, start : at + 1])[0, -1], ids[at + 1]))
    score = model.evaluate(text, context=context, stride=stride)
    assert score.loss == pytest.approx(torch.stack(losses).mean().item(), abs=1e-5)
    assert score.characters == len(ids) - 1


def test_eval_takes_a_context_and_a_stride_and_refuses_values_out_of_range(run):
    found = json.loads(gpt("eval", "--ckpt", run, "--context", 8, "--stride", 2, "--json").stdout)
    model = gpt_cli.load(run)
    assert found["loss"] == pytest.approx(model.evaluate(context=8, stride=2).loss)
    assert found["characters"] == model.evaluate().characters
    for wrong in ({"context": 17}, {"context": 0}, {"context": 4, "stride": 5}):
        with pytest.raises(GptError, match="should be from 1"):
            model.evaluate(**wrong)


def test_per_line_names_the_files_that_it_leaves_out(run):
    Path("folder").mkdir()
    Path("folder/a.txt").write_text("The cat\n")
    Path("folder/picture.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    assert "picture.png" in gpt_in_process("eval", run, "folder", "--per-line").stderr


def test_scoring_the_training_file_is_called_out(run, text_file):
    assert "has trained on" in gpt_in_process("eval", run, text_file).stderr
    Path("other.txt").write_text(prose(5, seed=3), encoding="utf-8")
    assert "has trained on" not in gpt_in_process("eval", run, "other.txt").stderr


@pytest.mark.parametrize("val_path", ["book/held-out.txt", "book/held*.txt"])
def test_scoring_a_file_of_the_training_folder_is_called_out_unless_held_out(train, val_path):
    Path("book").mkdir()
    for seed, name in enumerate(["one", "two", "held-out"]):
        Path(f"book/{name}.txt").write_text(prose(40, seed), encoding="utf-8")
    run = train("book", data__val_path=val_path, train__steps=1)
    Path("book/later.txt").write_text(prose(5, seed=3), encoding="utf-8")
    model = gpt_cli.load(run)
    paths = [".", "book", "book/two.txt", "book/held-out.txt", "book/later.txt"]
    assert [path for path in paths if model.was_trained_on(Path(path))] == paths[:3]


def test_a_path_that_the_system_refuses_is_a_clear_error(run):
    with pytest.raises(GptError, match="too long"):
        gpt_cli.load(run).files_to_score("x" * 5000)


def test_a_file_is_scored_although_the_runs_config_is_damaged(run):
    shutil.copytree(run, "copy")
    Path("copy/config.yaml").write_text("data: [")
    Path("a.txt").write_text("The cat\n")
    assert "The cat" in gpt_in_process("eval", "copy", "a.txt", "--per-line").stdout


def test_a_category_without_validation_text_is_named(train):
    rows = [f"common,{name}" for name in invented_names()[:200]]
    Path("a.csv").write_text("\n".join(["kind,name", *rows, "rare,bo"]))
    Path("val.csv").write_text("kind,name\ncommon,ba\n")
    run = train(Path("a.csv"), data__column="name", data__by="kind", data__val_path="val.csv")
    assert "so are not scored: rare." in gpt_in_process("eval", run).stdout
