"""Saves a model that a user of the Python API has loaded, and whose weights they have changed."""

import math
import shutil
from pathlib import Path

from gpt_cli.errors import GptError
from gpt_cli.files import is_new_or_empty
from gpt_cli.model.gpt import GPT
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.checkpoint import BEST, Checkpoint, Header
from gpt_cli.runs.metadata import METADATA
from gpt_cli.terminal import show_path


def save_changed_model(model: GPT, header: Header, source: Path, folder: Path) -> None:
    """Saves a model in a new folder. It came from the checkpoint `source`, which has `header`."""
    if not is_new_or_empty(folder):
        raise GptError(f"{show_path(folder)} already holds files. Name a new or empty folder.")
    # Loading the weights into a newly built model shows that the file can be opened again. The
    # header's probe loss, a loss on some fixed ids, is that of the old weights, so it is cleared.
    unchecked = header.model_copy(update={"probe_loss": None})
    try:
        rebuilt = weights.restore(Checkpoint(unchecked, model.state_dict()))
    except GptError as error:
        differences = str(error).partition("\n")[2]
        raise GptError(f"Only weights may change. These layers differ.\n{differences}") from None
    probe_loss = weights.probe_loss(rebuilt)
    if not math.isclose(probe_loss, weights.probe_loss(model), abs_tol=weights.PROBE_TOLERANCE):
        raise GptError(
            "The saved model would not compute what this one does. Remove any hook or replaced "
            "layer, and check that all weights are finite."
        )

    changes = [*header.provenance.changes, "the weights, in Python"]
    provenance = {"code": weights.model_source_hash(), "changes": changes}
    fields = {
        "progress": header.progress.changed(val_loss=None),
        "provenance": header.provenance.model_copy(update=provenance),
        "probe_loss": probe_loss,
    }
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint.save(
        Checkpoint(header.model_copy(update=fields), rebuilt.state_dict()), folder / BEST
    )
    if source.name in checkpoint.NAMES and (source.parent / METADATA).is_file():
        shutil.copy(source.parent / METADATA, folder)  # It says where the model's text is.
