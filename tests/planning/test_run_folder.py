"""A new run gets a folder of its own, and overwrites nothing."""

from pathlib import Path

import pytest

from gpt_cli import GptError


def test_a_new_run_never_overwrites(train):
    Path("runs/prose-2023").mkdir(parents=True)  # another text's
    runs = [train(train__out_dir=None, train__steps=steps) for steps in (1, 2, 3)]
    assert [run.relative_to(Path.cwd()).name for run in runs] == ["prose", "prose-2", "prose-3"]
    assert train(resume=True, train__out_dir=None, train__steps=4) == runs[2]
    with pytest.raises(GptError, match="holds a run already"):
        train(train__out_dir=runs[0])
    Path("config.yaml").write_text("mine")
    with pytest.raises(GptError, match="would overwrite"):
        train(resume=True, train__out_dir=".")
    assert Path("config.yaml").read_text() == "mine"


def test_a_run_that_never_began_takes_no_name(train):
    with pytest.raises(GptError, match="no file"):
        train("absent.txt", train__out_dir=None)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("resume", [False, True])
def test_another_programs_folder_is_left_alone(train, resume):
    theirs = {"metrics.jsonl": '{"step": 5}\n', "config.yaml": "lr: 3\n", "run.json": "{}"}
    Path("theirs").mkdir()
    for name, content in theirs.items():
        Path("theirs", name).write_text(content)
    with pytest.raises(GptError, match="not a run's"):
        train(train__out_dir="theirs", resume=resume)
    assert {file.name: file.read_text() for file in Path("theirs").iterdir()} == theirs
