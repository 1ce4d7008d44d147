"""Training and sampling work on a real GPU. `make test-gpu` runs these tests."""

import pytest
import torch

import gpt_cli
from gpt_cli import GptError
from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Batches
from gpt_cli.device import choose_device
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.step import Trainer
from tests.samples import TINY, metrics, random_model

pytestmark = pytest.mark.cuda
presets = pytest.mark.parametrize("preset", ["modern", "classic"])


def final_loss(run):
    return metrics(run)[-1]["val_loss"]


def test_auto_takes_a_gpu():
    assert choose_device("auto").type == "cuda"


@presets
@pytest.mark.parametrize("products", ["ieee", "tf32"])
def test_the_trial_accepts_a_sound_gpu(train, preset, products, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", products)
    train(train__device="cuda", model__preset=preset, model__n_embd=384, model__n_layer=6)


@presets
@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16", "fp16"])
def test_each_precision_learns_and_its_checkpoint_scores_alike_on_the_cpu(train, preset, precision):
    run = train(
        train__device="cuda", model__preset=preset, train__precision=precision, train__steps=250
    )
    assert final_loss(run) < 0.9
    assert gpt_cli.load(run, "cpu").evaluate().loss == pytest.approx(final_loss(run), abs=0.005)


@presets
def test_a_compiled_run_reaches_the_loss_of_an_eager_one(train, preset, capsys):
    settings = {"train__device": "cuda", "model__preset": preset}
    compiled, eager = (final_loss(train(train__compile=on, **settings)) for on in (True, False))
    assert "could not be compiled" not in capsys.readouterr().err
    assert compiled == pytest.approx(eager, abs=0.01)


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_across_devices(train, devices):
    steady = {"optim__cooldown": 0, "optim__weight_decay": 0, "model__dropout": 0}
    run = train(train__device=devices[0], **steady)
    train(resume=True, train__out_dir=run, train__device=devices[1], train__steps=24, **steady)
    assert final_loss(run) == pytest.approx(final_loss(train(train__steps=24, **steady)), abs=0.01)


@pytest.mark.parametrize("which", ["run", "classic_run", "names_run"])
def test_sampling_matches_the_cpu(which, request):
    gpu, cpu = (gpt_cli.load(request.getfixturevalue(which), name) for name in ("cuda", "cpu"))
    assert gpu.generate(length=40, temperature=0) == cpu.generate(length=40, temperature=0)
    assert gpu.generate(num_samples=30, seed=0) == gpu.generate(num_samples=30, seed=0)


@presets
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_gpu(run, preset, precision):
    corpus = gpt_cli.load(run).corpus
    model = random_model(len(corpus.vocabulary), preset=preset, dropout=0.1).cuda().train()
    trainer = Trainer(model, validate(TINY | {"data.path": "x"}), precision, Ranks())
    batches = Batches(corpus.train, 12, 8, seed=0)
    trainer.step(batches.at(0), 0, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = trainer.step(batches.at(1), 1, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures.isfinite().all()


def test_out_of_memory_gets_advice(train):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4, 0)
    try:
        with pytest.raises(GptError, match=r"Out of memory\. Lower"):
            train(train__device="cuda:0", model__n_embd=2048)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
