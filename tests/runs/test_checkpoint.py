"""A checkpoint is enough alone, gives no path away, and shows any damage."""

import random
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.torch
import torch

import gpt_cli
from gpt_cli import GptError
from gpt_cli.runs import checkpoint, weights
from tests.samples import prose


def test_no_damage_goes_unnoticed(run):
    good, rng = (run / "best.safetensors").read_bytes(), random.Random(0)
    header = 8 + int.from_bytes(good[:8], "little")
    damaged = [good[:size] for size in (0, 5, header - 1, len(good) - 1)]
    for at in [*range(8), *rng.sample(range(header), 300), *rng.sample(range(len(good)), 30)]:
        damaged.append(good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :])
    for content in damaged:
        Path("bad.safetensors").write_bytes(content)
        with pytest.raises(GptError, match=r"bad\.safetensors"):
            gpt_cli.load("bad.safetensors")


def test_foreign_and_newer_files_are_refused(run, monkeypatch):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save(Payload(), "ckpt.pt")
    safetensors.torch.save_file({"w": torch.zeros(1)}, "foreign.safetensors")
    for name in ("ckpt.pt", "foreign.safetensors"):
        with pytest.raises(GptError, match=f"{name} is .*not a gpt checkpoint"):
            gpt_cli.load(name)
    assert not Path("ran").exists()
    saved = checkpoint.load(run / "best.safetensors")
    with monkeypatch.context() as future:
        future.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        checkpoint.save(saved, Path("new.safetensors"))
    with pytest.raises(GptError, match=r"new\.safetensors .*newer.*Upgrade"):
        gpt_cli.load("new.safetensors")


def test_sizes_in_the_header_are_checked_before_they_are_used(run, monkeypatch):
    saved = checkpoint.load(run / "best.safetensors")
    saved.header.settings["model.ngram_entries"] = 2**28
    checkpoint.save(saved, Path("boast.safetensors"))

    def build(*arguments, real=weights.GPT):
        assert torch.empty(0).is_meta
        return real(*arguments)

    monkeypatch.setattr(weights, "GPT", build)
    with pytest.raises(GptError, match=r"(?s)does not fit.*tables\.text\.entries"):
        gpt_cli.load("boast.safetensors")


@pytest.mark.parametrize("name", ["best.safetensors", "last.safetensors"])
def test_a_checkpoint_alone_samples_and_gives_nothing_away(run, text_file, name):
    content = Path(shutil.copy(run / name, name)).read_bytes()
    for private in (text_file.parent.name, run.name, prose()[:12]):
        assert private.encode() not in content
    assert Path(run / name).stat().st_mode == (run / "metrics.jsonl").stat().st_mode
    assert len(gpt_cli.load(name).generate(length=5)[0]) == 5
    with pytest.raises(GptError, match="Pass data"):
        gpt_cli.load(name).evaluate()
    assert gpt_cli.load(name, data=text_file).evaluate().loss < 1
    Path("changed.txt").write_text(prose() + "!", encoding="utf-8")
    with pytest.raises(GptError, match="not the text"):
        gpt_cli.load(name, data="changed.txt").evaluate()


def test_a_strangers_config_beside_a_checkpoint_is_not_taken_for_its_own(names_run, names_file):
    shutil.copy(names_run / "best.safetensors", ".")
    Path("config.yaml").write_text("data: {path: builtin:python-docs}")
    expected = gpt_cli.load(names_run).evaluate()
    assert gpt_cli.load("best.safetensors", data=names_file).evaluate() == expected


def test_a_moved_text_serves_the_copy_check_without_its_validation_file(train, text_file):
    Path("val.txt").write_text(prose(20, seed=2), encoding="utf-8")
    run = train(data__val_path="val.txt", model__preset="classic", model__n_layer=0)
    Path("val.txt").unlink()
    assert gpt_cli.load(run, data=text_file).novelty().validation is None


def test_a_validation_folder_that_has_not_moved_is_still_read(train):
    Path("texts/held").mkdir(parents=True)
    Path("texts/a.txt").write_text(prose(100), encoding="utf-8")
    Path("texts/held/b.txt").write_text(prose(20, seed=2), encoding="utf-8")
    run = train(Path("texts"), data__val_path="texts/held")
    expected = gpt_cli.load(run).evaluate()
    moved = Path("texts/a.txt").rename("a.txt")
    assert gpt_cli.load(run, data=moved).evaluate() == expected


def test_a_damaged_best_does_not_keep_a_run_from_resuming(train):
    run = train()
    (run / "best.safetensors").write_bytes(b"broken")
    train(resume=True, train__out_dir=run, train__steps=14)
    assert gpt_cli.load(run).progress.step == 14


def test_a_checkpoint_loads_while_training_replaces_it(train):
    runs = [train(model__n_embd=n, train__steps=1) for n in (16, 32)]
    versions = [(run / "last.safetensors").read_bytes() for run in runs]
    path, done = Path("last.safetensors").resolve(), threading.Event()
    path.write_bytes(versions[0])

    def keep_replacing():
        while not done.is_set():
            versions.reverse()
            path.with_name("new").write_bytes(versions[0])
            with suppress(PermissionError):  # Windows refuses while a reader has it open.
                path.with_name("new").replace(path)

    writer = threading.Thread(target=keep_replacing)
    writer.start()
    try:
        widths = {checkpoint.load(path).header.config.model.n_embd for _ in range(150)}
    finally:
        done.set()
        writer.join()
    assert widths == {16, 32}


def test_the_best_checkpoint_takes_four_bytes_a_parameter_and_has_the_reported_loss(
    recurring_names_run,
):
    model = gpt_cli.load(recurring_names_run)
    assert (
        recurring_names_run / "best.safetensors"
    ).stat().st_size < 4.2 * model.header.size.parameters
    assert model.evaluate().loss == pytest.approx(model.progress.val_loss, abs=2e-6)
