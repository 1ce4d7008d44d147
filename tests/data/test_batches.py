"""Batches cover each epoch once, and keep the items of a list apart."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from gpt_cli.data.batches import PADDING, Batches, Windows
from gpt_cli.data.reading import file
from gpt_cli.data.split import Split
from tests.samples import (
    corpus_from,
    invented_names,
)


def corpus_of(content, **data):
    Path("t.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return corpus_from(path="t.txt", split="tail", **data)


@pytest.mark.parametrize("seed", range(20))
def test_batches_cover_each_epoch_once_and_have_no_state(seed):
    rng = random.Random(seed)
    block, batch = rng.randint(1, 20), rng.randint(1, 30)
    split = Split(np.arange(rng.randint(block + 1, 400)))
    batches = Batches(split, block, batch, seed)
    count = len(batches.windows)
    tensors = [
        batches.at(step).tensors(torch.device("cpu"), block)
        for step in range(2 * count // batch + 1)
    ]
    inputs, targets = (torch.cat(part) for part in zip(*tensors, strict=True))
    assert inputs.shape[1] == block and torch.equal(targets, inputs + 1)
    for epoch in (targets[:count], targets[count : 2 * count]):
        assert len(epoch.unique()) == epoch.numel() > len(split) - 2 * block
    again = (
        Batches(split, block, batch, seed).at(len(tensors) - 1).tensors(torch.device("cpu"), block)
    )
    assert torch.equal(again[0], tensors[-1][0])


def test_epochs_and_seeds_differ_in_order_and_offset():
    split = Split(np.arange(2000))
    starts = [Batches(split, 50, 38, seed).at(step).starts for seed in (0, 1) for step in (0, 1)]
    assert len({tuple(each // 50) for each in starts}) == 4
    assert len({each[0] % 50 for each in starts}) > 1


def items_of(corpus, split, end_token="\n"):
    return corpus.vocabulary.decode(split.ids).split(end_token)[1:-1]


def test_lists_drop_blanks_and_keep_equal_items_on_one_side():
    names = invented_names()
    corpus = corpus_of("\r\n\r\n".join(f" {name}\t" for name in names), format="lines")
    train, val = items_of(corpus, corpus.train), items_of(corpus, corpus.val)
    assert sorted(train + val) == sorted(names) and len(set(names)) < len(names)
    assert not set(train) & set(val) and 0.08 < len(val) / len(names) < 0.13
    assert corpus.hashes == corpus_of("\n".join(names), format="lines").hashes


@pytest.mark.parametrize("chunk", [4, 2**20])
def test_paragraphs_split_at_blank_lines_and_keep_their_indentation(chunk, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", chunk)
    corpus = corpus_of(" \n\n  a\n b\n \t\n\tc\n\n\n\nd e \n" + "\nf\n" * 20, format="paragraphs")
    found = [item for s in (corpus.train, corpus.val) for item in items_of(corpus, s, "\u2029")]
    assert sorted(found) == ["\tc", "  a\n b", "d e", *["f"] * 20]


def test_items_never_see_a_neighbour_and_long_ones_are_learnt_whole():
    ids = np.array([0, 1, 2, 0, 3, 4, 5, 6, 7, 8, 0, 9, 0])
    inputs, targets = Windows.covering(Split(ids, end_id=0), 4).tensors(torch.device("cpu"), 4)
    real = targets != PADDING
    assert targets[real].tolist() == ids[1:].tolist()
    rows = [row[keep].tolist() for row, keep in zip(inputs, real, strict=True)]
    assert rows == [[0, 1, 2], [0, 3, 4, 5], [6, 7, 8], [0, 9]]
