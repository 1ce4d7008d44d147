"""The messages that a run prints before its first step."""

from collections.abc import Collection, Iterator

from gpt_cli.config.schema import Config
from gpt_cli.config.values import listed
from gpt_cli.data.batches import Batches
from gpt_cli.data.corpus import Corpus
from gpt_cli.data.folds import Folds
from gpt_cli.data.items import looks_like_list
from gpt_cli.data.vocabulary import name_characters
from gpt_cli.device import unused_gpu
from gpt_cli.kernels.install import has_plain_attention
from gpt_cli.model.gpt import GPT
from gpt_cli.runs.starting_point import StartingPoint
from gpt_cli.runs.weights import size_of


def headline(config: Config, corpus: Corpus, model: GPT, device: str) -> str:
    """Returns one line that describes the text, the model and the device."""
    sides = corpus.train, corpus.val
    size = f"{sum(len(side.ids) for side in sides):,} characters"
    if corpus.train.end_id is not None:
        size = f"{sum(len(side.spans[0]) for side in sides):,} {config.data.format}"
    text = f"{size}, vocabulary {len(corpus.vocabulary) - len(corpus.categories.sizes):,}"
    return f"{text} | {config.model.preset} model, {size_of(model)} | {device}"


def length(config: Config, batches: Batches, ends_early: bool, spent: float) -> Iterator[str]:
    """Yields lines on what was chosen for a time budget, and on whether the run ends early."""
    model, train = config.model, config.train
    epochs = train.steps * batches.characters_per_step / batches.split_size
    if train.time:
        seconds = f"{round(train.time - spent, 1):g} s" + " more" * bool(spent)
        yield (
            f"Chose for {seconds}: n_layer {model.n_layer}, n_embd {model.n_embd}, "
            f"block_size {model.block_size}, dropout {model.dropout:g}, "
            f"about {train.steps:,} steps ({epochs:.1f} passes)"
        )
    if ends_early:
        yield "The run will end early: more passes over a text of this size would only overfit."


def origin(
    config: Config, corpus: Corpus, start: StartingPoint, changes: list[str]
) -> Iterator[str]:
    """Yields a line on where the weights come from, if the run resumes or fine-tunes."""
    if start.own:
        changing = f", changing {', '.join(changes)}" if changes else ""
        yield f"Resuming from step {start.progress.step:,}{changing}."
    elif start.base:
        new = corpus.categories.unsigned(
            corpus.vocabulary.characters[len(start.base.header.vocabulary) :]
        )
        added = f"{len(new)} new character{'s' * (len(new) > 1)}: {name_characters(new)}"
        added = added if new else "no new characters"
        yield f"Fine-tuning at learning rate {config.optim.lr:g}, with {added}."


def reading(config: Config, corpus: Corpus, given: Collection[str]) -> Iterator[str]:
    """Yields lines on the fields that were chosen automatically and the categories found."""
    if config.data.column and "data.column" not in given:
        names = listed(config.data.column)
        fields = "fields" if len(names) > 1 else "field"
        yield f"Reading the {fields} {', '.join(map(repr, names))}. --column chooses another."
    if sizes := corpus.categories.by_size():
        named = ", ".join(f"{name} ({size:,})" for name, size in list(sizes.items())[:6])
        rest = f" and {len(sizes) - 6:,} more" if len(sizes) > 6 else ""
        yield f"{len(sizes):,} categories, by {config.data.by}: {named}{rest}."
        trained = corpus.train.sizes_by_sign(len(corpus.vocabulary))
        pairs = zip(corpus.categories.sizes, corpus.categories.ids(corpus.vocabulary), strict=True)
        if unlearnt := [name for name, sign in pairs if name in sizes and not trained[sign]]:
            yield f"Wholly held out for validation, and so not learnt: {', '.join(unlearnt):.200}."


def counting(config: Config, folds: Folds | None) -> Iterator[str]:
    """Yields a notice if n-grams are counted in only a part of the training text."""
    if folds is None:
        return
    characters = int(folds.segments.lengths.sum(where=~folds.is_copy))
    if characters > config.train.counted_characters:
        share = config.train.counted_characters / characters
        yield (
            f"N-grams are counted in {min(100 * share, 99):.2g}% of the training text, taken "
            "from all over it. A longer run, or a higher train.counted_characters, counts more."
        )


def retired_settings(keys: Collection[str]) -> str:
    return (
        f"Ignoring {', '.join(keys)}: such settings served a learned n-gram table, and n-grams are "
        "now counted."
    )


def remarks(config: Config, corpus: Corpus, model: GPT) -> Iterator[str]:
    """Yields hints about a text that looks like a list, an unused GPU, or edited attention."""
    opening = corpus.vocabulary.decode(corpus.train.ids[:20_000])
    if config.data.format == "text" and looks_like_list(opening):
        yield "This looks like a list. To learn each line as a separate item, pass --format lines."
    if config.train.device == "auto" and (reason := unused_gpu()):
        yield reason
    if has_plain_attention(model):
        yield "The attention core is edited or hooked, so it runs as written, without its kernel."
