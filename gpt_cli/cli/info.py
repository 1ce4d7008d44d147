"""gpt info"""

from gpt_cli import api
from gpt_cli.cli.options import Checkpoint, Json, print_json, print_lines


def info(ckpt: Checkpoint, as_json: Json = False) -> None:
    """Show a checkpoint's size, loss, vocabulary and settings."""
    model = api.load(ckpt, "cpu")
    config, progress, vocabulary = model.config, model.progress, model.vocabulary
    size = model.header.size
    if as_json:
        facts = {"checkpoint": str(model.path)} | size.model_dump() | progress.model_dump()
        facts |= {"vocab_size": len(vocabulary), "vocabulary": vocabulary.characters}
        print_json(facts | {"config": config.model_dump()})
        return
    rows = {
        "checkpoint": model.path,
        "size": size,
        "step": f"{progress.step:,}, after {progress.seconds:.1f} s of training",
        "validation loss": "not measured"
        if progress.val_loss is None
        else f"{progress.val_loss:.4f}",
        "vocabulary": f"{len(vocabulary):,} characters: {vocabulary.characters!r}",
    }
    rows |= {key: value for key, value in config.settings().items() if value not in (None, "")}
    print_lines(*(f"{name:26}{value}" for name, value in rows.items()))
