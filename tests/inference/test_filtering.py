"""A search keeps only the samples that match a pattern, within a limit of time."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.inference.sampling import filtering
from gpt_cli.inference.sampling.sampler import Sampler
from tests.samples import gpt, invented_names


def test_matches_keep_the_models_preferences(names_run):
    model = gpt_cli.load(names_run)
    matching = model.generate(num_samples=1500, match=".*o", seed=0)
    filtered = [name for name in model.generate(num_samples=8000, seed=1) if name.endswith("o")]
    assert len(matching) == 1500 and all(name.endswith("o") for name in matching)
    ours, theirs = Counter(map(len, matching)), Counter(map(len, filtered))
    assert all(abs(ours[n] / 1500 - theirs[n] / len(filtered)) < 0.06 for n in ours)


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


@pytest.mark.parametrize(("length", "message"), [(10**5, "Lower length"), (30, "0 of 1 in")])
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


def test_an_invalid_or_too_slow_pattern_is_refused(run, monkeypatch):
    monkeypatch.setattr(filtering, "MATCH_SECONDS", 0.05)
    with pytest.raises(GptError, match=r"write \.\*"):
        gpt_cli.load(run).generate(match="*ia")
    with pytest.raises(GptError, match="too long"):
        gpt_cli.load(run).generate(match=r"(.|..|...)*\1\1\1\1\1\1\1\1")


def test_accept_filters_samples_as_a_pattern_does(names_run):
    model, options = gpt_cli.load(names_run), {"num_samples": 12, "seed": 0, "new_only": True}
    accepted = model.generate("k", accept=lambda name: name[0] + name[-1] == "ka", **options)
    assert accepted == model.generate("k", match="k.*a", **options)
    both = model.generate(accept=lambda name: len(name) == 4, match=".*o", num_samples=3)
    assert [(len(name), name[-1]) for name in both] == [(4, "o")] * 3


def test_accept_gives_up_and_lets_its_own_errors_through(run, monkeypatch):
    monkeypatch.setattr("gpt_cli.inference.sampling.filtering.PATIENCE", 0.2)
    model = gpt_cli.load(run)
    with pytest.raises(GptError, match=r"enough accepted samples: 0 of 1|accept gives up"):
        model.generate(length=3, accept=lambda text: False)
    with pytest.raises(ZeroDivisionError):
        model.generate(length=3, accept=lambda text: 1 / 0)
    with pytest.raises(GptError, match="accept should be a function"):
        model.generate(accept="[a-z]+")
