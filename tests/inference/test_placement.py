"""A model is loaded on an accelerator only if that is sound and worth it."""

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.inference.sampling import decoding_model


def test_auto_loads_a_small_model_on_the_cpu_without_a_trial(run, accelerator):
    assert not gpt_cli.load(run).module.is_accelerated and accelerator.seconds == 0
    assert gpt_cli.load(run, "mps").module.is_accelerated


@pytest.mark.parametrize(
    ("fault", "slowdown", "taken"),
    [(None, 1.2, True), (None, 2, False), ("wrong", 0.1, False), ("raises", 0.1, False)],
)
def test_auto_loads_a_large_model_only_on_a_sound_accelerator(
    run, accelerator, monkeypatch, capsys, fault, slowdown, taken
):
    monkeypatch.setattr(decoding_model, "LARGE", 0)
    accelerator.fault, accelerator.slowdown = fault, slowdown
    assert gpt_cli.load(run).module.is_accelerated == taken
    assert ("Using the CPU." in capsys.readouterr().err) != taken
    if fault:
        with pytest.raises(GptError, match="pass device cpu"):
            gpt_cli.load(run, "mps")
