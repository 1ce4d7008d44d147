"""The command completes options, and ends cleanly after a mistake or an early Ctrl-C."""

from pathlib import Path

import pytest

from tests.samples import gpt


@pytest.mark.posix
def test_the_shell_completes_an_option():
    asking = {"_GPT_COMPLETE": "complete_bash", "COMP_WORDS": "gpt sample --te", "COMP_CWORD": "2"}
    assert gpt(env=asking).stdout.split() == ["--temperature"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent.yaml", "no config absent.yaml"),
        ("train absent.txt", "no file or folder"),
        ("train a.txt --set steps", "KEY=VALUE"),
        ("train a.txt --time soon", "such as 90s"),
        ("sample --ckpt absent", "no checkpoint or run folder absent"),
        ("sample --ckpt . --top-p 5", "--top-p"),
        ("init nothing", "Choose from: bigram"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    done = gpt(*arguments.split(), code=1)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize("module", ["typer", "torch"])
def test_ctrl_c_during_start_up_is_quiet(module, text_file):
    Path(f"{module}.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n"
        "except BaseException:\n    raise ImportError('half imported')\n"
    )
    assert gpt("train", text_file, code=130, env={}).stderr == ""
