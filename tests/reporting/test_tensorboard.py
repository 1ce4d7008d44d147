"""TensorBoard gets a run's figures and samples, and none of its text."""

import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gpt_cli.reporting import dashboard
from gpt_cli.reporting.dashboard import CELL, attention_image, label_tile
from gpt_cli.reporting.symbols import visible
from tests.samples import events, metrics, prose


def test_tensorboard_gets_the_losses_samples_settings_images_and_embeddings(run):
    logged = events(run)
    assert {"optim/learning_rate", "optim/gradient_norm", "speed/characters_per_second"} < set(
        logged.Tags()["scalars"]
    )
    for tag, key in (("loss/train", "train_loss"), ("loss/val", "val_loss")):
        expected = {row["step"]: row[key] for row in metrics(run) if key in row}
        assert {e.step: e.value for e in logged.Scalars(tag)} == pytest.approx(expected)
    assert {40, 120} <= {event.step for event in logged.Tensors("sample/text_summary")}
    assert b"n_layer: 2" in logged.Tensors("config/text_summary")[0].tensor_proto.string_val[0]
    assert "_hparams_/session_start_info" in logged.PluginTagToContent("hparams")
    assert len(logged.Tags()["images"]) == 4
    labels = (run / "characters.tsv").read_text("utf-8").splitlines()
    assert len(labels) == len(set(prose())) == (run / "embeddings.bytes").stat().st_size / 64
    assert not [path for path in run.iterdir() if path.is_dir()]


@pytest.mark.parametrize("kind", ["text", "lines", "categories"])
def test_tensorboard_holds_none_of_the_text(train, monkeypatch, kind):
    rng = random.Random(0)
    lines = ["".join(rng.choices("klmnopqrstuvwxyz", k=20)) for _ in range(200)]
    Path("private.txt").write_text("\n".join(lines))
    Path("private.csv").write_text("text,kind\n" + "".join(f"{x},{x < 'r'}\n" for x in lines))
    spelt, draw = [], dashboard.attention_image

    def record(weights, text):
        spelt.append(text)
        return draw(weights, text)

    monkeypatch.setattr(dashboard, "attention_image", record)
    train = partial(train, train__steps=40)  # By then it knows that items do not end early.
    if kind == "categories":
        run = train("private.csv", data__column="text", data__by="kind", train__sample_length=40)
    else:
        run = train("private.txt", data__format=kind, train__sample_length=0)

    assert len(events(run).Tags()["images"]) == 4
    start = {"text": "\n", "lines": "\n", "categories": ("\U00100000\u2029", "\U00100001\u2029")}
    assert all(text.startswith(start[kind]) and 8 < len(text) <= 16 for text in spelt)
    names = ("events.*", "projector_config.pbtxt", "embeddings.bytes", "characters.tsv")
    files = [file.read_text("latin-1") for name in names for file in run.glob(name)]
    shared = "".join(spelt + files)
    assert len(files) == 4 and "private" not in shared
    assert not any(line[at : at + 7] in shared for line in lines for at in range(14))


def test_generated_text_is_not_rendered_as_markdown(tmp_path):
    from tensorboard.plugin_util import markdown_to_safe_html

    board = dashboard.Dashboard(tmp_path, 0)
    board.text(1, "sample", "\n```\n![x](a.png)\n\n# big\n<b>**x**</b>\n\n[a]: b\n- [a]")
    board.close()
    source = events(tmp_path).Tensors("sample/text_summary")[0].tensor_proto.string_val[0]
    html = markdown_to_safe_html(source)
    assert html.count("<") == 4 and html.startswith("<pre><code>") and "![x](a.png)" in html


def test_attention_images_have_their_characters_on_both_sides():
    text = "a 夢\n\U000e0001b"
    image = attention_image(np.eye(len(text), dtype=np.float32), text)
    for at, character in enumerate(text, 1):
        place = slice(at * CELL, (at + 1) * CELL)
        assert (image[:CELL, place] == label_tile(character)).all() and label_tile(
            character
        ).min() < 200
        assert (image[place, :CELL] == label_tile(character)).all() and image[
            place, place
        ].min() == 255
    assert len({label_tile(character).tobytes() for character in text + "紅"}) == len(text) + 1
    assert len(set(map(visible, " \t\n\xa0\u3000\u200b"))) == 6
