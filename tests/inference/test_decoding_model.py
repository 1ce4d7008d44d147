"""A large model is decoded in bf16, unless its text must be exact."""

import pytest
import torch

import gpt_cli
from gpt_cli.inference.sampling import decoding_model
from tests.samples import random_model


@pytest.mark.parametrize("positions", ["alibi", "learned", "rope"])
def test_a_large_model_decodes_in_bf16_and_stays_as_it_was(monkeypatch, positions):
    monkeypatch.setattr(decoding_model, "LARGE", 0)
    monkeypatch.setattr(decoding_model, "choose_precision", lambda *_: "bf16")
    model, ids = random_model(positions=positions), torch.randint(11, (4, 12))
    kinds = [type(layer) for layer in model.modules()]
    halved = decoding_model.DecodingModel.of(model).module
    half, exact = halved(ids), model(ids)
    assert (halved.head.weight.dtype, model.head.weight.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(half.float().softmax(-1), exact.softmax(-1), atol=0.04, rtol=0)
    torch.testing.assert_close(
        decoding_model.DecodingModel.of(model, exact=True).module(ids), exact
    )
    assert [type(layer) for layer in model.modules()] == kinds


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_k": 1}])
def test_greedy_text_is_never_decoded_in_bf16(run, monkeypatch, greedy):
    monkeypatch.setattr(decoding_model, "LARGE", 0)
    monkeypatch.setattr(decoding_model, "choose_precision", lambda *_: "bf16")
    model = gpt_cli.load(run, "cpu")
    assert model.samples().model.dtype == torch.bfloat16
    assert model.samples(**greedy).model.dtype == torch.float32
