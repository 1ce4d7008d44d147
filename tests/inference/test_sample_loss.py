"""`gpt sample --json` gives each sample's loss."""

import json
import statistics

import pytest

import gpt_cli
from tests.samples import gpt_in_process


def sampled(run, *flags):
    printed = gpt_in_process("sample", run, "--json", "--seed", 0, *flags).stdout
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("count", [1, 3])
def test_the_loss_covers_what_follows_the_prompt_at_temperature_1(run, count):
    model = gpt_cli.load(run)
    for each in sampled(run, "--prompt", "The ", "--length", 9, "--temperature", 2, "-n", count):
        losses = [character.nats for character in model.inspect(each["text"]).characters[4:]]
        assert each["loss"] == pytest.approx(statistics.mean(losses), abs=1e-4)


def test_an_item_has_the_loss_of_its_line(names_run):
    items = sampled(names_run, "-n", 20)
    scores = gpt_cli.load(names_run).evaluate_lines([each["text"] for each in items])
    assert [each["loss"] for each in items] == pytest.approx([s.loss for s in scores], abs=1e-4)


def test_an_unprompted_text_has_a_loss_and_an_empty_one_has_none(run):
    assert sampled(run, "--length", 40)[0]["loss"] > 0
    assert sampled(run, "--length", 0) == [{"text": "", "loss": None}]
