"""The optimisers and the training step agree with torch's own or with a formula."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from gpt_cli import GptError
from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.training import optimizer
from gpt_cli.training.adamw_and_muon import AdamW, Muon, orthogonalise
from gpt_cli.training.distributed import Ranks
from gpt_cli.training.optimizer import Optimizer
from gpt_cli.training.step import LossScale, Trainer
from tests.samples import random_model


def test_adamw_takes_the_same_steps_as_torchs():
    ours, theirs = torch.ones(5, 3), torch.ones(5, 3)
    our_optimizer = AdamW([ours], lr=0.05, weight_decay=0.3)
    reference = torch.optim.AdamW([theirs], 0.05, AdamW.BETAS, AdamW.EPSILON, weight_decay=0.3)
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(5, 3)
        our_optimizer.step()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_muon_takes_the_same_steps_as_torchs():
    torch.manual_seed(0)
    ours = [torch.randn(shape) for shape in [(8, 16), (8, 16), (24, 8)]]
    theirs = [matrix.clone() for matrix in ours]
    our_optimizer = Muon(ours, lr=0.1, weight_decay=0.3, dtype=torch.float32)
    reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.3, momentum=Muon.MOMENTUM)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        our_optimizer.step()
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)  # torch's iterates in bf16
    values = torch.linalg.svdvals(orthogonalise(torch.randn(2, 30, 10)))
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_every_matrix_of_the_blocks_decays_and_no_norm_or_bias_does(name):
    model = random_model(preset="classic")
    before = {key: value.clone() for key, value in model.state_dict().items()}
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    config = validate({"data.path": "x", "optim.name": name, "optim.weight_decay": 1})
    Optimizer(model, config, "fp32").update(1.0)
    for key, value in model.state_dict().items():
        if value.dim() == 1:
            assert torch.equal(value, before[key])
        elif key.startswith("blocks"):
            torch.testing.assert_close(value, before[key] * (1 - config.optim.lr))


@pytest.mark.parametrize("micro_batch_size", [None, 1, 4])
@pytest.mark.parametrize("clip", [0, 0.1])
def test_a_step_has_the_clipped_gradient_of_the_mean_loss(micro_batch_size, clip):
    """The windows are unequal, the number of micro-batches varies, and the head's loss counts."""
    model, plain = random_model().train(), random_model()
    ids = torch.randint(11, (100,))
    batch = Windows(Split(ids.numpy()), np.arange(6) * 13, np.array([12, 3, 7, 12, 1, 5]))
    spans = [ids[s : s + n + 1] for s, n in zip(batch.starts, batch.lengths, strict=True)]
    targets, of_head = torch.cat([span[1:] for span in spans]), []
    plain.head.register_forward_hook(lambda head, inputs, logits: of_head.append(logits[0]))
    loss = F.cross_entropy(torch.cat([plain(span[None, :-1])[0] for span in spans]), targets)
    (loss + 0.3 * F.cross_entropy(torch.cat(of_head), targets)).backward()
    norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), clip or torch.inf)

    settings = {"data.path": "x", "model.block_size": 12, "optim.grad_clip": clip}
    config = validate(settings | {"train.micro_batch_size": micro_batch_size})
    trainer, found = Trainer(model, config, "fp32", Ranks()), []
    trainer.optimizer.update = lambda *_: found.extend(p.grad for p in model.parameters())
    torch.testing.assert_close(trainer.step(batch, 0, 1.0), torch.stack([loss, norm]))
    torch.testing.assert_close(found, [p.grad for p in plain.parameters()])


def test_loss_scale_unscales_and_backs_off_after_an_overflow():
    scale, grads = LossScale(torch.device("cpu")), [torch.tensor([2.0**16]), torch.tensor([0.0])]
    scale.remove_from(grads)
    assert grads[0] == 1 and scale.scale > 2**16
    grads[1] += torch.inf
    scale.remove_from(grads)
    assert grads == [0, 0] and scale.scale == pytest.approx(2**15, rel=0.01)


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
def test_the_schedules_factor_scales_every_weights_update(name):
    config = validate({"data.path": "x", "optim.name": name, "optim.lr": 0.02})
    moves = []
    for factor in (1.0, 0.25):
        model = random_model().double()
        before = [weight.detach().clone() for weight in model.parameters()]
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        Optimizer(model, config, "fp32").update(factor)
        moves.append([(w - b) / factor for w, b in zip(model.parameters(), before, strict=True)])
    assert all(move.abs().min() > 0 for move in moves[0])
    torch.testing.assert_close(*moves)


def test_an_optimiser_that_misses_a_weight_is_refused(monkeypatch):
    def forgetful(groups, config, precision):
        return [torch.optim.SGD(groups.decayed, 0.1)]

    monkeypatch.setitem(optimizer.OPTIMISERS, "mine", forgetful)
    with pytest.raises(GptError, match=r"blocks\.0\.shift1\.share"):
        Optimizer(random_model(), validate({"data.path": "x", "optim.name": "mine"}), "fp32")
    with pytest.raises(GptError, match="one of muon, adamw"):
        Optimizer(random_model(), validate({"data.path": "x", "optim.name": "adma"}), "fp32")


def test_dropout_differs_by_seed_step_and_rank_and_by_nothing_else():
    batch = Windows(Split(np.arange(13) % 11), np.zeros(2, int), np.full(2, 12))

    def loss(seed=1, step=0, rank=0):
        config = validate({"data.path": "x", "model.block_size": 12, "train.seed": seed})
        trainer = Trainer(random_model(dropout=0.5), config, "fp32", Ranks())
        trainer.ranks = Ranks(rank, size=2)
        torch.seed()
        return trainer.step(batch, step, 1.0)[0].item()

    assert len({loss(), loss(), loss(seed=2), loss(step=1), loss(rank=1)}) == 4
