"""gpt inspect, and the labels of TensorBoard's attention images."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from wcwidth import wcswidth

import gpt_cli
from gpt_cli.inference.inspection import Candidate, Character, Inspection
from gpt_cli.reporting.dashboard import CELL, attention_image, label
from gpt_cli.reporting.inspection_view import render
from gpt_cli.reporting.symbols import visible
from tests.samples import gpt, invented_names


def log_probabilities(model, text):
    with torch.no_grad():
        return model.module(torch.tensor([model.encode(text)]))[0].log_softmax(-1)


@pytest.mark.parametrize("which", ["run", "classic_run"])
def test_the_figures_are_the_modules_own(which, request):
    run, text = request.getfixturevalue(which), "The cat paints"
    found = json.loads(gpt("inspect", run, "--prompt", text, "--json").stdout)
    model, hooked = gpt_cli.load(run), []
    for block in model.module.blocks:
        block.attention.core.softmax.register_forward_hook(lambda _, __, w: hooked.append(w[0]))
    expected, ids = log_probabilities(model, text), model.encode(text)

    assert [each["character"] for each in found["characters"]] == found["window"] == list(text)
    nats = [-expected[at, id_].item() for at, id_ in enumerate(ids[1:])]
    assert [each["nats"] for each in found["characters"]] == pytest.approx([None, *nats], abs=1e-4)
    chances, order = expected[-1].exp().sort(descending=True)
    assert [each["probability"] for each in found["next"]] == pytest.approx(chances, abs=1e-5)
    assert found["next"][0]["character"] == model.decode(order[:1])
    torch.testing.assert_close(torch.tensor(found["attention"]), torch.stack(hooked).detach())


def test_a_text_longer_than_the_window_is_scored_whole(classic_run):
    model, text = gpt_cli.load(classic_run), "That old bird follows the river. The cat greets"
    found = model.inspect(text)
    assert "".join(c for c, _ in found.characters) == text and text.endswith("".join(found.window))
    for at in range(1, len(text)):  # each with between half a window and a whole one before it
        contexts = {text[max(at - size, 0) : at] for size in range(8, 17)}
        (id_,) = model.encode(text[at])
        losses = [-log_probabilities(model, context)[-1, id_] for context in contexts]
        assert min(abs(loss - found.characters[at].nats) for loss in losses) < 1e-4


@pytest.mark.parametrize("which", ["run", "names_run"])
def test_a_character_has_one_probability_whether_scored_or_predicted(which, request):
    model = gpt_cli.load(request.getfixturevalue(which))
    text = "barelomidanerisotabirolamenodirasetobe"
    for at, (character, nats) in enumerate(model.inspect(text).characters[1:], 1):
        predicted = dict(model.inspector(text[:at], None).next())[character]
        assert -np.log(predicted) == pytest.approx(nats, abs=1e-4)


def test_an_item_is_read_after_its_mark_and_category(train):
    rows = [f"{name},{'long' if len(name) > 2 else 'short'}\n" for name in invented_names()]
    Path("names.csv").write_text("name,kind\n" + "".join(rows))
    model = gpt_cli.load(train("names.csv", data__column="name", data__by="kind", train__steps=60))
    assert model.inspect("").category == "long"
    for kind in ("long", "short"):
        found = model.inspect("ba", kind)
        end = -np.log(dict(found.next)["\N{PARAGRAPH SEPARATOR}"])
        (score,) = model.evaluate_lines(["ba"], kind)
        assert sum(nats for _, nats in found.characters) + end == pytest.approx(
            3 * score.loss, 1e-4
        )
        assert len(found.window) == found.attention[0].shape[-1] == 4
        assert found.window[0] not in dict(found.next)


def test_colour_is_an_extra(run):
    plain = gpt("inspect", run, "--prompt", "The cat.\nA").stdout
    assert "The␣cat.↵\n" in plain and "Layer 2, head 2" in plain and "\x1b" not in plain
    coloured = gpt("inspect", run, "--prompt", "The cat.\nA", env={"FORCE_COLOR": "1"}).stdout
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)


def test_wide_scripts_line_up_and_controls_are_shown():
    text = "紅樓 夢é\u0301\x1b[2J한글" * 4
    characters = [Character(c, 6.0 if c == "夢" else 0.1) for c in text]
    weights = np.full((1, len(text), len(text)), 1 / len(text), np.float32)
    candidates = [Candidate("夢", 0.75), Candidate("a", 0.25)]
    lines = list(
        render(Inspection(characters, candidates, [*text], [weights], None), 30, lambda t, _: t)
    )
    assert "\x1b" not in "".join(lines)
    rows = [(a, b) for a, b in itertools.pairwise(lines) if "夢" in a and set(b) <= {*" ▁█"} and b]
    assert len(rows) > 3 and all(wcswidth(a) == len(b) <= 30 for a, b in rows)
    assert rows[0][1].index("██") == wcswidth(rows[0][0].partition("夢")[0])
    bars = [wcswidth(line.partition("█")[0]) for line in lines if re.search(r"\.\d%  █", line)]
    assert len(bars) == 2 and bars[0] == bars[1]


def test_mistakes_and_a_model_without_blocks(train, run):
    assert "--prompt" in gpt("inspect", run, code=1).stderr
    assert "never seen 'Ж'" in gpt("inspect", run, "--prompt", "Ж", code=1).stderr
    bigram = train(model__preset="classic", model__n_layer=0)
    assert "no attention" in gpt("inspect", bigram, "--prompt", "T").stdout


def test_attention_images_have_their_characters_on_both_sides():
    text = "a 夢\n\U000e0001b"
    image = attention_image(np.eye(len(text), dtype=np.float32), text)
    for at, character in enumerate(text, 1):
        place = slice(at * CELL, (at + 1) * CELL)
        assert (image[:CELL, place] == label(character)).all() and label(character).min() < 200
        assert (image[place, :CELL] == label(character)).all() and image[place, place].min() == 255
    assert len({label(character).tobytes() for character in text + "紅"}) == len(text) + 1
    assert len(set(map(visible, " \t\n\xa0\u3000\u200b"))) == 6


def test_an_unknown_character_is_refused_even_before_the_last_window(run):
    with pytest.raises(gpt_cli.GptError, match="never seen 'Z'"):
        gpt_cli.load(run).inspector("Z" + "The cat " * 10, None)
