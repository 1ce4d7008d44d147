"""Asking for what you want, and for more of it."""

import re
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.config.sampling import Sampling
from gpt_cli.data.vocabulary import Vocabulary
from gpt_cli.inference.sampling import filtering
from gpt_cli.inference.sampling.sampler import Sampler
from gpt_cli.reporting.verdict import verdict
from tests.samples import events, gpt, invented_names, metrics, prose


def test_matches_keep_the_models_preferences(names_run):
    model = gpt_cli.load(names_run)
    matching = model.generate(num_samples=1500, match=".*o", seed=0)
    sifted = [name for name in model.generate(num_samples=8000, seed=1) if name.endswith("o")]
    assert len(matching) == 1500 and all(name.endswith("o") for name in matching)
    ours, theirs = Counter(map(len, matching)), Counter(map(len, sifted))
    assert all(abs(ours[n] / 1500 - theirs[n] / len(sifted)) < 0.06 for n in ours)


def test_a_match_includes_the_prompt_and_combines_with_the_rest(names_run):
    asked = ["-n", 20, "--prompt", "ba", "--match", "ba.{3}i", "--new-only", "--no-prompt"]
    ends = gpt("sample", names_run, *asked).stdout.split()
    assert len(set(ends)) == 20 and all(re.fullmatch("...i", end) for end in ends)
    assert not {f"ba{end}" for end in ends} & set(invented_names())


def test_a_dot_matches_a_line_break_and_a_lone_sample_drops_its_prompt(run):
    model = gpt_cli.load(run)
    assert "\n" in model.generate(match=".+\n.+\n.+", length=200, seed=0)[0]
    whole = model.generate("The ", seed=0)[0]
    assert "The " + "".join(model.stream("The ", seed=0, no_prompt=True)) == whole


@pytest.fixture
def clock(monkeypatch):
    """Replaces the clock of the search by one that only moves when a test moves it."""
    clock = SimpleNamespace(now=0.0)

    def advance(seconds):
        clock.now += seconds

    clock.advance = advance
    monkeypatch.setattr(filtering, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_what_was_found_comes_before_giving_up(names_run, clock):
    found = []
    asked = {"num_samples": 50, "match": "ba(ba|be|bi|bo)(ba)?", "new_only": True, "seed": 0}
    samples = gpt_cli.load(names_run).samples("ba", on_step=lambda: clock.advance(0.002), **asked)
    with pytest.raises(GptError, match=r"match: \d of 50 in [\d,]+ tries"):
        for sample in samples:
            found += sample
    assert found


@pytest.mark.parametrize(("length", "message"), [(10**5, "Lower --length"), (30, "0 of 1 in")])
def test_a_search_gives_up_on_time_in_the_middle_of_a_batch(run, clock, length, message):
    with pytest.raises(GptError, match=message):
        gpt_cli.load(run).generate(match="no", length=length, on_step=lambda: clock.advance(0.125))
    assert clock.now == 10.125


def test_items_that_have_ended_are_kept_when_a_batch_is_cut_short(names_run, clock):
    asked = {"match": ".*", "num_samples": 50, "seed": 0, "on_step": lambda: clock.advance(2)}
    assert len(next(iter(gpt_cli.load(names_run).samples(**asked))).pieces[0]) <= 5


def test_a_slow_pattern_counts_against_the_time(run, clock, monkeypatch):
    slow = SimpleNamespace(fullmatch=lambda text, timeout: clock.advance(1.5))
    monkeypatch.setattr("gpt_cli.config.sampling.compile_pattern", lambda _: slow)
    with pytest.raises(GptError, match="Could not find enough"):
        gpt_cli.load(run).generate(match="no", length=5, num_samples=100)
    assert clock.now == 10.5


def test_each_match_renews_the_time_and_a_large_model_gets_small_batches(run, clock, monkeypatch):
    generate = Sampler.generate

    def slowly(sampler, batch_size, is_late):
        clock.advance(batch_size)
        return generate(sampler, batch_size, is_late)

    monkeypatch.setattr(Sampler, "generate", slowly)
    monkeypatch.setattr(filtering, "SEARCH_MULTIPLICATIONS", 10**5)
    assert len(gpt_cli.load(run).generate(match=".*", length=5, num_samples=30)) == 30
    assert clock.now == 30


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r".{50}\n.{50}\n.{50}", "\n".join(["a" * 50] * 3)),
        (r"(a.){50}(b.){50}(c.){50}", "a-" * 50 + "b-" * 50 + "c-" * 50),
        (r"a{99}|b{99}|c{99}", "b" * 99),
        (r"(.{1,80}\n){4}[{999}]{500}\p{L}{500}", "a\n" * 4 + "9" * 500 + "é" * 500),
        (r"(?x) a{50} b{50} c{50}  # (three runs){999}", "a" * 50 + "b" * 50 + "c" * 50),
    ],
    ids=range(5),
)
def test_repeats_that_follow_each_other_are_accepted(pattern, text):
    assert Sampling.checked({"match": pattern}).pattern.fullmatch(text)


@pytest.mark.parametrize(
    "pattern",
    [
        "(a{400}){400}",
        "(a{400}[(]){400}",
        r"(a{400}\(){400}",
        "(a{400})(?#note){400}",
        "(?x)(a{4 0 0} # (\n) {400}",
        "(" * 17 + "a" + ")+" * 17,
        "a{" + "9" * 5000 + "}",
    ],
    ids=range(7),
)
def test_a_pattern_that_would_fill_the_memory_is_refused(pattern):
    with pytest.raises(GptError, match="too large"):
        Sampling.checked({"match": pattern})


@pytest.mark.parametrize(
    "pattern", ["(?a)(?u)a", "(?V0)(?V1)a", "a)", "[a", "{2}", "(" * 5000], ids=range(6)
)
def test_whatever_the_library_refuses_is_explained(pattern):
    with pytest.raises(GptError, match="not a regular expression"):
        Sampling.checked({"match": pattern})


def test_bad_patterns(run, monkeypatch):
    monkeypatch.setattr(filtering, "MATCH_SECONDS", 0.05)
    with pytest.raises(GptError, match=r"write \.\*"):
        gpt_cli.load(run).generate(match="*ia")
    with pytest.raises(GptError, match="too long"):
        gpt_cli.load(run).generate(match=r"(.|..|...)*\1\1\1\1\1\1\1\1")


@pytest.mark.parametrize(("typed", "known"), ["Aa", "’'", '"“', "éE", "—-"])
def test_an_unknown_character_suggests_a_near_one(typed, known):
    with pytest.raises(GptError, match=re.escape(f"Try {known!r} for {typed!r}")):
        Vocabulary("a'“E-").encode(typed)


def test_the_checkpoint_is_the_first_argument_or_an_option(run, text_file):
    scores = {
        gpt("eval", *words, "--json").stdout
        for words in ([run, text_file], ["--ckpt", run, text_file])
    }
    assert len(scores) == 1
    assert "CKPT" in gpt("sample", code=2).stderr


@pytest.fixture
def words():
    Path("words.txt").write_text(" ".join(invented_names(400) * 2 + invented_names(3000, seed=1)))
    return "words.txt"


def test_more_warms_up_again_and_ends_lower(train, words):
    run = train(words, train__steps=40, train__batch_size=16)
    before, chosen = gpt_cli.load(run), gpt_cli.load(run).config.optim
    assert gpt_cli.train(run, more="10m") == run  # the text ends it long before that
    after = gpt_cli.load(run)
    assert after.header.hashes == before.header.hashes and after.config.optim.rewarm_at == 40
    assert after.progress.val_loss < before.progress.val_loss - 0.015
    assert after.config.optim.weight_decay != chosen.weight_decay
    rates = {event.step: event.value for event in events(run).Scalars("optim/learning_rate")}
    assert rates[40] < 0.1 * rates[50] and rates[max(rates)] < 0.1 * rates[50]

    files = {file: file.read_bytes() for file in run.glob("*.*")}
    assert "would only overfit" in gpt("train", run, "--more", "1m", code=1).stderr
    assert files == {file: file.read_bytes() for file in run.glob("*.*")}


def test_more_never_loses_the_best(run):
    shutil.copytree(run, "run")
    best = Path("run/best.safetensors").read_bytes()
    gpt_cli.train("run", {"optim.lr": 0.3, "optim.cooldown": 0}, more=2)
    assert metrics("run")[-1]["step"] > 120 and Path("run/best.safetensors").read_bytes() == best
    assert not verdict(Path("run")).startswith("Still improving")


def test_more_needs_a_run_and_no_other_length(run):
    Path("a.txt").write_text(prose(), "utf-8")
    for arguments, message in [
        (("a.txt", {"train.out_dir": "new"}), "no run in new"),
        ((run, {"train.steps": 5}), "cannot be combined with --time"),
    ]:
        with pytest.raises(GptError, match=message):
            gpt_cli.train(*arguments, more="1m")
    with pytest.raises(GptError, match="--more should be a duration"):
        gpt_cli.train(run, more="soon")
