"""The Python API raises one kind of error, has no side effects, and shares nothing private."""

import getpass
import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from tests.samples import ROOT, TINY, prose

MISTAKES = [
    "train(None)",
    "train('absent.txt')",
    "train(text, ['train.steps'])",
    "train(text, {3: 4})",
    "train('folder.yaml')",
    "train('x' * 5000)",
    "load(3)",
    "load(run, 'gpu')",
    "load(run, data=5)",
    "load(run, data='absent.txt').evaluate()",
    "compare([None])",
    "compare('absent')",
    "export(run, 'onnx', text / 'out')",
    "export(run, None, 'out')",
    "model.generate(None)",
    "model.generate(['The'])",
    "model.encode(5)",
    "model.decode([999])",
    "model.decode([-1])",
    "model.decode('The')",
    "model.evaluate(text)",
    "model.evaluate_file('absent.txt')",
    "model.evaluate_file(text, 'no such encoding')",
    "list(model.evaluate_lines([3]))",
    "model.evaluate_lines(text)",
    "model.novelty('x')",
]


@pytest.mark.parametrize("call", MISTAKES)
def test_every_mistake_is_a_gpt_error(call, run, text_file):
    Path("folder.yaml").mkdir()
    with pytest.raises(GptError):
        eval(call, vars(gpt_cli) | {"run": run, "text": text_file, "model": gpt_cli.load(run)})


def test_a_lone_string_or_path_is_not_a_list(run):
    assert gpt_cli.compare(run) == gpt_cli.compare(str(run)) == gpt_cli.compare([run])
    model = gpt_cli.load(run)
    assert list(model.evaluate_lines("The cat")) == list(model.evaluate_lines(["The cat"]))


def test_loading_and_sampling_leave_the_process_alone(run, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda *_: pytest.fail("the allocator was tuned"))
    monkeypatch.setattr("torch.set_num_threads", lambda *_: pytest.fail("threads were set"))
    model = gpt_cli.load(run)
    assert model.generate(length=3) and model.evaluate("The cat").characters == 6
    assert all("kernels" not in type(layer).__module__ for layer in model.module.modules())


def test_a_default_run_does_not_import_the_compiler(text_file):
    code = f"""
import sys, gpt_cli
settings = {TINY!r} | {{"train.time": 600, "train.sample_length": 5, "train.precision": "auto"}}
gpt_cli.load(gpt_cli.train({str(text_file)!r}, settings)).generate(length=3)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_what_is_shared_holds_nothing_private(train, classic_run, tmp_path):
    home = tmp_path / "home" / "ada-private"
    home.mkdir(parents=True)
    (home / "diary.txt").write_text(prose(), encoding="utf-8")
    (home / "held.txt").write_text(prose(30, seed=1), encoding="utf-8")
    run = train(
        home / "diary.txt", data__url="https://example.com/t?token=SECRET", train__sample_length=5,
        data__val_path=home / "held.txt", train__init_from=classic_run, train__out_dir=home / "r",
    )  # fmt: skip
    shared = [file for file in run.iterdir() if file.name not in ("config.yaml", "run.json")]
    shared += gpt_cli.export(run, "hf", home / "hf").iterdir()
    private = ["SECRET", "ada-private", "diary", "site-packages", tmp_path.parent, ROOT]
    private += [f"{Path.home()}/", f"/{getpass.getuser()}/"]
    assert len(shared) > 10 and json.loads((run / "run.json").read_text())
    for file in shared:
        content = file.name.encode() + file.read_bytes()
        assert not [secret for secret in private if str(secret).encode() in content], file
