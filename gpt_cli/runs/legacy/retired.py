"""Obsolete settings are ignored, because every config stored by an older release names some."""

from gpt_cli.config.schema import Settings

# These settings configured a learned n-gram table. The current table holds counts instead.
RETIRED = (
    "model.ngram_width",
    "model.ngram_rows",
    "model.ngram_dropout",
    "optim.ngram_lr",
    "optim.ngram_decay",
    "optim.ngram_refill",
    "train.gentle",
)
RETIRED_NOTICE = (
    "Ignoring {keys}: such settings served a learned n-gram table, and n-grams are now counted."
)


def without_retired(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in RETIRED}
