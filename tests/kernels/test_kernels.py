"""These tests check each kernel against the plain code, and that edited code is left alone."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from gpt_cli.kernels import attention, cpu_layers, one_position
from gpt_cli.kernels.cpu_layers import Dropout, EmbeddingBag, Linear
from gpt_cli.kernels.install import fast_copy, has_plain_attention, install_kernels
from gpt_cli.model.attention import AttentionCore
from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.positions import Alibi
from gpt_cli.model.modern.repeats import Repeats
from gpt_cli.source_code import current_source_hash
from tests.samples import random_model

presets = pytest.mark.parametrize("preset", ["modern", "classic"])


def with_kernels(model):
    fast = copy.deepcopy(model)
    install_kernels(fast)
    assert not has_plain_attention(fast)
    return fast


def gradients(output, inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad((output * weights).sum(), inputs)


@pytest.mark.parametrize("bias", [False, True])
def test_linear_as_a_convolution_gives_the_plain_output_and_gradients(bias, monkeypatch):
    monkeypatch.setattr(cpu_layers, "CONVOLUTION_IS_FASTER", True)
    layer, x = Linear(24, 40, bias), torch.randn(5, 30, 24, requires_grad=True)
    fast, plain, inputs = layer(x), F.linear(x, layer.weight, layer.bias), [x, *layer.parameters()]
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(fast, inputs), gradients(plain, inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("positions", [1, 21])
def test_the_embedding_bag_gives_the_mean_of_its_rows_and_their_gradients(training, positions):
    bag, rows = EmbeddingBag(50, 8, mode="mean").train(training), torch.randint(30, (positions, 4))
    fast, plain = bag(rows), bag.weight[rows].mean(1)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(fast, [bag.weight]), gradients(plain, [bag.weight]))


def test_the_attention_kernel_matches_the_present_code():
    found = current_source_hash(AttentionCore.forward, Alibi.forward)
    assert found == attention.EXPECTED_HASH, "make the same edit in kernels/attention.py"


@pytest.mark.parametrize("positions", ["alibi", "learned", "rope"])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("chunk", [5, 256])
def test_kernels_keep_the_logits_and_gradients(positions, training, chunk, monkeypatch):
    monkeypatch.setattr(attention, "CHUNK", chunk)
    plain = random_model(positions=positions, block_size=40).double().train(training)
    fast = with_kernels(plain)
    for length in (12, 1, 40, 7):  # The order matters, because a mask is kept between calls.
        ids = torch.randint(11, (4, length))
        found, expected = fast(ids), plain(ids)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            gradients(found, list(fast.parameters())), gradients(expected, list(plain.parameters()))
        )
    with torch.no_grad():
        ids, cache = torch.randint(11, (4, 40)), Cache(40)
        parts = [fast(part, cache) for part in ids.split([7, 1, 19, 1, 12], 1)]
        torch.testing.assert_close(torch.cat(parts, 1), plain(ids))


def test_the_attention_kernel_drops_weights_in_training():
    core = with_kernels(random_model(dropout=0.5).train()).blocks[0].attention.core
    q, v = torch.zeros(4000, 2, 1, 8), torch.ones(4000, 2, 1, 8)
    assert (core(q, q, v) == 0).float().mean() == pytest.approx(0.5, abs=0.03)


@presets
def test_gradients_in_bf16_point_the_same_way_as_in_fp32(preset):
    model = random_model(preset=preset, activation="gelu").train()  # rounding can flip a ReLU
    ids = torch.randint(11, (8, 12))
    fast = with_kernels(model)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast.embedding(ids).dtype == torch.bfloat16
        half = gradients(fast(ids), list(fast.parameters()))
    for found, exact in zip(half, gradients(model(ids), list(model.parameters())), strict=True):
        assert F.cosine_similarity(found.flatten(), exact.flatten(), 0) > 0.98


def test_no_kernel_replaces_what_someone_has_changed(monkeypatch):
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model, ids = random_model(n_layer=3), torch.randint(11, (8, 12))
    first, second, third = model.blocks
    first.feed_forward.up.__class__ = Doubling
    first.feed_forward.out.forward = lambda x: x[..., :16]
    first.attention.core.softmax.register_forward_hook(lambda _, __, weights: weights**2)
    second.attention.core.softmax = nn.Sigmoid()
    third.attention.core.scale = nn.Parameter(torch.tensor(3.0))
    torch.testing.assert_close(fast_copy(model)(ids), model(ids))

    model = random_model()
    monkeypatch.setattr(Alibi, "forward", lambda self, scores, distance: scores * distance)
    torch.testing.assert_close(fast_copy(model)(ids), model(ids))


@pytest.mark.parametrize("p", [0.01, 0.2, 0.9])
def test_dropout_zeroes_its_share_independently_and_scales_the_rest_and_the_gradient(p):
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


@pytest.mark.parametrize("name", ["repeats.hints", "column.embedding"])
def test_a_hook_inside_a_lookup_fires_when_one_position_is_decoded(name):
    model, calls = random_model(line_column=True), []
    model.lookups.get_submodule(name).register_forward_hook(lambda *_: calls.append(name))
    fast, cache = fast_copy(model, for_decoding=True), Cache(3)
    with torch.inference_mode():
        for _ in range(3):
            fast(torch.ones(1, 1, dtype=torch.long), cache)
    assert len(calls) == 3


def test_the_numpy_lookups_replace_the_present_code_and_no_other(monkeypatch):
    found = current_source_hash(*one_position.replaced_code())
    assert found == one_position.EXPECTED_HASH, "make the same edit in kernels/one_position.py"
    model = random_model()
    assert isinstance(fast_copy(model, for_decoding=True).lookups.repeats, one_position.Repeats)
    monkeypatch.setattr(Repeats, "forward", lambda self, ids, contexts, cache: None)
    assert not isinstance(fast_copy(model, for_decoding=True).lookups.repeats, one_position.Repeats)


@pytest.mark.parametrize("streams", [1, 20, 100])  # The last is too many for numpy, at first.
@pytest.mark.parametrize(
    "settings",
    [
        {"line_column": True, "word_rows": 64},
        {"preset": "classic"},
        {"positions": "rope", "ngram_words": 1},
        {"ngram_outline": True},
    ],
)
def test_decoding_with_kernels_gives_the_uncached_logits(settings, streams):
    model, ids = random_model(block_size=80, **settings), torch.randint(4, (streams, 80))
    ids[:, 9:40:7] = 10  # line breaks
    ids[:, 45:75] = 0  # a word longer than any context, which also repeats itself
    fast, cache = fast_copy(model, for_decoding=True), Cache(80)
    with torch.inference_mode():
        expected = model(ids)
        for at in range(80):  # On the way the cache grows, and some sequences are dropped.
            if at == 40:
                cache.select(rows := torch.arange(streams)[-17:])
                ids, expected = ids[rows], expected[rows]
            found = fast(ids[:, at : at + 1], cache)[:, 0]
            torch.testing.assert_close(found, expected[:, at], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("settings", [{"tally": True}, {"preset": "classic"}])
def test_decoding_in_bf16_gives_the_uncached_probabilities(settings, monkeypatch):
    monkeypatch.setattr("gpt_cli.kernels.attention.MANY_KEYS", 100)
    model, ids = random_model(block_size=80, **settings), torch.randint(4, (5, 80))
    fast, cache = fast_copy(model, torch.bfloat16), Cache(80)
    with torch.inference_mode():
        found = torch.cat([fast(ids[:, at : at + 1], cache) for at in range(80)], 1).float()
        torch.testing.assert_close(found.softmax(-1), model(ids).softmax(-1), atol=0.05, rtol=0)
