"""An exported model gives our logits without our code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gpt_cli
from gpt_cli import GptError
from tests.samples import ROOT, gpt, prose

RUN_ONNX = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("out/model.onnx")
batches = map(numpy.array, json.load(sys.stdin))
logits = [session.run(["logits"], {"input_ids": ids})[0] for ids in batches]
assert "gpt_cli" not in sys.modules
print(json.dumps([each.tolist() for each in logits]))
"""


def run_documented(library):
    """Runs the lines of docs/export.md that use a library; they print what they generate."""
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs" / "export.md").read_text("utf-8")
    )
    (code,) = [block for block in blocks if library in block]
    exec(code, {})


@pytest.fixture
def fine_tuned_run(train):
    """It has two tables, which fill most of the checkpoint, and the layers that are optional."""
    layers = {"model__n_layer": 1, "model__positions": "rope", "model__activation": "swiglu"}
    layers |= {"model__tally": True, "model__ngram_outline": True, "model__word_rows": 64}
    base = train(train__steps=40, **layers)
    Path("new.txt").write_text(prose(100, seed=1).replace("cat", "rat"), encoding="utf-8")
    return train("new.txt", train__init_from=base, model__ngram_entries=2**20, **layers)


@pytest.fixture
def bigram_run(train):
    return train(model__preset="classic", model__n_layer=0)


@pytest.mark.parametrize("which", ["fine_tuned_run", "bigram_run"])
def test_onnx_gives_our_logits_without_us(which, request, capsys):
    model = gpt_cli.load(run := request.getfixturevalue(which), "cpu")
    gpt_cli.export(run, "onnx", "out")
    assert json.loads(Path("out/vocab.json").read_text()) == list(model.vocabulary.characters)
    batches = [
        torch.randint(len(model.vocabulary), shape) for shape in [(1, 1), (3, 2), (1, 7), (5, 16)]
    ]
    batches.append(torch.tensor([model.encode("cat. cat. cat. c")]))
    known = model.encode(prose(40))[:256]  # The table has counts for these contexts.
    batches.append(torch.tensor(known).view(16, 16))
    inputs = json.dumps([ids.tolist() for ids in batches])
    printed = subprocess.check_output([sys.executable, "-c", RUN_ONNX], input=inputs, text=True)
    for ids, logits in zip(batches, json.loads(printed), strict=True):
        np.testing.assert_allclose(logits, model.module(ids).detach(), atol=1e-3)
    if which == "fine_tuned_run":  # The tables stay packed.
        checkpoint_size = (run / "best.safetensors").stat().st_size
        assert Path("out/model.onnx").stat().st_size < 1.5 * checkpoint_size

    Path("out/vocab.json").unlink()
    Path("out").rename("onnx-model")
    run_documented("onnxruntime")
    assert re.fullmatch(r"(?s)The .{100}\n", capsys.readouterr().out)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model__norm_position": "post"},
        {"model__attention_scale": "head", "model__ff_ratio": 2, "model__activation": "gelu"},
    ],
)
def test_hf_gives_our_ids_logits_and_greedy_text(train, settings, capsys):
    from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

    run = train(model__preset="classic", model__block_size=64, train__steps=60, **settings)
    ours, folder = gpt_cli.load(run, "cpu"), str(gpt_cli.export(run, "hf", "hf-model"))
    text = " Our cafe\u0301 .\r\n\n  A naïve dog !"
    encoded = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    assert encoded.input_ids[0].tolist() == ours.encode(text)
    logits = AutoModelForCausalLM.from_pretrained(folder)(**encoded).logits
    torch.testing.assert_close(logits, ours.module(encoded.input_ids), atol=1e-4, rtol=0)
    (theirs,) = pipeline("text-generation", folder, device="cpu")(
        "The ", max_new_tokens=60, do_sample=False
    )
    assert [theirs["generated_text"]] == ours.generate("The ", length=60, temperature=0)

    run_documented("transformers")
    assert re.fullmatch(r"(?s)The .{50}\n", capsys.readouterr().out)


def test_hf_refuses_what_it_cannot_represent(run):
    with pytest.raises(GptError, match=r"model\.ngram_order: 5, model\.token_shift.*--to onnx"):
        gpt_cli.export(run, "hf", "out")
    assert not list(Path().iterdir())


def test_an_export_never_overwrites(run):
    Path("out").mkdir()
    Path("out/vocab.json").write_text("mine")
    assert (
        "already holds files"
        in gpt("export", "--ckpt", run, "--to", "onnx", "--out", "out", code=1).stderr
    )
    assert Path("out/vocab.json").read_text() == "mine"


def test_a_missing_extra_gives_the_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    monkeypatch.delitem(sys.modules, "gpt_cli.inference.export.to_onnx", raising=False)
    with pytest.raises(GptError, match=r'pip install -e "\.\[export\]"'):
        gpt_cli.export(run, "onnx", "out")


def test_the_onnx_file_of_a_list_describes_itself(train, names_file):
    import onnx

    run = train(names_file, data__format="lines", model__preset="classic", model__n_layer=0)
    saved = onnx.load(gpt_cli.export(run, "onnx", "out") / "model.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in saved.metadata_props}
    assert facts.pop("vocabulary") == sorted(set(names_file.read_text()))
    assert facts == {
        "block_size": 16,
        "format": "lines",
        "mark": "\n",
        "opening": "\n",
        "categories": {},
    }


def test_the_hf_folder_is_ordinary_and_stops_at_its_last_position(classic_run):
    from transformers import AutoModelForCausalLM, pipeline

    folder = gpt_cli.export(classic_run, "hf", "out")
    Path("plain").touch()
    assert {file.stat().st_mode for file in folder.iterdir()} == {Path("plain").stat().st_mode}
    assert (
        AutoModelForCausalLM.from_pretrained(folder).generate(torch.ones(1, 5).long()).size(1) == 16
    )
    assert len(pipeline("text-generation", str(folder))("The ")[0]["generated_text"]) == 16
