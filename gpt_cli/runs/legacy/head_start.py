"""Resuming a run of an earlier release, whose n-gram table held learned vectors.

An n-gram table is looked up by the last few characters. It now holds counts of what followed them.
So resuming builds a new model with counts, and gives it the other old weights as a head start.
"""

from gpt_cli.config.choices import TABLE_SIZES
from gpt_cli.config.schema import Settings
from gpt_cli.runs.checkpoint import Header

CHANGE = "its learned n-gram table for counts"  # an entry in the list of what the run has changed
BASE_TEXT_IS_LOST = (
    "Only this run's own text is counted, so the words and phrases that only the base model's "
    "text held are lost. A new run with --init-from counts both texts."
)


def is_needed(header: Header) -> bool:
    return header.learned_table is not None


def reusable_settings(header: Header) -> Settings:
    """Returns the saved settings. For an old model, those of the counts are yet to be chosen."""
    unchosen = (*TABLE_SIZES, "train.counted_characters") if is_needed(header) else ()
    return {key: value for key, value in header.config.settings().items() if key not in unchosen}


def new_schedule(settings: Settings, header: Header, has_budget: bool) -> Settings:
    """Returns the settings that warm the learning rate up again from the current step.

    The weights must learn to use the counts, so an unfinished run takes all of its planned steps
    again, unless the user has asked for another length.
    """
    step, planned = header.progress.step, header.config.train.steps
    has_same_length = not has_budget and settings.get("train.steps") == planned
    if has_same_length and not header.progress.has_finished(planned):
        return {"optim.rewarm_at": step, "train.steps": step + planned}
    return {"optim.rewarm_at": step}
