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
from gpt_cli.model.embedding import Embedding
from tests.samples import ROOT, gpt, invented_names, prose

RUN_ONNX = """
import json, sys, numpy, onnxruntime
whole, step = (onnxruntime.InferenceSession(f"out/{name}.onnx") for name in ("model", "step"))

def by_steps(ids):
    cache = {}
    for past in step.get_inputs()[1:]:
        shape = [0 if size == "past_length" else size for size in past.shape]
        cache[past.name] = numpy.zeros(shape, "int64" if "int64" in past.type else "float32")
    for id_ in ids:
        logits, *presents = step.run(None, {"input_ids": [[id_]], **cache})
        cache = dict(zip(cache, presents))
        yield logits[0, 0].tolist()

for batch in json.load(sys.stdin):
    at_once = whole.run(["logits"], {"input_ids": batch})[0].tolist()
    print(json.dumps([at_once, [list(by_steps(ids)) for ids in batch]]))
assert "gpt_cli" not in sys.modules
"""


def assert_onnx_gives_the_same_logits(model, batches):
    """Checks both graphs in the folder `out`, in a process that never imports our code."""
    inputs = json.dumps([ids.tolist() for ids in batches])
    printed = subprocess.check_output([sys.executable, "-c", RUN_ONNX], input=inputs, text=True)
    for ids, line in zip(batches, printed.splitlines(), strict=True):
        for logits in json.loads(line):
            np.testing.assert_allclose(logits, model.module(ids).detach(), atol=1e-3)


def run_documented(library):
    """Runs the lines of docs/export.md that use a library; they print what they generate."""
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs" / "export.md").read_text("utf-8")
    )
    (code,) = [block for block in blocks if library in block]
    exec(code, {})


@pytest.fixture
def fine_tuned_run(train):
    """Returns a run with the optional layers and two n-gram tables, which fill most of its file."""
    layers = {"model__n_layer": 1, "model__positions": "rope", "model__activation": "swiglu"}
    layers |= {"model__tally": True, "model__ngram_outline": True, "model__word_rows": 64}
    base = train(train__steps=40, **layers)
    Path("new.txt").write_text(prose(100, seed=1).replace("cat", "rat"), encoding="utf-8")
    return train("new.txt", train__init_from=base, model__ngram_entries=2**20, **layers)


@pytest.fixture(scope="module")
def list_run(train, tmp_path_factory):
    """Returns a classic run on names whose last letter tells their category."""
    rows = [f"{name}k,hard\n{name}a,soft\n" for name in invented_names(300)]
    path = tmp_path_factory.mktemp("list") / "names.csv"
    path.write_text("name,kind\n" + "".join(rows))
    return train(path, data__by="kind", model__preset="classic", model__n_layer=1)


def test_onnx_gives_our_logits_without_us(fine_tuned_run, capsys):
    model = gpt_cli.load(fine_tuned_run, "cpu")
    gpt_cli.export(fine_tuned_run, "onnx", "out")
    assert json.loads(Path("out/vocab.json").read_text()) == list(model.vocabulary.characters)
    batches = [
        torch.randint(len(model.vocabulary), shape) for shape in [(1, 1), (3, 2), (1, 7), (5, 16)]
    ]
    batches.append(torch.tensor([model.encode("cat. cat. cat. c")]))
    known = model.encode(prose(40))[:256]  # The table has counts for these contexts.
    batches.append(torch.tensor(known).view(16, 16))
    assert_onnx_gives_the_same_logits(model, batches)
    checkpoint_size = (fine_tuned_run / "best.safetensors").stat().st_size
    for file in Path("out").glob("*.onnx"):  # The tables stay packed.
        assert file.stat().st_size < 1.5 * checkpoint_size
        for private in (fine_tuned_run.parent, ROOT, "site-packages"):
            assert str(private).encode() not in file.read_bytes()

    Path("out").rename("onnx-model")
    run_documented("onnxruntime")
    assert len(capsys.readouterr().out) >= 5 * 16


def test_the_onnx_files_of_a_list_describe_it_and_its_categories(list_run):
    import onnx

    model, out = gpt_cli.load(list_run, "cpu"), gpt_cli.export(list_run, "onnx", "out")
    facts = json.loads((out / "metadata.json").read_text())
    for name in ("model.onnx", "step.onnx"):
        stored = onnx.load(out / name).metadata_props
        assert {entry.key: json.loads(entry.value) for entry in stored} == facts
    listed = json.loads((out / "categories.json").read_text())
    assert {name: each["size"] for name, each in listed.items()} == model.categories
    assert facts == {
        "vocabulary": list(model.vocabulary.characters),
        "block_size": 16,
        "format": "records",
        "mark": "\u2029",
        "opening": "\u2029",
        "categories": listed,
    }
    ids = torch.tensor([[listed["hard"]["id"], *model.encode("\u2029ba")]])
    assert_onnx_gives_the_same_logits(model, [ids])


def test_a_layer_that_ignores_the_cache_still_gives_the_right_steps(train, monkeypatch):
    forward = Embedding.forward
    monkeypatch.setattr(Embedding, "forward", lambda *arguments: forward(*arguments).cumsum(1))
    run = train(model__preset="classic", model__n_layer=0)
    gpt_cli.export(run, "onnx", "out")
    assert_onnx_gives_the_same_logits(gpt_cli.load(run, "cpu"), [torch.randint(9, (2, 16))])


def test_hf_carries_the_categories_and_never_samples_a_category_token(list_run):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    out = gpt_cli.export(list_run, "hf", "out")
    listed = json.loads((out / "categories.json").read_text())
    suppressed = AutoModelForCausalLM.from_pretrained(out).generation_config.suppress_tokens
    assert suppressed == sorted(each["id"] for each in listed.values())
    start = AutoTokenizer.from_pretrained(out)(listed["soft"]["character"] + "\u2029").input_ids
    assert start == gpt_cli.load(list_run).tokenizer.encode_window("", ["soft"], 16)[0].tolist()


def test_the_runtime_options_are_only_for_a_page(run):
    with pytest.raises(GptError, match="only for a web page"):
        gpt_cli.export(run, "onnx", "out", offline=True)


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
    with pytest.raises(GptError, match=r"model\.ngram_order: 5, model\.token_shift.*onnx format"):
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


def test_the_hf_folder_is_ordinary_and_stops_at_its_last_position(classic_run):
    from transformers import AutoModelForCausalLM, pipeline

    folder = gpt_cli.export(classic_run, "hf", "out")
    Path("plain").touch()
    assert {file.stat().st_mode for file in folder.iterdir()} == {Path("plain").stat().st_mode}
    assert (
        AutoModelForCausalLM.from_pretrained(folder).generate(torch.ones(1, 5).long()).size(1) == 16
    )
    assert len(pipeline("text-generation", str(folder))("The ")[0]["generated_text"]) == 16
