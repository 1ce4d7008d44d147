"""The metadata that a program needs, besides the weights, to use an exported model."""

import json
from typing import Any

from gpt_cli.data.categories import Categories
from gpt_cli.data.items import END_TOKENS
from gpt_cli.inference.language_model import LanguageModel


def metadata_of(model: LanguageModel) -> dict[str, str]:
    """Returns the model's metadata, with each value encoded as JSON."""
    text_format = model.config.data.format
    facts = {
        "vocabulary": list(model.vocabulary.characters),
        "block_size": model.config.model.block_size,
        "format": text_format,
        "mark": END_TOKENS[text_format] or None,
        "opening": END_TOKENS[text_format] or model.header.opening or model.vocabulary.line_break,
        "categories": categories_of(model),
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def categories_of(model: LanguageModel) -> dict[str, dict[str, Any]]:
    """Returns the size of each category, and the character and id of its category token."""
    categories = Categories(model.header.categories)
    signs = dict(zip(categories.sizes, categories.tokens, strict=True))
    return {
        name: {"character": signs[name], "id": model.encode(signs[name])[0], "size": size}
        for name, size in model.categories.items()
    }
