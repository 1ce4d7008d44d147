"""`gpt inspect` gives the model's own losses, predictions and attention weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import gpt_cli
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


def test_an_item_is_read_after_its_category_token_and_an_end_token(train):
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


def test_inspect_explains_a_bad_prompt_and_a_model_without_attention(train, run):
    assert "--prompt" in gpt("inspect", run, code=1).stderr
    assert "never seen 'Ж'" in gpt("inspect", run, "--prompt", "Ж", code=1).stderr
    bigram = train(model__preset="classic", model__n_layer=0)
    assert "no attention" in gpt("inspect", bigram, "--prompt", "T").stdout


def test_an_unknown_character_is_refused_even_before_the_last_window(run):
    with pytest.raises(gpt_cli.GptError, match="never seen 'Z'"):
        gpt_cli.load(run).inspector("Z" + "The cat " * 10, None)
