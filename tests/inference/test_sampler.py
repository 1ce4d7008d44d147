"""Samples follow the model's distribution and the options."""

import json
import os
import random
import subprocess
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import gpt_cli
from gpt_cli import GptError
from gpt_cli.config.sampling import Sampling
from gpt_cli.inference.sampling import sampler
from tests.samples import GPT_COMMAND, gpt, invented_names, prose, start


@pytest.fixture(scope="module")
def model(run):
    return gpt_cli.load(run, "cpu")


def test_samples_have_their_length_follow_their_seed_and_can_be_streamed(model):
    texts = model.generate("The ", length=70, num_samples=3, seed=1)
    assert [len(text) for text in texts] == [74] * 3 and len(set(texts)) == 3
    assert texts == model.generate("The ", length=70, num_samples=3, seed=1)
    assert texts != model.generate("The ", length=70, num_samples=3, seed=2)
    assert ["".join(model.stream("The ", seed=0))] == model.generate("The ", seed=0)
    assert len(model.generate(length=9)[0]) == 9
    assert model.generate("The", length=0, num_samples=2) == ["The"] * 2
    assert len(model.generate(prose(9), length=5)[0]) == len(prose(9)) + 5
    assert len(next(model.stream(length=10**15))) == 1  # so nothing is sampled or held in advance


def test_prompts_are_normalised_and_unknown_characters_named(model):
    typed = unicodedata.normalize("NFD", "café.\r\n")
    assert model.generate(typed, seed=0) == model.generate("café.\n", seed=0)
    with pytest.raises(GptError, match=r"'ß' \(U\+00DF LATIN SMALL LETTER SHARP S"):
        model.generate("The ß")


def test_greedy_text_is_that_of_full_forward_passes(model):
    ids = model.encode("The")
    for _ in range(13):
        ids.append(int(model.module(torch.tensor([ids]))[0, -1].argmax()))
    for options in ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-320}):
        assert model.generate("The", length=13, **options) == [model.decode(ids)]


def test_samples_follow_the_distribution_of_a_full_forward_pass(model):
    sampled = Counter(
        text[-1]
        for text in model.generate("The cat ", length=1, num_samples=5000, temperature=1, seed=0)
    )
    expected = model.module(torch.tensor([model.encode("The cat ")]))[0, -1].softmax(0).tolist()
    assert [sampled[c] / 5000 for c in model.vocabulary.characters] == pytest.approx(
        expected, abs=0.025
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"top_k": 999}, [1, 4, 2, 3]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 1e300}, [1, 1, 1, 1]),
    ],
)
def test_the_options_shape_the_distribution(options, weights):
    logits = np.tile(np.log(np.float32([1, 4, 2, 3])), (40_000, 1))
    counts = np.bincount(
        sampler.sample(logits, Sampling(**{"temperature": 1} | options), np.random.default_rng(0)),
        minlength=4,
    )
    assert counts / 40_000 == pytest.approx(np.array(weights) / sum(weights), abs=0.01)
    assert [count > 0 for count in counts] == [weight > 0 for weight in weights]


def test_a_large_vocabulary_is_sampled_in_proportion():
    chances, likely = np.zeros(1000, np.float32), [0, 63, 64, 500, 999]
    chances[likely] = 0.1, 0.3, 0.05, 0.15, 0.4
    logits = np.tile(np.log(chances + 1e-30), (20_000, 1))
    sampled = sampler.sample(logits, Sampling(temperature=1), np.random.default_rng(0))
    assert np.unique(sampled).tolist() == likely
    assert np.bincount(sampled) / 20_000 == pytest.approx(chances, abs=0.01)


@pytest.mark.parametrize("which", ["run", "classic_run"])
def test_real_text_scores_no_worse_through_the_samplers_moving_window(which, request, monkeypatch):
    model = gpt_cli.load(request.getfixturevalue(which), "cpu")
    text = prose(50, seed=5)
    ids, losses = iter(model.encode(text[1:])), []

    def take_the_real_character(logits, options, random):
        id_ = next(ids)
        losses.append(-torch.from_numpy(logits).log_softmax(-1)[0, id_].item())
        return np.array([id_])

    monkeypatch.setattr(sampler, "sample", take_the_real_character)
    assert model.generate(text[0], length=len(text) - 1) == [text]
    assert np.mean(losses[:16]) == pytest.approx(model.evaluate(text[:17]).loss, abs=1e-5)
    assert np.mean(losses) <= model.evaluate(text).loss


@pytest.mark.parametrize("stop", [".", "s the", "e r", "\n\n", "ß"])
def test_stop_cuts_a_stream_where_it_first_comes(model, stop):
    for seed in range(4):
        (whole,) = model.generate("A. ", length=150, seed=seed)
        cut = "".join(model.stream("A. ", length=150, seed=seed, stop=stop))
        assert cut == "A. " + whole[3:].split(stop)[0]


def test_stop_is_per_sample(model):
    texts = model.generate("The", length=300, num_samples=40, seed=0, stop=". ", top_k=3)
    assert len(texts) == 40 and len(set(map(len, texts))) > 5
    assert not any(". " in text for text in texts)


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"top_p": 2}, {"num_samples": 0}, {"lenght": 1}]
)
def test_bad_options_are_named(model, options):
    with pytest.raises(GptError, match=next(iter(options))):
        model.generate(**options)


def test_lists_give_exactly_n_whole_items(names_run):
    model = gpt_cli.load(names_run)
    items = model.generate(num_samples=1500, seed=0)
    assert len(items) == 1500 and all(item and "\n" not in item for item in items)
    assert sum(len(item) % 2 == 0 for item in items) > 1350  # the data is whole syllables
    assert all(item.startswith("ka") for item in model.generate("ka", num_samples=20))
    assert max(map(len, model.generate(length=4, num_samples=50))) <= 4
    assert len(gpt("sample", "--ckpt", names_run, "-n", 20).stdout.splitlines()) == 20


def test_new_only_items_are_distinct_and_not_in_the_data(names_run):
    model = gpt_cli.load(names_run)
    assert set(model.generate(num_samples=300, seed=0)) & set(invented_names())
    items = model.generate(num_samples=300, seed=0, new_only=True)
    assert len(set(items) - set(invented_names())) == 300
    with pytest.raises(GptError, match="Could not find enough new"):
        model.generate(num_samples=300, length=2, new_only=True)


def test_paragraph_items_span_lines(train):
    Path("t.txt").write_text("\n\n".join(f"X:{n}\nabc\ncba" for n in range(200)))
    run = train("t.txt", data__format="paragraphs", train__steps=200, optim__weight_decay=0)
    items = gpt("sample", "--ckpt", run, "-n", 5, "--top-k", 3, "--seed", 0).stdout.split("\n\n")
    assert len(items) == 5 and all(item.startswith("X:") and "\nabc\n" in item for item in items)


def test_the_command_prints_what_the_api_gives(run, model):
    arguments = ["sample", "--ckpt", run, "--prompt", "Our café", "--length", 40, "--seed", 3]
    assert gpt(*arguments).stdout == model.generate("Our café", length=40, seed=3)[0] + "\n"
    printed = [json.loads(line) for line in gpt(*arguments, "-n", 2, "--json").stdout.splitlines()]
    expected = model.generate("Our café", length=40, seed=3, num_samples=2)
    assert [each["text"] for each in printed] == expected


def test_a_reader_that_leaves_ends_sampling_quietly(run):
    process = start("sample", "--ckpt", run, "--length", 10**9)
    assert len(process.stdout.read(10)) == 10
    process.stdout.close()
    assert process.stderr.read() == "" and process.wait(60) == 0


def test_interactive_answers_each_prompt_and_survives_a_bad_one(run):
    done = gpt("sample", "--ckpt", run, "--interactive", "--json", input="The\nß\nOur\n")
    assert [json.loads(line)["text"][:3] for line in done.stdout.splitlines()] == ["The", "Our"]
    assert "U+00DF" in done.stderr


@pytest.mark.posix
def test_generated_text_cannot_drive_a_terminal_and_is_exact_in_a_pipe(train):
    Path("t.txt").write_text("\x1b]0;x\x07\x9b[red]\n" * 50, encoding="utf-8")
    arguments = [
        "sample",
        "--ckpt",
        train("t.txt"),
        "--prompt",
        "\x1b]0;x\x07\x9b[red]",
        "--length",
        "20",
    ]
    assert gpt(*arguments).stdout.startswith("\x1b]0;x\x07\x9b[red]")
    screen, program = os.openpty()
    subprocess.run([*GPT_COMMAND, *arguments], stdout=program, check=True)
    shown = os.read(screen, 4096).decode()
    assert shown.startswith(r"\x1b]0;x\x07\x9b[red]") and not set(shown) & set("\x1b\x07\x9b")
    os.close(screen)
    os.close(program)


def test_a_full_window_restarts_from_its_newest_quarter(run):
    model, inputs = gpt_cli.load(run, "cpu"), []
    model.module.embedding.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0]))
    (text,) = model.generate("T", length=17, seed=0)  # The window holds 16 characters.
    assert model.decode(inputs[-1]) == text[12:17]


def test_of_two_stop_sequences_that_end_together_the_longer_is_cut(model):
    (whole,) = model.generate("The", length=30, temperature=0)
    longer = next(whole[at : at + 2] for at in range(8, 30) if whole[at + 1] not in whole[3:at])
    (cut,) = model.generate("The", length=30, temperature=0, stop=[longer, longer[1]])
    assert cut == whole[: whole.index(longer, 3)]


def test_an_unprompted_sample_starts_where_the_text_does(recurring_names_run, train):
    model = gpt_cli.load(recurring_names_run)
    prompted = model.generate("\n\n", length=30, seed=0, temperature=0.8)
    assert ["\n\n" + text for text in model.generate(length=30, seed=0)] == prompted
    Path("dna.txt").write_text("".join(random.Random(0).choices("aacgt", k=900)) + "\n")
    assert gpt_cli.load(train("dna.txt")).header.opening == "a"
