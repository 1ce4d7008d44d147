"""The summary of a run shows its sample, and suggests what to do next."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli.data.split import Split
from gpt_cli.inference import words
from gpt_cli.reporting.summary import summary
from gpt_cli.runs import checkpoint
from tests.samples import flags, gpt, invented_names, items_of, outcome_of, prose


def test_the_summary_reuses_the_last_sample_and_the_ngram_table_is_counted_apart(
    text_file, monkeypatch
):
    outcome = outcome_of(text_file, {"train.sample_length": 30})
    monkeypatch.setattr(checkpoint, "load", lambda _: pytest.fail("loaded again"))
    said = "\n".join(summary(outcome))
    assert all(line in said for line in outcome.samples[12].split("\n"))
    monkeypatch.undo()
    model = gpt_cli.load(outcome.folder)
    table = model.module.lookups.table("text").entries.numel()
    assert f"an n-gram table of {table:,}" in str(model.header.size)
    assert gpt_cli.compare(outcome.folder)[0].table_parameters == table


def test_the_summary_suggests_known_words_only_after_many_unknown_ones(text_file):
    outcome = outcome_of(text_file, {"train.sample_length": 30})
    misspelt = replace(outcome, samples={12: prose(8).replace("e", "o")})
    assert "--known-words" in "\n".join(summary(misspelt))
    assert "--known-words" not in "\n".join(summary(replace(outcome, samples={12: prose(8)})))
    unvalidated = replace(outcome.corpus, val=Split(outcome.corpus.val.ids[:0]))
    assert not words.has_many_unknown_words(misspelt.samples[12], unvalidated)


def test_a_small_runs_summary_gives_the_command_that_repeats_it_on_everything(names_file):
    printed = gpt("train", names_file, "--format", "lines", "--out", "a", *flags()).stdout
    (line,) = [line for line in printed.splitlines() if "held-out text included" in line]
    again = gpt(*shlex.split(line.partition(": gpt ")[2])).stdout
    assert "no validation loss" in again and "held-out" not in again
    corpus = gpt_cli.load(Path("a-all")).corpus
    assert not len(corpus.val) and list(filter(None, items_of(corpus))) == invented_names()
