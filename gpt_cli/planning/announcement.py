"""Tells the user about a run's plan, before its first step."""

from collections.abc import Iterator

from gpt_cli.config.values import as_list
from gpt_cli.data.corpus import Corpus
from gpt_cli.device import describe, unused_gpu_notice
from gpt_cli.kernels.install import has_plain_attention
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.plan import TrainingPlan
from gpt_cli.runs.legacy.retired import RETIRED_NOTICE
from gpt_cli.runs.weights import size_of
from gpt_cli.terminal import join_first

SHOWN_LINES, SHOWN_LENGTH = 3, 72
# This is shown in place of the plan when a run has nothing left to train.
FINISHED_NOTICE = "This run is finished. To train it for longer, pass --more with a time."


def announcement(plan: TrainingPlan, model: GPT, processes: int = 1) -> str:
    lines = [
        _headline(plan, model, processes),
        *_about_budget(plan),
        *plan.start.describe(plan.config, plan.text.corpus),
        *_about_text(plan),
        *plan.text.notices,
        *_warnings(plan, model),
        *_first_lines(plan.text.corpus),
    ]
    return "\n".join(lines)


def _headline(plan: TrainingPlan, model: GPT, processes: int) -> str:
    """Returns one line that describes the text, the model and the device."""
    corpus = plan.text.corpus
    if corpus.tokenizer.is_list:
        items = len(corpus.train.starts) + len(corpus.val.starts)
        size = f"{items:,} {plan.config.data.format}"
    else:
        size = f"{len(corpus.train.ids) + len(corpus.val.ids):,} characters"
    device = describe(plan.device) + (f" x {processes} processes" if processes > 1 else "")
    return (
        f"{size}, vocabulary {len(corpus.tokenizer.characters):,} | "
        f"{plan.config.model.preset} model, {size_of(model)} | {device}, {plan.precision}"
    )


def _about_budget(plan: TrainingPlan) -> Iterator[str]:
    """Yields lines on what was chosen to fit the time budget, and on any early end."""
    model, train, spent = plan.config.model, plan.config.train, plan.start.progress.seconds
    if train.time:
        epochs = train.steps * plan.batches.characters_per_step / len(plan.text.corpus.train)
        yield (
            f"These settings fit {round(train.time - spent, 1):g} s{' more' if spent else ''}: "
            f"n_layer {model.n_layer}, n_embd {model.n_embd}, block_size {model.block_size}, "
            f"dropout {model.dropout:g}, about {train.steps:,} steps ({epochs:.1f} epochs)"
        )
    if plan.ends_early:
        yield "The run will end early: more epochs on a text of this size would only overfit."


def _about_text(plan: TrainingPlan) -> Iterator[str]:
    """Yields lines on the chosen fields, the categories, and how much text gives n-gram counts."""
    data, corpus = plan.config.data, plan.text.corpus
    if data.column and "data.column" not in plan.text.choices.given:
        names = as_list(data.column)
        fields = "fields" if len(names) > 1 else "field"
        yield f"Reading the {fields} {', '.join(map(repr, names))}. Pass --column for another."

    if categories := corpus.tokenizer.categories:
        described = [f"{name} ({size:,})" for name, size in categories.items()]
        largest = join_first(described, 6)
        yield f"There are {len(categories):,} categories, by {data.by}: {largest}."
        train_characters = corpus.tokenizer.sum_by_category(corpus.train, corpus.train.lengths)
        if unlearnt := ", ".join(name for name in categories if not train_characters[name]):
            yield f"These are wholly held out for validation, and so not learnt: {unlearnt:.200}."

    if plan.folds:  # Only a run that counts n-grams has folds. Copied passages are never counted.
        countable = int(plan.folds.segments.lengths.sum(where=~plan.folds.is_copy))
        if countable > plan.config.train.counted_characters:
            percent = min(100 * plan.config.train.counted_characters / countable, 99)
            yield (
                f"N-grams are counted in {percent:.2g}% of the training text, taken from all over "
                "it. A longer run, or a higher train.counted_characters, counts more."
            )


def _first_lines(corpus: Corpus) -> Iterator[str]:
    """Yields the first items or lines of the training text, so that any misreading shows."""
    tokenizer, train = corpus.tokenizer, corpus.train
    if tokenizer.is_list:
        yield "The first items, as the model will see them:"
        count = min(len(train.starts), SHOWN_LINES)
        texts = [train.item(index, corpus.vocabulary) for index in range(count)]
    else:
        yield "The first lines, as the model will see them:"
        # At `edges[1]`, the training text ends or first jumps to another place in its source.
        opening = corpus.vocabulary.decode(train.ids[: min(train.edges[1], 20_000)])
        texts = [line for line in opening.split("\n") if line.strip()][:SHOWN_LINES]
    for index, text in enumerate(texts):
        category = tokenizer.category_of(train, index if tokenizer.is_list else 0)
        label = f"[{category}] " if category else ""
        yield f"  {label}{text[:SHOWN_LENGTH]!r}{'...' if len(text) > SHOWN_LENGTH else ''}"


def _warnings(plan: TrainingPlan, model: GPT) -> Iterator[str]:
    """Yields lines on settings that no longer exist, and on what may make the run slow."""
    if retired := plan.start.request.retired:
        yield RETIRED_NOTICE.format(keys=", ".join(retired))
    if plan.config.train.device == "auto" and (reason := unused_gpu_notice()):
        yield reason
    if has_plain_attention(model):
        yield "The attention core is edited or hooked, so its faster kernel is not used."
