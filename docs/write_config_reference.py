"""Writes config.md from the schema: `make docs`."""

from pathlib import Path

from gpt_cli.config.schema import CLASSIC, SECTIONS

INTRODUCTION = """\
# Config reference

<!-- Generated from gpt_cli/config/schema.py by `make docs`. -->

This page lists every setting of a training run. A config is a YAML file with up to four sections:
`data`, `model`, `optim` and `train`. Only `data.path` is required.

```yaml
data:
  path: my.txt
model:
  n_layer: 4
train:
  time: 5m
```

`gpt init` writes a config to start from, and `gpt train config.yaml` trains with it. To change a
setting for one run, add an option such as `--set model.n_layer=2`. A path in a config is relative
to the config file. A path on the command line is relative to the working folder.

If you leave a setting out, `gpt` may [choose its value](performance.md#the-recipe) instead of using
the default that is listed here. The tables mark those settings:

- One star (\\*) means that the value is chosen to suit the text and the length of the run.
- Two stars (\\*\\*) mean that the value is chosen only if the run has a time budget, `train.time`.

A value that you set is always kept. The run's own `config.yaml` records every value that was used.
"""
# Each of these texts follows the table of its section.
NOTES = {
    "data": """\
[Texts and limits](texts.md) and [Validation](validation.md) explain these settings with examples.

Tabular data or a `separator` implies the format `records`. If `column` is a list, the fields are
joined with line breaks. If `separator_position` is unset, `gpt` works it out from the text.

The encoding is never guessed, but a file's byte order mark (BOM) overrides `encoding`. `split`
applies only to running text. You need not set `rules`: it lets a run that was saved in an earlier
checkpoint format keep the same text and split.
""",
    "model": """\
The `classic` preset is the textbook Transformer, and the table shows its defaults where they
differ. [The model](model.md) explains both presets and each part of `modern`.

With `n_layer: 0`, the model has no blocks. If `positions` and `norm_position` are also `none`, the
`classic` model is a bigram model. With `ff_ratio: 0`, the blocks have no feed-forward layer.

`positions: learned` gives the textbook position embeddings. `alibi` lowers each attention score in
proportion to the distance, and `rope` rotates the queries and keys by their position. With `alibi`,
the automatic `block_size` can be as large as 1,024.

The `ngram_` keys configure the [n-gram table](model.md#the-n-gram-table), which counts the
characters that follow each short context in the training text. With `ngram_order: 5`, the contexts
are the last 1, 2, 3, 4 and 5 characters. Each context that `ngram_longer` adds is 1.6 times as long
as the one before, which gives 8, 13 and 20. With `ngram_words` at 3 or more, the table also counts
a skip-gram, which joins the last word with the third-last.

An induction head (`recall`) attends to whatever followed a similar context earlier in the window.
`tally` suits lists, and `word_rows` suits long runs.
""",
    "optim": """\
[Muon](model.md#optimisers) is an optimiser for the weight matrices in the blocks. With `muon`,
AdamW trains the other weights, at learning rates that scale with `lr`. For any other optimiser,
including [your own](change-the-model.md#another-optimiser), `lr` defaults to 0.002.

The learning rate rises during the warm-up, stays at its peak, and falls during the cool-down. With
`schedule: cosine`, `cooldown` defaults to 1, so the fall spans the whole run.

In distillation, the model also learns to match the predictions of a teacher. The teacher is a
moving average of the model's own recent weights.

`head_loss` adds a second loss, on the logits before [the mixer](model.md#the-mixer) combines them
with the n-gram counts. It keeps the blocks from relying on the counts alone.
""",
    "train": """\
A window is one training sequence. Windows shorter than `block_size` train faster, but cannot be
used with `model.positions: learned`, because the later positions would never be trained.

A micro-batch is the part of a batch that goes through the model at once. If `micro_batch_size` is
unset, it is chosen so that a micro-batch fits in a CPU's cache, or in half of a GPU's memory.
""",
}
BY_TEXT = {"block_size", "dropout", "repeats", "recall", "tally", "line_column", "category"}
BY_TEXT |= {"ngram_order", "ngram_longer", "ngram_words", "ngram_outline"}
BY_TEXT |= {"ngram_entries", "base_ngram_entries", "counted_characters", "word_rows"}
BY_TEXT |= {"lr", "weight_decay", "steps", "batch_size", "window", "eval_interval", "first_eval"}
BY_TEXT |= {"cooldown", "teacher_steps"}
BY_TIME = {"n_layer", "n_head", "n_embd", "distillation"}


def spelt(value: object) -> str:
    return "unset" if value is None else f"`{str(value).lower()}`"


def reference() -> str:
    lines = [INTRODUCTION]
    for name, section in SECTIONS.items():
        lines += [f"## {name}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in section.model_fields.items():
            default = "required" if field.is_required() else spelt(field.default)
            default += r" \*" * (key in BY_TEXT) + r" \*\*" * (key in BY_TIME)
            default += f" (classic: {spelt(CLASSIC[key])})" if key in CLASSIC else ""
            choices = [x for x in getattr(field.annotation, "__args__", ()) if isinstance(x, str)]
            options = " or ".join(map(spelt, choices)) + ". " if len(choices) > 1 else ""
            meaning = " ".join(str(field.description).split())
            lines.append(f"| `{key}` | {default} | {options}{meaning} |")
        lines += ["", NOTES[name]]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), encoding="utf-8")
