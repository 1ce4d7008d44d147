"""Computes the log probabilities of a completion, in the format of OpenAI's API."""

from typing import Any

import numpy as np

from gpt_cli.inference.inspection import Inspector
from gpt_cli.inference.language_model import LanguageModel
from gpt_cli.web.request_scheduler import OnStep


def logprobs_of(
    model: LanguageModel,
    prompt: str,
    completion: str,
    category: str | None,
    *,
    echo: bool,
    top: int,
    on_step: OnStep,
) -> dict[str, list[Any]]:
    """Scores each character of a completion (a sample's text). `echo` includes the prompt's too.

    For each position, it also lists the `top` characters that the model found likeliest there.
    """
    tokenizer, vocabulary = model.tokenizer, model.vocabulary
    tokens = prompt + completion if echo else completion
    text = tokenizer.start_of_sample(prompt) + completion
    predictions = Inspector(model.module, tokenizer, text, category).log_probabilities(on_step)
    writable_ids = vocabulary.encode(tokenizer.characters)
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []
    ids, first_reported = vocabulary.encode(text), len(text) - len(tokens)
    for position, (id_, prediction) in enumerate(zip(ids, predictions, strict=True)):
        if position < first_reported:
            continue
        if prediction is None:  # Nothing comes before this character.
            token_logprobs.append(None)
            top_logprobs.append(None)
            continue
        likeliest = writable_ids[np.argsort(-prediction[writable_ids])[:top]]
        token_logprobs.append(float(prediction[id_]))
        top_logprobs.append(
            {vocabulary.characters[each]: float(prediction[each]) for each in (*likeliest, id_)}
        )
    return {
        "tokens": list(tokens),
        "token_logprobs": token_logprobs,
        "top_logprobs": top_logprobs,
        "text_offset": list(range(0 if echo else len(prompt), len(prompt + completion))),
    }
