"""Writes config.md from the schema: `make docs`."""

from pathlib import Path

from gpt_cli.config.schema import CLASSIC, SECTIONS

INTRODUCTION = """\
# Config reference

<!-- Generated from gpt_cli/config/schema.py by `make docs`. -->

A config is a YAML file with up to four sections. Only `data.path` is required. `gpt init` writes
one to start from, and `--set section.key=value` changes any key. Paths in a file are relative to
that file; paths on the command line, to the working folder.

A default marked * is only a starting point: when you leave the key out, its value is chosen from
the text and the length of the run ([how](performance.md#the-recipe)). Those marked ** are chosen
only under a time budget. What you set always wins, and the run's `config.yaml` records the result.
"""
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
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), encoding="utf-8")
