"""Counts n-grams the plain way, with strings and a Counter, to test the packed tables against."""

import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import torch

from gpt_cli.model.modern.contexts import MAX_ORDER, ngram_orders
from gpt_cli.model.modern.ngram_table import COUNT_BITS, LOG_COUNT_SCALE

# These tables have so much room that no count of a test's text is crowded out.
ROOMY = {"model__ngram_entries": 2**19}
CONTEXTS = {"model__ngram_order": 4, "model__ngram_longer": 1, "model__ngram_words": 2}
LAST_WORDS = [re.compile(r"(\w+\W*|^\W*)\Z"), re.compile(r"(\b\w+\W+\w+\W*|^\W*\w*\W*)\Z")]


def words(letters, count=600, seed=0, between=" "):
    """Returns random words. By its letters, a test can tell which text a count came from."""
    rng = random.Random(seed)
    return "".join(
        "".join(rng.choices(letters, k=rng.randint(2, 7))) + between for _ in range(count)
    )


def saved(text, name="new.txt"):
    Path(name).write_text(text, "utf-8")
    return name


def spell(segments, vocabulary):
    """Returns the text of each segment, and how many characters of it are not to be predicted."""
    texts = []
    for start, length in zip(segments.starts, segments.lengths, strict=True):
        text = vocabulary.decode(segments.split.ids[start : start + length + 1])
        split = segments.split
        if split.category_ids is not None:
            text = vocabulary.characters[split.category_ids[split.span_at(start)]] + text
        texts.append((text, 1 + segments.split.prefix_length))
    return texts


def contexts_before(text, place, config):
    """Returns each context that ends before that place, as its kind and its characters."""
    recent = text[max(place - MAX_ORDER, 0) : place]
    patterns = LAST_WORDS[: config.ngram_words]
    by_words = [(pattern.pattern, pattern.search(recent)[0]) for pattern in patterns]
    return by_words + [(order, recent[-order:]) for order in ngram_orders(config)]


def count_plainly(texts, config):
    """Returns the followers of every context that occurs more than once."""
    followers = defaultdict(Counter)
    for text, first in texts:
        for place in range(first, len(text)):
            for context in contexts_before(text, place, config):
                followers[context][text[place]] += 1
    return {context: counts for context, counts in followers.items() if counts.total() > 1}


def assert_holds_counts_of(texts, model, vocabulary, table="text"):
    """The model must look up every plain count of the texts, and its table must hold no other."""
    expected, table = count_plainly(texts, model.config), model.lookups.table(table)
    assert table.entries.count_nonzero() == sum(map(len, expected.values())) > 0
    unchecked = dict(expected)
    for text, first in texts:
        hashes = model.lookups.contexts(
            torch.tensor([list(map(vocabulary.characters.index, text))])
        )
        ids, log_counts = (part[0].numpy() for part in table.look_up(hashes[..., :-1]))
        for place in range(first, len(text)):
            for kind, context in enumerate(contexts_before(text, place, model.config)):
                counts = 2 ** log_counts[place - 1, kind] - 1
                for character, count in unchecked.pop(context, {}).items():
                    found = counts[ids[place - 1, kind] == vocabulary.characters.index(character)]
                    assert any(abs(found / count - 1) < 0.05), (context, character, count, found)


def followers_in(model, table):
    """Returns about how often each character is counted in a table of a loaded model."""
    table, totals = model.module.lookups.table(table), Counter()
    entries = table.entries[table.entries != 0]
    ids = (entries >> COUNT_BITS) % 2**table.id_bits
    counts = 2 ** (entries % 2**COUNT_BITS / LOG_COUNT_SCALE) - 1
    for number, count in zip(ids.tolist(), counts.tolist(), strict=True):
        totals[model.vocabulary.characters[number]] += count / model.module.lookups.contexts.count
    return totals
