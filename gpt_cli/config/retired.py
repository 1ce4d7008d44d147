"""Settings that earlier releases had. Every config that they stored names some of them."""

from gpt_cli.config.schema import Settings

# They served an n-gram table that was learned, where today's is counted.
RETIRED = (
    "model.ngram_width",
    "model.ngram_rows",
    "model.ngram_dropout",
    "optim.ngram_lr",
    "optim.ngram_decay",
    "optim.ngram_refill",
    "train.gentle",
)


def without_retired(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in RETIRED}
