"""Each fast path against the plain formula, gradients included."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Windows
from gpt_cli.inference import decoding_form
from gpt_cli.model.layers import Dropout, Linear, SparseLookup
from gpt_cli.training.optimizer import AdamW, Muon, Optimizer, RowAdagrad, orthogonalise
from gpt_cli.training.ranks import Ranks
from gpt_cli.training.trainer import LossScale, Trainer
from tests.samples import random_model


def gradients(output, inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return [g.to_dense() for g in torch.autograd.grad((output * weights).sum(), inputs)]


@pytest.mark.parametrize("bias", [False, True])
def test_linear_as_a_convolution(bias):
    layer, x = Linear(24, 40, bias), torch.randn(5, 30, 24, requires_grad=True)
    fast, plain, inputs = layer(x), F.linear(x, layer.weight, layer.bias), [x, *layer.parameters()]
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(fast, inputs), gradients(plain, inputs), atol=1e-4, rtol=0)


def test_sparse_lookup():
    table = torch.randn(50, 8, requires_grad=True)
    rows, weights = torch.randint(30, (3, 7, 4)), F.dropout(torch.ones(3, 7, 4))
    fast, plain = (
        SparseLookup.apply(table, rows, weights),
        (table[rows] * weights[..., None]).sum(2),
    )
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(fast, [table]), gradients(plain, [table]))


@pytest.mark.parametrize("preset", ["modern", "classic"])
def test_explicit_attention_against_the_fused_kernel(preset):
    model, ids = random_model(preset=preset, ngram_dropout=0).double(), torch.randint(11, (4, 12))
    fused, explicit, inputs = model(ids), model.train()(ids), list(model.parameters())
    torch.testing.assert_close(explicit, fused)
    torch.testing.assert_close(gradients(explicit, inputs), gradients(fused, inputs))


@pytest.mark.parametrize("preset", ["modern", "classic"])
def test_bf16_against_fp32(preset):
    model, ids = random_model(preset=preset, ngram_dropout=0).train(), torch.randint(11, (8, 12))
    with torch.autocast("cpu", torch.bfloat16):
        half = model(ids)
    inputs = list(model.parameters())
    for found, exact in zip(gradients(half, inputs), gradients(model(ids), inputs), strict=True):
        assert F.cosine_similarity(found.flatten(), exact.flatten(), 0) > 0.98


def test_a_large_model_decodes_in_bf16_and_stays_as_it_was(monkeypatch):
    monkeypatch.setattr(decoding_form, "LARGE", 0)
    monkeypatch.setattr(decoding_form, "choose_precision", lambda *_: "bf16")
    model, ids = random_model(), torch.randint(11, (4, 12))
    half, exact = decoding_form.for_decoding(model)(ids), model(ids)
    assert (half.dtype, exact.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(half.float().softmax(-1), exact.softmax(-1), atol=0.03, rtol=0)
    assert torch.equal(decoding_form.for_decoding(model, exact=True)(ids), exact)


@pytest.mark.parametrize("p", [0.01, 0.2, 0.9])
def test_dropout_rate_scale_gradient_and_independence(p):
    torch.manual_seed(0)
    x = torch.ones(999, 1001, requires_grad=True)
    y, again = Dropout(p)(x), Dropout(p)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    dropped = (y == 0).flatten().numpy()
    assert dropped.mean() == pytest.approx(p, abs=4 * (p * (1 - p) / 1e6) ** 0.5)
    others = [np.roll(dropped, lag) for lag in (1, 2, 3, 4, 1001)] + [
        (again == 0).flatten().numpy()
    ]
    assert max(abs(np.corrcoef(dropped, other)[0, 1]) for other in others) < 0.005


def test_adamw_is_torchs():
    ours, theirs = torch.ones(5, 3), torch.ones(5, 3)
    rule = AdamW([ours], lr=0.1, weight_decay=0.3)
    reference = torch.optim.AdamW([theirs], 0.05, AdamW.BETAS, AdamW.EPSILON, weight_decay=0.3)
    for step in range(5):
        ours.grad = theirs.grad = torch.randn(5, 3)
        rule.update(step, 0.5)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_muon_is_torchs():
    torch.manual_seed(0)
    ours = [torch.randn(shape) for shape in [(8, 16), (8, 16), (24, 8)]]
    theirs = [matrix.clone() for matrix in ours]
    rule = Muon(ours, lr=0.1, weight_decay=0.3, dtype=torch.float32)
    reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.3, momentum=Muon.MOMENTUM)
    for step in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        rule.update(step, 1.0)
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)  # torch's iterates in bf16
    values = torch.linalg.svdvals(orthogonalise(torch.randn(2, 30, 10)))
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("sparse", [False, True])
def test_row_adagrad_follows_its_formula(sparse):
    table, expected, sums = torch.ones(6, 4), torch.ones(6, 4), torch.zeros(6, 1)
    rule = RowAdagrad(table, lr=0.3, decay=0.01)
    for step in range(16):
        grad = torch.randn(6, 4) * (torch.rand(6, 1) < 0.5)
        sums += grad.square().mean(1, keepdim=True)
        expected -= 0.3 * grad / (sums + 1e-10).sqrt()
        table.grad = grad.to_sparse(1) if sparse else grad
        rule.update(step, 1.0)
    torch.testing.assert_close(table, expected * 0.99**16)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_every_matrix_of_the_blocks_decays_and_no_norm_or_bias_does(name):
    model = random_model(preset="classic")
    before = {key: value.clone() for key, value in model.state_dict().items()}
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    config = validate({"data.path": "x", "optim.name": name, "optim.weight_decay": 1})
    Optimizer(model, config.optim, torch.float32).update(0, 1.0)
    for key, value in model.state_dict().items():
        if value.dim() == 1:
            assert torch.equal(value, before[key])
        elif key.startswith("blocks"):
            torch.testing.assert_close(value, before[key] * (1 - config.optim.lr))


@pytest.mark.parametrize("micro_batch_size", [None, 1, 4])
@pytest.mark.parametrize("clip", [0, 0.1])
def test_a_step_has_the_clipped_gradient_of_the_mean_loss(micro_batch_size, clip):
    """With windows of unequal length, however many passes it takes."""
    model, plain = random_model(ngram_dropout=0).train(), random_model()
    ids = torch.randint(11, (100,))
    batch = Windows(ids.numpy(), np.arange(6) * 13, np.array([12, 3, 7, 12, 1, 5]))
    spans = [ids[s : s + n + 1] for s, n in zip(batch.starts, batch.lengths, strict=True)]
    loss = sum(F.cross_entropy(plain(s[None, :-1])[0], s[1:], reduction="sum") for s in spans) / 40
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), clip or torch.inf)

    settings = {"data.path": "x", "model.block_size": 12, "optim.grad_clip": clip}
    config = validate(settings | {"train.micro_batch_size": micro_batch_size})
    trainer, found = Trainer(model, config, "fp32", Ranks()), []
    trainer.optimizer.update = lambda *_: found.extend(
        p.grad.to_dense() for p in model.parameters()
    )
    torch.testing.assert_close(trainer.step(batch, 0, 1.0), torch.stack([loss, norm]))
    torch.testing.assert_close(found, [p.grad for p in plain.parameters()])


def test_loss_scale_unscales_and_backs_off_after_an_overflow():
    scale, grads = LossScale(torch.device("cpu")), [torch.tensor([2.0**16]), torch.tensor([0.0])]
    scale.remove_from(grads)
    assert grads[0] == 1 and scale.scale > 2**16
    grads[1] += torch.inf
    scale.remove_from(grads)
    assert grads == [0, 0] and scale.scale == pytest.approx(2**15, rel=0.01)
