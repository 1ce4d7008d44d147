"""What a run says before its first step."""

from collections.abc import Iterator

from gpt_cli.data.batches import Batches
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.items import looks_like_list
from gpt_cli.data.vocabulary import name_characters
from gpt_cli.device import describe
from gpt_cli.training.origin import Origin
from gpt_cli.training.trainer import Trainer


def opening_lines(
    trainer: Trainer, corpus: Corpus, batches: Batches, origin: Origin, ends_early: bool
) -> Iterator[str]:
    config, vocabulary = trainer.config, corpus.vocabulary
    model, train = config.model, config.train
    size = f"{len(corpus.train.ids) + len(corpus.val.ids):,} characters"
    if corpus.train.mark is not None:
        size = f"{len(corpus.train.bounds) + len(corpus.val.bounds) - 2:,} {config.data.format}"
    processes = f" x {trainer.ranks.size} processes" if trainer.ranks.size > 1 else ""
    yield (
        f"{size}, vocabulary {len(vocabulary):,} | {model.preset} model, "
        f"{model.parameters(len(vocabulary)):,} parameters | "
        f"{describe(trainer.device)}{processes}, {trainer.precision}"
    )

    epochs = train.steps * batches.characters_per_step / len(corpus.train)
    if train.time:
        yield (
            f"Chose for {train.time:g} s: n_layer {model.n_layer}, n_embd {model.n_embd}, "
            f"block_size {model.block_size}, dropout {model.dropout:g}, "
            f"about {train.steps:,} steps ({epochs:.1f} passes)"
        )
    if ends_early:
        yield "The run will end early: more passes over a text of this size would only overfit."
    if origin.own:
        yield f"Resuming from step {origin.own.progress.step:,}."
    elif origin.base:
        new = vocabulary.characters[len(origin.vocabulary) :]
        added = f"{len(new)} new character{'s' * (len(new) > 1)}: {name_characters(new)}"
        added = added if new else "no new characters"
        yield f"Fine-tuning at learning rate {config.optim.lr:g}, with {added}."
    if config.data.format == "text" and looks_like_list(
        vocabulary.decode(corpus.train.ids[:20_000])
    ):
        yield "This looks like a list. To learn each line as a separate item, pass --format lines."
