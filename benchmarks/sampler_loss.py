"""Scores a run's validation text through the sampler's moving window, and with `gpt eval`."""

import argparse
from unittest import mock

import numpy as np
import torch

import gpt_cli
from benchmarks.process import print_heading, print_row
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.inference.sampling import sampler

WINDOWS = 8  # in each of the consecutive parts of the text that are decoded side by side


def loss_through_sampler(model: LanguageModel, columns: np.ndarray) -> float:
    """Makes the sampler write these characters [length, samples], and returns their mean loss."""
    losses: list[float] = []

    def take_the_real_characters(logits: np.ndarray, *_: object) -> np.ndarray:
        ids = columns[len(losses)]
        tensors = torch.from_numpy(logits), torch.from_numpy(ids)
        losses.append(torch.nn.functional.cross_entropy(*tensors).item())
        return ids

    with mock.patch.object(sampler, "sample", take_the_real_characters):
        length, count = columns.shape
        model.generate(model.vocabulary.line_break, length=length, num_samples=count)
    return float(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="runs on running text")
    print_heading("Run", "gpt eval", "Through the sampler")
    for run in parser.parse_args().runs:
        model = gpt_cli.load(run)
        ids = model.corpus.val.ids
        samples = max(len(ids) // (WINDOWS * model.config.model.block_size), 1)
        columns = ids[: len(ids) // samples * samples].reshape(samples, -1).T.astype(np.int64)
        # Held-out segments are joined here, so `gpt eval` is given the same joins.
        losses = model.evaluate(model.decode(ids)).loss, loss_through_sampler(model, columns)
        print_row([run, *(f"{loss:.4f}" for loss in losses)])


if __name__ == "__main__":
    main()
