"""A category steers the model, and is never part of its loss or its samples."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.batches import PADDING, Batches
from tests.samples import gpt_in_process, invented_names, items_of, prose, read

LEARNT = {"train__steps": 80, "train__batch_size": 64, "model__n_embd": 32, "model__n_layer": 1}


def rows():
    """Returns pairs of a name and its category, which the name's last letter tells."""
    kinds = random.Random(0).choices(["soft", "hard", "rare"], [70, 29, 1], k=3000)
    endings = {"soft": "", "hard": "k", "rare": "z"}
    names = invented_names(3000)
    return [(name + endings[kind], kind) for name, kind in zip(names, kinds, strict=True)]


def kind_of(name):
    return {"k": "hard", "z": "rare"}.get(name[-1], "soft")


@pytest.fixture(scope="module")
def csv_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tabular") / "names.csv"
    path.write_text("name,kind\n" + "".join(f"{name},{kind}\n" for name, kind in rows()))
    return path


@pytest.fixture(scope="module")
def model(train, csv_file):
    return gpt_cli.load(train(csv_file, data__by="kind", **LEARNT))


@pytest.mark.parametrize(("category", "share"), [("soft", 0.95), ("HARD", 0.95), ("rare", 0.7)])
def test_samples_belong_to_the_category_that_was_asked_for(model, category, share):
    names = model.generate(num_samples=300, category=category, seed=0)
    assert Counter(map(kind_of, names))[category.lower()] >= share * 300
    assert "".join(names).isascii()


def test_categories_are_sampled_by_their_frequency_unless_one_is_asked_for(model):
    lines = gpt_in_process(
        "sample", model.path, "-n", 1000, "--json", "--seed", 0
    ).stdout.splitlines()
    samples = [json.loads(line) for line in lines]
    counts = Counter(each["category"] for each in samples)
    assert 650 < counts["soft"] < 750 and 2 < counts["rare"] < 25
    assert sum(kind_of(each["text"]) == each["category"] for each in samples) > 950


def test_an_unknown_category_gets_the_nearest(model, run):
    with pytest.raises(GptError, match="nearest are 'hard'"):
        model.generate(category="hrad")
    with pytest.raises(GptError, match="no categories"):
        gpt_cli.load(run).generate(category="hard")
    with pytest.raises(GptError, match="Pass category"):
        model.evaluate("bak")


def test_the_category_is_in_neither_the_loss_nor_the_split(model, csv_file):
    plain, _ = read(csv_file, column="name")
    assert model.header.hashes["val"] == plain.hashes["val"]
    assert model.evaluate().characters == len(plain.val)

    category_token = chr(0x100000 + list(model.header.categories).index("hard"))
    ids = torch.tensor(model.encode(f"{category_token}\u2029bak\u2029"))
    expected = F.cross_entropy(model.module(ids[None, :-1])[0, 1:], ids[2:]).item()
    assert model.evaluate("bak", category="hard").loss == pytest.approx(expected, abs=1e-5)
    assert next(model.evaluate_lines(["bak"], "hard")).loss == pytest.approx(expected, abs=1e-5)
    assert len(list(model.evaluate_lines(["bak", "bak"], ["hard", "soft"]))) == 2
    with pytest.raises(GptError, match="more lines than categories"):
        list(model.evaluate_lines(["bak", "bak"], ["hard"]))
    assert model.evaluate("bak", category="soft").loss > expected + 0.3


def test_info_and_eval_give_each_category(model, csv_file):
    facts = json.loads(gpt_in_process("info", model.path, "--json").stdout)
    assert list(facts["categories"]) == ["soft", "hard", "rare"]
    assert max(facts["vocabulary"]) == "\u2029"
    score = json.loads(gpt_in_process("eval", model.path, csv_file, "--json").stdout)
    parts = score["categories"]
    assert parts["rare"]["characters"] == sum(len(n) + 1 for n, kind in rows() if kind == "rare")
    total = sum(part["loss"] * part["characters"] for part in parts.values())
    assert total / score["characters"] == pytest.approx(score["loss"])


@pytest.fixture
def two_texts():
    Path("d/quiet").mkdir(parents=True)
    Path("d/loud").mkdir()
    Path("d/quiet/a.txt").write_text(prose(400).lower(), "utf-8")
    Path("d/loud/b.txt").write_text(prose(200, seed=1).upper(), "utf-8")
    Path("d/loud/c.txt").write_text(prose(200, seed=2).upper(), "utf-8")
    return "d"


@pytest.mark.parametrize("text_format", ["text", "paragraphs"])
def test_every_window_starts_with_its_category(two_texts, text_format):
    corpus, _ = read(two_texts, by="folder", format=text_format)
    assert list(corpus.tokenizer.category_sizes) == ["loud", "quiet"]
    inputs, targets = Batches(corpus.train, 16, 200, 0).at(0).tensors(torch.device("cpu"), 16)
    assert inputs.size(1) == 16 and (targets[:, 0] == PADDING).all()
    for window, wanted in zip(inputs[:200].tolist(), targets[:200], strict=True):
        text = corpus.vocabulary.decode(wanted[wanted != PADDING].tolist())
        loud = window[0] == corpus.tokenizer.category_ids["loud"]
        assert text == (text.upper() if loud else text.lower())


def test_a_category_holds_past_the_window(two_texts, train):
    model = gpt_cli.load(train(two_texts, data__by="file", train__steps=100, model__n_layer=1))
    assert set(model.categories) == set(model.evaluate().categories) == {"a", "b", "c"}
    firsts = []
    model.module.embedding.register_forward_pre_hook(
        lambda _, given: (
            firsts.append(given[0][0, 0].item()) if given[1] and not given[1].length else None
        )
    )
    (text,) = model.generate(category="a", length=200, seed=0)
    assert sum(map(str.isupper, text)) < 10 and len(firsts) > 10
    assert set(firsts[1:]) == set(model.encode(chr(0x100002)))  # the first is the cache's check


def test_fine_tuning_keeps_the_field_and_adds_categories(model, train):
    added = [f"{name}x,cross\n{name},soft\n" for name in invented_names(300, seed=1)]
    Path("more.csv").write_text("Name,Kind\n" + "".join(added))
    tuned = train("more.csv", train__init_from=model.path, **LEARNT | {"train__steps": 30})
    tuned = gpt_cli.load(tuned)
    assert list(tuned.header.categories) == [*model.header.categories, "cross"]
    assert set(tuned.categories) == {"cross", "soft"}
    names = tuned.generate(num_samples=50, category="cross", seed=0)
    assert sum(name[-1] == "x" for name in names) > 40


def test_a_category_that_is_wholly_held_out_is_listed_and_named(train, capsys):
    Path("a.csv").write_text("t,k\nal,a\nbo,b\ncy,c\ndi,d\n")
    model = gpt_cli.load(train("a.csv", data__by="k", train__steps=1))
    assert model.categories == dict.fromkeys("abcd", 1)
    (held_out,) = model.evaluate().categories
    assert f"not learnt: {held_out}." in capsys.readouterr().err


def test_changed_categories_are_another_text(train):
    Path("a.csv").write_text("t,k\nal,x\nbo,y\ncy,x\ndi,y\n")
    run = train("a.csv", data__by="k", train__steps=1)
    assert len(items_of(gpt_cli.load(run).corpus)) == 4
    Path("a.csv").write_text("t,k\nal,x\nbo,x\ncy,y\ndi,y\n")
    with pytest.raises(GptError, match="other data"):
        gpt_cli.train(run, {"train.steps": 20}, resume=True)
    with pytest.raises(GptError, match="not the text"):
        gpt_cli.load(run).evaluate()
