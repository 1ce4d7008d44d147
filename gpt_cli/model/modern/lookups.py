"""The lookups give the modern model facts about the text that attention would be slow to learn.

The main one is which characters followed the current contexts before. Those characters are called
followers, and they are used twice. A vector that sums them up, called a hint, is added to the input
of the blocks. After the head, the mixer combines the followers themselves with the logits.
"""

from typing import cast

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, first_position
from gpt_cli.model.modern.column import Column
from gpt_cli.model.modern.contexts import Contexts
from gpt_cli.model.modern.mixer import Mixer
from gpt_cli.model.modern.ngram_table import Followers, NgramTable
from gpt_cli.model.modern.repeats import Repeats
from gpt_cli.model.modern.tally import Tally
from gpt_cli.model.modern.words import WordEmbedding


class Lookups(nn.Module):
    """Holds the lookups that the config turns on. The classic model has none."""

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.contexts = Contexts(config, characters)
        shape = len(characters), self.contexts.count, config.n_embd  # V, K and C
        # A fine-tuned model keeps the counts of its base model's text in a second table.
        self.tables = nn.ModuleDict()
        if config.has_counts:
            self.tables["text"] = NgramTable(config.ngram_entries, *shape)
        if config.has_counts and config.base_ngram_entries:
            self.tables["base_text"] = NgramTable(config.base_ngram_entries, *shape)
        self.repeats = Repeats(*shape) if config.repeats and self.contexts.count else None
        self.tally = Tally(config.n_embd) if config.tally else None
        self.column = Column(characters, config.n_embd) if config.line_column else None
        self.words = WordEmbedding(config.word_rows, config.n_embd) if config.word_rows else None
        self.adds_category = config.category
        sources = [*self.tables, "repeats"] if self.repeats else [*self.tables]
        self.mixer = Mixer(sources, self.contexts.count, config.n_embd) if sources else None

    def table(self, name: str) -> NgramTable:
        return cast(NgramTable, self.tables[name])

    def forward(
        self, x: Tensor, ids: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, dict[str, Followers]]:
        """Returns x [B, T, C] with each lookup's vector added, and the followers by source."""
        followers = {}
        if self.adds_category:  # A window starts with its category, which ALiBi would soon forget.
            x = x + first_position(x, (self, "category"), cache)
        if self.tally is not None:
            x = x + self.tally(ids, cache)
        if self.column is not None:
            x = x + self.column(ids, cache)
        if self.words is not None:
            x = x + self.words(self.contexts.last_words(ids, cache))
        if self.mixer is not None:
            contexts = self.contexts(ids, cache)
            for name, table in self.tables.items():  # These find followers in the training text.
                hint, followers[name] = table(contexts[..., :-1])
                x = x + hint
            if self.repeats is not None:  # This finds followers earlier in the window.
                hint, followers["repeats"] = self.repeats(ids, contexts, cache)
                x = x + hint
        return x, followers
