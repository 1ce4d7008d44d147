"""The samples and pictures that a run shows never get in the way of training."""

import pytest

import gpt_cli
from gpt_cli.reporting import preview
from tests.accelerator import ACCELERATOR


def test_a_small_models_preview_is_sampled_on_the_cpu(run, accelerator, monkeypatch):
    loaded = gpt_cli.load(run, "cpu")
    expected = preview.preview_text(loaded.module, loaded.tokenizer, 20)
    accelerator.fault = "raises"
    monkeypatch.setattr(preview, "device_of", lambda model: ACCELERATOR)
    model = loaded.module.to(ACCELERATOR)
    assert preview.preview_text(model, loaded.tokenizer, 20) == expected
    assert model.is_accelerated


@pytest.mark.parametrize(
    "broken",
    [
        "gpt_cli.reporting.reporter.preview_text",
        "gpt_cli.reporting.reporter.preview_attention",
        "gpt_cli.reporting.dashboard.Dashboard._write",
    ],
)
def test_a_failing_picture_costs_a_notice_and_no_step(train, monkeypatch, capsys, broken):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    run = train(train__sample_length=9, train__steps=3, train__eval_interval=1)
    assert capsys.readouterr().err.count("failed, and training goes on: ZeroDivisionError") == 1
    assert gpt_cli.load(run / "last.safetensors").progress.step == 3
