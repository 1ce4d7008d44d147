"""Finds the settings that affected a run. With no blocks, for example, `n_head` did not."""

from gpt_cli.config.schema import Config, Settings


def effective_settings(config: Config) -> Settings:
    """Returns the settings without those that belong to a part which the run does not have."""
    data, model = config.data, config.model
    has_blocks, has_table = model.n_layer > 0, model.has_counts
    has_contexts = has_table or model.repeats
    # A setting that is not listed here always has an effect.
    has_effect = {
        "data.val_fraction": data.val_path is None,
        "data.split": data.val_path is None and data.format == "text",
        "model.n_head": has_blocks,
        "model.dropout": has_blocks,
        "model.residual": has_blocks,
        "model.attention_scale": has_blocks,
        "model.token_shift": has_blocks,
        "model.recall": has_blocks,
        "model.ff_ratio": has_blocks,
        "model.activation": has_blocks and model.ff_ratio > 0,
        "model.bias": has_blocks or model.norm_position == "pre",
        "model.ngram_longer": has_contexts,
        "model.ngram_words": has_contexts,
        "model.ngram_outline": has_contexts,
        "model.ngram_entries": has_table,
        "model.base_ngram_entries": has_table,
        "optim.schedule": config.optim.cooldown > 0,
        "optim.head_loss": has_table,
        "optim.teacher_steps": config.optim.distillation > 0,
        "train.counted_characters": has_table,
    }
    settings = {key: value for key, value in config.settings().items() if has_effect.get(key, True)}

    # These have an effect with some values only. Their other values amount to being off.
    if config.window == model.block_size:
        settings["train.window"] = None
    if not has_blocks and model.positions != "learned":
        settings["model.positions"] = "none"
    if not has_blocks and model.norm_position == "post":
        settings["model.norm_position"] = "none"
    return settings
