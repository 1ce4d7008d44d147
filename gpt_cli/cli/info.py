"""`gpt info` prints a checkpoint's size, loss, vocabulary and settings."""

from gpt_cli import api
from gpt_cli.cli import options
from gpt_cli.terminal import print_json, print_lines


def info(
    checkpoint: options.Checkpoint = None,
    ckpt: options.CheckpointOption = None,
    as_json: options.Json = False,
) -> None:
    """Show a checkpoint's size, loss, vocabulary, categories and settings."""
    model = api.load(options.one_checkpoint(checkpoint, ckpt), "cpu")
    config, progress, size = model.config, model.progress, model.header.size
    characters = model.tokenizer.characters
    if as_json:
        facts = {"checkpoint": str(model.path)} | size.model_dump() | progress.model_dump()
        facts |= {"vocab_size": len(characters), "vocabulary": characters}
        print_json(facts | {"categories": model.categories, "config": config.model_dump()})
        return
    loss = "not measured" if progress.val_loss is None else f"{progress.val_loss:.4f}"
    rows = {
        "checkpoint": model.path,
        "size": size,
        "step": f"{progress.step:,}, after {progress.seconds:.1f} s of training",
        "validation loss": loss,
        "vocabulary": f"{len(characters):,} characters: {characters!r}",
    }
    if model.categories:
        rows["categories"] = ", ".join(f"{name} ({n:,})" for name, n in model.categories.items())
    rows |= {key: value for key, value in config.settings().items() if value not in (None, "")}
    print_lines(*(f"{name:26}{value}" for name, value in rows.items()))
