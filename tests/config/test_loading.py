"""Configs are read as people save them, and each mistake in one is named."""

import codecs
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpt_cli import GptError
from gpt_cli.config.choices import Choices, without_unset
from gpt_cli.config.loading import validate
from gpt_cli.config.yaml_file import read_value
from gpt_cli.planning.request import read_request

CLEAN = "data:\n  path: a.txt\noptim:\n  lr: 0.001\ntrain:\n  steps: 10000\n"
DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)  # The one written in C is faster.


def load_settings(name, overrides):
    request = read_request(Path(name), overrides or {})
    return Choices(without_unset(request.file)).changed(request.flags).values


def load(content, overrides=None, name="c.yaml"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return validate(load_settings(name, overrides))


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", '"0.001"'),
        CLEAN.replace("10000", "10_000"),
        CLEAN.replace("10000", "1e4"),
        CLEAN.replace("10000", "010000"),
        CLEAN.replace("train:\n  steps", "train.steps"),
        CLEAN + "model:\n",
        "---\n" + CLEAN + "  # note\n\n",
    ],
)
def test_a_config_is_the_same_however_it_was_saved(content):
    config = load(content, name="C.YML")
    assert (config.optim.lr, config.train.steps) == (0.001, 10000)
    assert config == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "optim:\n  name: adamw\n", "line 7: optim is a duplicate of line 3"),
        (CLEAN + "  steps: 5\n", "line 7: train.steps is a duplicate"),
        (CLEAN + "train.steps: 5\n", "line 7: train.steps is a duplicate"),
        (CLEAN.replace("  lr", "\tlr"), "line 4: .*tab"),
        (CLEAN.replace("  lr", "\xa0\xa0lr"), "line 4: .*no-break"),
        (CLEAN.replace("a.txt", r'"C:\new\table.txt"'), "line 2: .*backslash"),
        (CLEAN.replace("a.txt", r'"C:\Users\me.txt"'), "line 2: .*backslash"),
        (CLEAN.replace("a.txt", r'"C:\Projects\Novel.txt"'), "line 2: .*backslash"),
        (CLEAN + "model: {n_head: 20000}\n", "model.n_embd"),
        (CLEAN.replace("path: a.txt", "path:\xa0a.txt\n  format: text"), "line 2: .*no-break"),
        (f"```yaml\n{CLEAN}```\n", "line 1: .*code fence"),
        (CLEAN + "  setps: 3\n", "line 7: train.setps .* mean train.steps"),
        (CLEAN + "  n_layer: 3\n", "mean model.n_layer"),
        (CLEAN + "  learning_rate: 3\n", "mean optim.lr"),
        (CLEAN.replace("0.001", ".nan"), "line 4: optim.lr"),
        (CLEAN.replace("0.001", "nan"), "line 4: optim.lr"),
        (CLEAN.replace("10000", "true"), "line 6: train.steps"),
        (CLEAN.replace("10000", "1:30"), "line 6: train.steps"),
        (CLEAN + "  device: gpu\n", "should be auto, cpu"),
        (CLEAN + "model: big\n", "model is a section"),
        (CLEAN + "model: {n_embd: 30, n_head: 4}\n", "multiple of n_head"),
        (CLEAN + "model: {n_embd: 12, n_head: 4, positions: rope}\n", "should be even"),
        (CLEAN + "  window: 8\nmodel: {preset: classic}\n", "learned positions"),
        ("", "data.path is missing"),
        ("some prose", "should hold sections"),
        pytest.param("data: " + "[\n" * 1000, "nested too deeply", id="deep"),
        ("a: &a [x, x]\nb: &b [*a, *a]\n", "line 2: settings nest only"),
        pytest.param("#" * 17_000_000, "16 MB", id="huge"),
        ("data:\n  path: é\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_mistakes_are_named(content, message):
    with pytest.raises(GptError, match=message):
        load(content)


def test_all_problems_come_together():
    with pytest.raises(GptError, match=r"(?s)3 problems.*modle.n_head.*train\.seed.*optim\.lr"):
        load(CLEAN + "  seed: x\nmodle:\n  n_head: 2\n", {"optim.lr": "-1"})


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["train", "bad.yaml"]])
def test_help_and_a_bad_config_do_not_import_torch(arguments):
    Path("bad.yaml").write_text("data: {paht: x}")
    command = [sys.executable, "-X", "importtime", "-m", "gpt_cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "torch" not in imported
    assert "Usage" in done.stdout or "Did you mean data.path" in done.stderr


def test_paths_follow_the_file_and_overrides_the_working_folder(tmp_path):
    Path("sub").mkdir()
    config = load(CLEAN, {"data.val_path": "v.txt"}, "sub/c.yaml")
    assert config.data.path == str(tmp_path / "sub" / "a.txt")
    assert config.data.val_path == str(tmp_path / "v.txt")


def test_text_that_yaml_would_convert_stays_text():
    for name in ("no", "2027-01-02", "010"):
        assert Path(load(CLEAN.replace("a.txt", name)).data.path).name == name
    assert (read_value("a: b", ""), read_value("[a, b]", "")) == ("a: b", ["a", "b"])


def test_a_key_overrides_its_preset_and_the_learning_rate_follows_the_optimizer():
    config = load("data: {path: a}\nmodel: {preset: classic, ff_ratio: 3}\noptim: {name: adamw}")
    assert (config.model.positions, config.model.ff_ratio, config.optim.lr) == ("learned", 3, 2e-3)


def test_an_override_replaces_its_alternative():
    named = CLEAN.replace("a.txt", "a.txt\n  url: https://example.com/a")
    assert load(named, {"data.path": "mine.txt"}).data.url is None
    load(CLEAN)
    assert "train.steps" not in load_settings("c.yaml", {"train.time": "1m"})
    assert load_settings("c.yaml", {"train": {"steps": 5}})["train.steps"] == 5


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("20s", 20), ("1.5m", 90), ("10 min", 600), ("1h30m", 5400)]
)
def test_a_duration_is_converted_to_seconds(text, seconds):
    assert load(CLEAN, {"train.time": text}).train.time == seconds


@pytest.mark.parametrize("seed", range(5))
def test_any_config_round_trips_and_any_damage_is_explained(seed):
    rng = random.Random(seed)
    for _ in range(40):
        settings = {
            "data.path": str(
                Path("ab" + "".join(rng.choices("ab #:'\"é中\\", k=6)) + "x").resolve()
            ),
            "model.preset": rng.choice(["modern", "classic"]),
            "optim.lr": 10 ** rng.uniform(-9, 0),
            "train.seed": rng.getrandbits(70),
            "train.compile": rng.choice(["auto", True, False]),
        }
        config = validate(settings)
        text = yaml.dump(config.model_dump(), Dumper=DUMPER, allow_unicode=True)
        assert load(text) == config
        at = rng.randrange(len(text))
        try:
            load(text[:at] + "".join(rng.choices(":[]{}&*!|>'\"%@`\t\n -?\0", k=2)) + text[at:])
        except GptError as error:
            assert 0 < len(str(error)) < 4000
