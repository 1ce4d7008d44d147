"""The loss of a run's validation text through the sampler's moving window, beside `gpt eval`."""

import argparse

import numpy as np
import torch

import gpt_cli
from benchmarks.process import print_heading, print_row
from gpt_cli.inference.sampling.sampler import Decoder, DecodingModel

WINDOWS = 8  # in each of the consecutive parts of the text that are decoded side by side


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="runs on running text")
    print_heading("Run", "gpt eval", "Through the sampler")
    for run in parser.parse_args().runs:
        model = gpt_cli.load(run)
        ids = model.corpus.val.ids
        streams = max(len(ids) // (WINDOWS * model.config.model.block_size), 1)
        columns = ids[: len(ids) // streams * streams].reshape(streams, -1).T.astype(np.int64)
        start = model.vocabulary.encode(model.vocabulary.line_break)
        decoder, total = Decoder(DecodingModel.of(model.module), start, streams, len(columns)), 0.0
        for column in columns:
            logits, targets = torch.from_numpy(decoder.logits()), torch.from_numpy(column)
            total += torch.nn.functional.cross_entropy(logits, targets).item()
            decoder.append(column)
        # Held-out stretches are joined here, so `gpt eval` is given the same joins.
        print_row(
            [run, f"{model.evaluate(model.decode(ids)).loss:.4f}", f"{total / len(columns):.4f}"]
        )


if __name__ == "__main__":
    main()
