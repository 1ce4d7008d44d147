"""The Transformer agrees with references and formulas, and is causal."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gpt_cli
from gpt_cli import GptError
from gpt_cli.config.schema import ModelConfig
from gpt_cli.inference.inspection import attention_maps
from gpt_cli.kernels.install import fast_copy
from gpt_cli.model.block import Block
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from tests.samples import FIXTURES, random_model

OPTIONS = [
    {},
    {"norm_position": "post"},
    {"positions": "learned"},
    {"positions": "alibi"},
    {"attention_scale": "head"},
    {"attention_scale": "width"},
    {"bias": True},
    {"bias": False},
    {"token_shift": True, "ngram_order": 1},
    {"token_shift": False, "ngram_order": 3},
    {"positions": "rope"},
    {"activation": "gelu"},
    {"activation": "swiglu"},
    {"n_layer": 0},
    {"recall": True, "repeats": True, "ngram_words": 1, "tally": True},
    {"ngram_outline": True, "base_ngram_entries": 512},
    {"ff_ratio": 1, "ngram_order": 16},
]
every_model = pytest.mark.parametrize(
    "settings", [{"preset": p} | o for p in ("modern", "classic") for o in OPTIONS], ids=str
)


@pytest.mark.parametrize("training", [False, True])
def test_classic_block_matches_the_reference(training):
    reference = json.loads((FIXTURES / "classic_block.json").read_text())
    given = {k: torch.tensor(v, dtype=torch.float64) for k, v in reference["weights"].items()}
    parts = [f"{head}.{part}" for part in ("query", "key", "value") for head in range(3)]
    weights = {
        "attention.qkv.weight": torch.cat([given[f"sa_head.heads.{p}.weight"] for p in parts])
    }
    names = {"attention.out": "sa_head.proj", "feed_forward.up": "ffwd.net.0"}
    names |= {"feed_forward.out": "ffwd.net.2", "norm1": "norm1", "norm2": "norm2"}
    for ours, theirs in names.items():
        weights |= {f"{ours}.{kind}": given[f"{theirs}.{kind}"] for kind in ("weight", "bias")}
    block = Block(ModelConfig(preset="classic", n_embd=12, n_head=3)).double().train(training)
    block.load_state_dict(weights)
    assert sum(p.numel() for p in block.parameters()) == 12 * 12**2 + 10 * 12

    x = torch.tensor(reference["input"], dtype=torch.float64, requires_grad=True)
    y = block(x)
    y.square().sum().backward()
    for found, name in ((y, "output"), (x.grad, "input_gradient_of_sum_of_squared_output")):
        expected = torch.tensor(reference[name], dtype=torch.float64)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("position", ["pre", "post"])
def test_block_matches_torchs_encoder_layer(position):
    model = random_model(preset="classic", norm_position=position, attention_scale="head")
    block = model.blocks[0].double()
    layer = nn.TransformerEncoderLayer(
        16, 2, 64, 0.0, batch_first=True, norm_first=position == "pre"
    )
    layer.double()
    layer.norm1, layer.norm2 = block.norm1, block.norm2
    layer.linear1, layer.linear2 = block.feed_forward.up, block.feed_forward.out
    layer.self_attn.in_proj_weight = block.attention.qkv.weight
    layer.self_attn.out_proj = block.attention.out
    x = torch.randn(3, 9, 16, dtype=torch.float64)
    mask = nn.Transformer.generate_square_subsequent_mask(9, dtype=torch.float64)
    torch.testing.assert_close(block(x), layer(x, mask), rtol=0, atol=1e-10)


def test_the_counts_of_a_random_model_change_every_prediction():
    """If the counts changed nothing, tests would pass with a lookup that finds nothing."""
    model, ids = random_model(), torch.randint(11, (3, 12))
    with_counts = model(ids)
    model.lookups.table("text").entries.zero_()
    assert (with_counts - model(ids)).abs().amax(-1).min() > 0.01


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_later_characters_change_no_earlier_logit(settings, training):
    model = random_model(**settings).train(training)
    ids = torch.randint(11, (2, 12))
    for cut in (1, 5, 11):
        changed = torch.cat([ids[:, :cut], (ids[:, cut:] + 1) % 11], 1)
        before, after = model(ids), model(changed)
        assert torch.equal(before[:, :cut], after[:, :cut])
        assert not torch.allclose(before[:, cut], after[:, cut])


@every_model
@pytest.mark.parametrize("mode", ["plain", "training", "autocast", "kernels"])
def test_cached_decoding_gives_the_logits_of_the_full_pass(settings, mode):
    model, cache = random_model(**settings).train(mode == "training"), Cache(12)
    ids = torch.randint(11, (3, 12))
    tolerance = {"atol": 0.15, "rtol": 0.02} if mode == "autocast" else {"atol": 2e-5, "rtol": 0}
    decode = fast_copy(model) if mode == "kernels" else model
    for _ in range(2):  # the second time, over what the first left in the buffers
        ids, cache.length = ids.flip(1), 0
        with torch.no_grad(), torch.autocast("cpu", enabled=mode == "autocast"):
            parts = [decode(part, cache) for part in ids.split([3, 1, 1, 4, 1, 2], 1)]
        torch.testing.assert_close(torch.cat(parts, 1).float(), model(ids), **tolerance)


@every_model
def test_the_model_runs_by_itself_on_another_device(settings):
    model = random_model(**settings).to("meta")
    assert model(torch.zeros(2, 5, dtype=torch.long, device="meta")).shape == (2, 5, 11)


def test_bias_does_not_change_the_initial_weights():
    for small, deviation in ((True, 0.05), (False, 1)):
        for bias in (True, False):
            model = GPT(ModelConfig(bias=bias, small_embeddings=small), "x" * 200)
            assert model.embedding.characters.weight.std().item() == pytest.approx(deviation, 0.05)
            probabilities = model(torch.arange(9)[None]).softmax(-1)
            torch.testing.assert_close(probabilities, torch.full((1, 9, 200), 1 / 200))
            x = torch.randn(2, 5, 128)
            torch.testing.assert_close(model.blocks[0](x), x)


def test_rope_turns_each_pair_like_a_complex_number():
    rotary = random_model(positions="rope").blocks[0].attention.rotary
    x = torch.randn(1, 2, 12, 8)
    angles = torch.arange(12)[:, None] / 10_000 ** (torch.arange(4) / 4)
    turned = torch.complex(x[..., :4], x[..., 4:]) * torch.polar(torch.ones(12, 4), angles)
    torch.testing.assert_close(rotary(x), torch.cat([turned.real, turned.imag], -1))


def test_with_rope_attention_depends_on_distance_alone():
    model = random_model(positions="rope", n_layer=1, token_shift=False, preset="classic")
    (weights,) = attention_maps(model, torch.zeros(1, 9, dtype=torch.long))
    early, late = weights[:, 3, :4], weights[:, 8, 5:9]
    torch.testing.assert_close(early, late / late.sum(-1, keepdim=True))
    assert early.std() > 0.01


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("relu", lambda x: x * (x > 0)),
        ("relu2", lambda x: x**2 * (x > 0)),
        ("gelu", lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2),
        ("swiglu", lambda x: x * x.sigmoid()),
    ],
)
def test_the_feed_forward_layer_follows_the_formula_of_its_activation(name, formula):
    layer, x = random_model(activation=name).blocks[0].feed_forward, torch.randn(2, 3, 16)
    hidden = formula(x @ layer.up.weight.T) * (x @ layer.gate.weight.T if name == "swiglu" else 1)
    torch.testing.assert_close(layer(x), hidden @ layer.out.weight.T)


def test_token_shift_adds_a_share_of_the_previous_position():
    shift, x = random_model().blocks[0].shift1, torch.randn(2, 5, 16)
    torch.testing.assert_close(shift(x)[:, 0], x[:, 0])
    torch.testing.assert_close(shift(x)[:, 1:], x[:, 1:] + shift.share * x[:, :-1])


def test_alibi_penalises_distance_by_each_heads_slope():
    model = random_model(n_head=4, n_layer=1, recall=False)
    nn.init.zeros_(model.blocks[0].attention.qkv.weight)
    (weights,) = attention_maps(model, torch.zeros(1, 5, dtype=torch.long))
    for head, slope in enumerate([1 / 2, 1 / 4, 1 / 8, 1 / 16]):
        expected = (-slope * torch.tensor([3.0, 2, 1, 0])).softmax(0)
        torch.testing.assert_close(weights[head, 3], F.pad(expected, (0, 1)))


def test_dropout_acts_at_its_three_places_and_only_in_training():
    model = random_model(preset="classic", n_layer=1, dropout=0.5).train()
    block, seen = model.blocks[0], {}
    layers = [module for module in model.modules() if isinstance(module, nn.Dropout)]
    for module in [*layers, block.attention, block.feed_forward]:
        module.register_forward_hook(
            lambda m, inputs, output: seen.update({m: (inputs[0], output)})
        )
    ids = torch.randint(11, (40, 12))
    model(ids)
    assert len(layers) == 3
    weights, _ = seen[block.attention.core.dropout]
    torch.testing.assert_close(weights.sum(-1), torch.ones(40, 2, 12))
    assert seen[block.attention][1] is seen[block.attention.dropout][1]
    assert seen[block.feed_forward][1] is seen[block.feed_forward.dropout][1]
    for before, after in (seen[layer] for layer in layers):
        assert (after[before != 0] == 0).float().mean().item() == pytest.approx(0.5, abs=0.03)

    without = random_model(preset="classic", n_layer=1)
    assert torch.equal(model.eval()(ids), without(ids))


@pytest.mark.parametrize("norm_position", ["pre", "post", "none"])
@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("ff_ratio", [0, 2])
def test_a_block_does_without_the_parts_that_are_turned_off(norm_position, residual, ff_ratio):
    settings = {"norm_position": norm_position, "residual": residual, "ff_ratio": ff_ratio}
    model = random_model(preset="classic", n_layer=1, **settings)
    block, x = model.blocks[0], torch.randn(2, 5, 16)
    sublayers = [(block.attention, block.norm1)]
    sublayers += [(block.feed_forward, block.norm2)] if ff_ratio else []
    expected = x
    for sublayer, norm in sublayers:
        output = sublayer(norm(expected) if norm_position == "pre" else expected)
        expected = expected * residual + output
        expected = norm(expected) if norm_position == "post" else expected
    torch.testing.assert_close(block(x), expected)

    names = " ".join(dict(model.named_parameters()))
    assert ("norm" in names) == (norm_position != "none")
    assert ("feed_forward" in names) == (ff_ratio > 0)
    model(torch.randint(11, (2, 12))).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_lone_attention_head_learns_and_samples(train):
    alone = {"model__ff_ratio": 0, "model__residual": False, "model__norm_position": "none"}
    run = train(model__preset="classic", model__n_layer=1, train__steps=80, **alone)
    model = gpt_cli.load(run)
    assert model.progress.val_loss < model.progress.frequency_loss - 0.5
    assert len(model.generate(length=40)[0]) == 40
    with pytest.raises(GptError, match=r"model\.residual: False, model\.norm_position: none"):
        gpt_cli.export(run, "hf", "out")
