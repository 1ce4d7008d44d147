"""`gpt info` describes a checkpoint."""

import json

import gpt_cli
from tests.samples import TINY, gpt, prose


def test_info_gives_the_parameters_the_vocabulary_and_the_step(run):
    model = gpt_cli.load(run)
    found = json.loads(gpt("info", "--ckpt", run, "--json").stdout)
    weights = sum(p.numel() for p in model.module.parameters())
    assert found["parameters"] == weights + TINY["model.ngram_entries"]
    assert found["vocabulary"] == "".join(sorted(set(prose()))) and found["step"] == 120
