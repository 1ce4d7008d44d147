"""What the modern model looks up from the characters so far, before and beside the blocks."""

from typing import cast

from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.category import Category
from gpt_cli.model.modern.column import Column
from gpt_cli.model.modern.contexts import Contexts
from gpt_cli.model.modern.followers import Followers
from gpt_cli.model.modern.mixer import Mixer
from gpt_cli.model.modern.ngram_table import NgramTable
from gpt_cli.model.modern.repeats import Repeats
from gpt_cli.model.modern.tally import Tally
from gpt_cli.model.modern.words import WordEmbedding


class Lookups(nn.Module):
    """In the classic model this holds no weights, and does nothing."""

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.contexts = Contexts(config, characters)
        shape = len(characters), self.contexts.count, config.n_embd
        # A fine-tuned model keeps the counts of its base's text apart from those of its own.
        self.tables = nn.ModuleDict()
        if config.ngram_order > 1:
            self.tables["text"] = NgramTable(config.ngram_entries, *shape)
        if config.ngram_order > 1 and config.base_ngram_entries:
            self.tables["base_text"] = NgramTable(config.base_ngram_entries, *shape)
        self.repeats = Repeats(*shape) if config.repeats and self.contexts.count else None
        self.tally = Tally(config.n_embd) if config.tally else None
        self.column = Column(characters, config.n_embd) if config.line_column else None
        self.words = WordEmbedding(config.word_rows, config.n_embd) if config.word_rows else None
        self.category = Category() if config.category else None
        sources = [*self.tables, "repeats"] if self.repeats else [*self.tables]
        self.mixer = Mixer(sources, self.contexts.count, config.n_embd) if sources else None

    def table(self, name: str) -> NgramTable:
        return cast(NgramTable, self.tables[name])

    def forward(
        self, x: Tensor, ids: Tensor, cache: Cache | None = None
    ) -> tuple[Tensor, dict[str, Followers]]:
        """Adds hints to x [B, T, C] for the blocks, and returns followers for the mixer."""
        followers = {}
        if self.category is not None:
            x = x + self.category(x, cache)
        if self.tally is not None:
            x = x + self.tally(ids, cache)
        if self.column is not None:
            x = x + self.column(ids, cache)
        if self.words is not None:
            x = x + self.words(self.contexts.last_words(ids, cache))
        if self.mixer is not None:
            contexts = self.contexts(ids, cache)
            for name, table in self.tables.items():  # what followed them in the training text
                hint, followers[name] = table(contexts[..., :-1])
                x = x + hint
            if self.repeats is not None:  # what followed them in this window
                hint, followers["repeats"] = self.repeats(ids, contexts, cache)
                x = x + hint
        return x, followers


def tables_of(model: nn.Module) -> list[NgramTable]:
    return [module for module in model.modules() if isinstance(module, NgramTable)]
