"""What resuming means for a model with a learned n-gram table, which is no longer trained.

Counts replace that table, and the model's other weights are a head start for the new model.
"""

from gpt_cli.config.choices import TABLE_SIZES
from gpt_cli.config.schema import Settings
from gpt_cli.runs.checkpoint import Header

CHANGE = "its learned n-gram table for counts"
BASE_TEXT_IS_LOST = (
    "Only this run's own text is counted, so the words and phrases that only the base model's "
    "text held are lost. A new run with --init-from counts both texts."
)


def is_needed(header: Header) -> bool:
    return header.learned_table is not None


def reusable_settings(settings: Settings) -> Settings:
    """Returns the saved settings without those of the counts, which are yet to be chosen."""
    unchosen = (*TABLE_SIZES, "train.counted_characters")
    return {key: value for key, value in settings.items() if key not in unchosen}


def new_schedule(settings: Settings, header: Header, has_budget: bool) -> Settings:
    """Returns the settings for a new warm-up.

    The weights must learn to use the counts, so an unfinished run takes all of its planned steps
    again, unless the user has asked for another length.
    """
    step, planned = header.progress.step, header.config.train.steps
    has_same_length = not has_budget and settings.get("train.steps") == planned
    if has_same_length and not header.progress.has_finished(planned):
        return {"optim.rewarm_at": step, "train.steps": step + planned}
    return {"optim.rewarm_at": step}
